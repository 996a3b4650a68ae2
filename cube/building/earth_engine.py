"""Earth Engine's monthly GeoTIFF shards, as the source of a cube."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..common.errors import CubeError
from ..common.files import fingerprint
from ..common.options import month_number
from ..features import CHANNELS
from ..geo.rasters import open_raster, place_of, read_window
from ..geo.warp import Lattice
from ..geo.window import Window
from ..sensors import NODATA, S1, S2, SENSORS, Sensor
from ..store.records import Part
from ..store.store import Store
from .writer import Composite

_UNNAMED_BANDS = {16: CHANNELS, 9: S2.bands + S1.bands, 7: S2.bands, 2: S1.bands}
_SHARD_SUFFIX = re.compile(r"-?\d{10}-\d{10}$")
_YEAR = r"(?<!\d)(20[1-9]\d)"
_STRIP = 512
_SAMPLE = 100_000


@dataclass(frozen=True)
class Shard:
    path: Path
    month: str
    lattice: Lattice
    window: Window
    bands: dict[str, int]
    stamp: tuple[int, int]

    @classmethod
    def open(cls, path: Path, year: int | None) -> "Shard":
        with open_raster(path) as raster:
            lattice, window = place_of(raster)
            names = [_band_name(text or "") for text in raster.descriptions]
        if not {*S2.bands, *S1.bands} & set(names):
            names = list(_UNNAMED_BANDS.get(len(names), ()))
        bands = {name: number for number, name in enumerate(names, 1) if name}
        missing = [
            [band for band in sensor.bands if band not in bands] for sensor in SENSORS.values()
        ]
        partial = [
            m for m, s in zip(missing, SENSORS.values(), strict=True) if 0 < len(m) < len(s.bands)
        ]
        if partial or all(missing):
            raise CubeError(
                f"{path} lacks the bands {', '.join((partial or missing)[0])}. Export one month a "
                "file, with bands named B2 B3 B4 B5 B8 B11 B12 and VV VH."
            )
        if any(names.count(band) > 1 for band in (*S2.bands, *S1.bands)):
            raise CubeError(f"{path} holds several months. Export one month a file.")
        status = path.stat()
        return cls(
            path, _month(path, year), lattice, window, bands, (status.st_size, status.st_mtime_ns)
        )

    def has(self, sensor: str) -> bool:
        return SENSORS[sensor].bands[0] in self.bands


@dataclass(frozen=True)
class ShardSource:
    shards: Sequence[Shard]
    origin: tuple[int, int]
    """The cube's corner on the shards' lattice."""

    @property
    def names(self) -> list[str]:
        return [f"{shard.month}/{shard.path.name}" for shard in self.shards]

    @property
    def hash(self) -> str:
        return fingerprint(self.names, [shard.stamp for shard in self.shards])

    def composite(self, context: None, store: Store, part: Part) -> Composite:
        sensor, tile = SENSORS[part.sensor], part.tile.shifted(*self.origin)
        values = np.full((len(sensor.bands), *tile.shape), NODATA, np.int16)
        for shard in self.shards:
            with open_raster(shard.path) as raster:
                for strip in (tile & shard.window).strips(_STRIP):
                    bands = [shard.bands[band] for band in sensor.bands]
                    pixels = read_window(raster, strip.within(shard.window), bands)
                    out = values[:, *strip.within(tile)]
                    np.copyto(
                        out, _counts(pixels, raster.nodata, sensor, shard.path), where=out == NODATA
                    )
        # An export does not say how many passes it took: 1 stands for "at least one".
        return Composite(values, (values.max(0) != NODATA).astype(np.uint8))


def _counts(pixels: np.ndarray, nodata: float | None, sensor: Sensor, path: Path) -> np.ndarray:
    # Masked pixels are NaN in floats, and zero in every band where they were filled.
    measured = np.isfinite(pixels) & (pixels != nodata) & pixels.any(0)
    step = max(1, pixels.size // _SAMPLE) | 1
    sample = pixels.ravel()[::step][measured.ravel()[::step]]
    typical = float(np.median(sample)) if sample.size > 200 else None
    scale = sensor.scale
    if sensor is S2 and (pixels.dtype.kind != "f" or (sample > 10).sum() > sample.size / 2):
        scale = 1
    elif sensor is S1 and typical is not None and not -60 < typical < 0:
        raise CubeError(f"VV and VH in {path} are near {typical:.3g}, so not in dB. Export dB.")
    counts = np.rint(np.where(measured, pixels, 0) / np.float32(scale)).clip(NODATA + 1, 32767)
    return np.where(measured, counts.astype(np.int16), np.int16(NODATA))


def _band_name(description: str) -> str:
    words = re.split(r"[\W_]+", description.upper())
    words = [word for word in words if not re.fullmatch(r"M?\d*|MEDIAN|DB|S[12]", word)]
    name = words[0] if len(words) == 1 else ""
    return re.sub(r"^B(\d)$", r"B0\1", name)


def _month(path: Path, year: int | None) -> str:
    """From a name such as jilin_2019_06, 201906, 2019-June or month_6; else from the folder's."""
    for name in (_SHARD_SUFFIX.sub("", path.stem), path.parent.name):
        if match := re.search(rf"{_YEAR}(?:[-_]?(0[1-9]|1[0-2])(?:01)?|[-_]([1-9]))(?!\d)", name):
            return f"{match[1]}-{int(match[2] or match[3]):02}"
        words = re.findall(r"(?<![a-z])(?:m|month)[-_]?(\d\d?)(?!\d)|([a-z]{3,})", name.lower())
        months = {month_number(number or word) for number, word in words} - {0}
        dated = re.search(rf"{_YEAR}(?!\d)", f"{name} {path.parent.name}")
        if len(months) == 1 and (dated or year):
            return f"{dated[1] if dated else year}-{months.pop():02}"
    raise CubeError(
        f"Cannot tell the year and month of {path.name}. Put them in its name, as in "
        "jilin_2019_06.tif; if only the year is missing, give --year."
    )
