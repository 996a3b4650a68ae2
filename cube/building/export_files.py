"""GeoTIFF files of several bands, as Earth Engine exports them: their units and their values."""

import hashlib
import random
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import Path

import numpy as np
import rasterio
from pydantic import BaseModel, ConfigDict
from rasterio.enums import MaskFlags

from .. import physics
from ..common.files import fingerprint
from ..geo.rasters import open_raster, read_window
from ..geo.window import Window
from ..sensors import NODATA, SENSORS, Sensor

_SAMPLE_SIDE = 256
_SAMPLE_PLACES = 12
_PIXELS_FROM_EACH_PLACE = 2000
_LEAST_SAMPLE = 2000
_LARGEST_COUNT = 32767


class Units(BaseModel):
    """How one sensor's numbers in one file become reflectance or decibels."""

    model_config = ConfigDict(frozen=True)

    scale: float = 1
    shift: float = 0
    is_power: bool = False


class ExportFile(BaseModel):
    """One sensor's bands in one file. A cube's provenance lists these."""

    model_config = ConfigDict(frozen=True)

    path: Path
    sensor: str
    day: date
    names_day: bool
    """False if the name gives only a month."""
    window: Window
    """In the cube's pixels."""
    bands: dict[str, int]
    size: int
    modified: int
    units: Units = Units()
    sample_hash: str = ""

    @property
    def hash(self) -> str:
        return fingerprint(self.model_dump(mode="json", exclude={"path"}))

    def is_unchanged_on_disk(self) -> bool:
        if not self.path.is_file():
            return False
        status = self.path.stat()
        return (status.st_size, status.st_mtime_ns) == (self.size, self.modified)

    def replaces(self, other: ExportFile) -> bool:
        """Whether this is a new export of the same date and place, under the same name."""
        return (self.path.name, self.day, self.window) == (other.path.name, other.day, other.window)

    def stored_values(
        self, raster: rasterio.DatasetReader, window: Window, bands: Sequence[str]
    ) -> np.ndarray:
        """A window of the cube that lies in this file, as int16 shaped (band, y, x)."""
        sensor = SENSORS[self.sensor]
        numbers = [self.bands[band] for band in bands]
        pixels = read_window(raster, window.within(self.window), numbers)
        measured = _is_measured(raster, window.within(self.window), pixels, sensor)
        values = np.where(measured, pixels, 0).astype(np.float32)
        values *= np.float32(self.units.scale)
        if self.units.is_power or self.units.shift:
            measured &= pixels != 0
        values += np.float32(self.units.shift)
        if self.units.is_power:
            measured &= values > 0
            values = 10 * np.log10(np.where(measured, values, 1))
        if sensor.quantity == "reflectance":
            measured &= physics.is_possible_reflectance(values)
        else:
            measured &= physics.is_possible_backscatter(values)
        values /= np.float32(sensor.scale)
        counts = np.rint(values, out=values).clip(NODATA + 1, _LARGEST_COUNT).astype(np.int16)
        return np.where(measured, counts, np.int16(NODATA))


@dataclass(frozen=True)
class Judgement:
    """What a sample of one file says. Its offset is settled later, with the other files'."""

    file: ExportFile
    evidence: physics.OffsetEvidence | None = None
    """None for radar, and for a file with no pixels."""
    stated_offset: int | None = None


def judge(_: None, file: ExportFile) -> Judgement:
    """Find a file's units, once for all its pixels."""
    sensor = SENSORS[file.sensor]
    numbers = list(file.bands.values())
    with open_raster(file.path) as raster:
        sample, measured = _sample(raster, numbers, sensor)
        scale = raster.scales[numbers[0] - 1]
        shift = raster.offsets[numbers[0] - 1]
    file = file.model_copy(update={"sample_hash": hashlib.sha256(sample.tobytes()).hexdigest()})
    values = sample[measured]
    if not values.size:
        return Judgement(file)
    if sensor.quantity == "backscatter":
        if (scale, shift) != (1, 0):
            values = values * scale + shift
        is_power = not physics.is_in_decibels(values, file.path)
        return Judgement(_with_units(file, Units(scale=scale, shift=shift, is_power=is_power)))
    scale = physics.reflectance_scale(values, file.path, None if scale == 1 else scale)
    counts = np.where(measured, sample, np.nan) * (scale / physics.COUNT)
    evidence = physics.offset_evidence(dict(zip(file.bands, counts, strict=True)))
    stated = physics.ESA_OFFSET if shift else physics.usual_offset(file.day)
    return Judgement(_with_units(file, Units(scale=scale)), evidence, stated)


def with_offsets(
    judgements: Sequence[Judgement], offset: int | None, earlier: Sequence[ExportFile]
) -> list[ExportFile]:
    """Each file with the offset that is given, that it had `earlier`, or that its pixels show."""
    known = {(file.path.name, file.sample_hash): file.units for file in earlier}
    files = []
    for judgement in judgements:
        file = judgement.file
        units = known.get((file.path.name, file.sample_hash)) if offset is None else None
        if units is None and judgement.evidence is not None:
            own = _settled_offset(judgement, judgements) if offset is None else offset
            units = Units(scale=file.units.scale, shift=-own * physics.COUNT)
        files.append(_with_units(file, units or file.units))
    return files


def _settled_offset(judgement: Judgement, everyone: Sequence[Judgement]) -> int:
    others = [
        other.evidence
        for other in everyone
        if other.evidence
        and other is not judgement
        and other.stated_offset == judgement.stated_offset
    ]
    evidence = judgement.evidence or physics.OffsetEvidence.NONE
    offset, _ = physics.settle_offset(evidence, judgement.stated_offset, others)
    if offset is None:
        raise physics.unknown_offset(judgement.file.path)
    return offset


def _with_units(file: ExportFile, units: Units) -> ExportFile:
    return file.model_copy(update={"units": units})


def _sample(
    raster: rasterio.DatasetReader, numbers: list[int], sensor: Sensor
) -> tuple[np.ndarray, np.ndarray]:
    """Pixels from several places, shaped (band, pixel), and which values were measured.

    A file that is nearly empty is searched until enough turn up.
    """
    places = Window.whole(raster.shape).tiles(_SAMPLE_SIDE)
    random.Random(0).shuffle(places)
    values = []
    masks = []
    places_used = 0
    for place in places:
        pixels = read_window(raster, place.slices, numbers)
        measured = _is_measured(raster, place.slices, pixels, sensor)
        found = np.flatnonzero(measured.any(0))
        # An odd step does not keep to the same columns.
        found = found[:: found.size // _PIXELS_FROM_EACH_PLACE | 1]
        values.append(pixels.reshape(len(numbers), -1)[:, found])
        masks.append(measured.reshape(len(numbers), -1)[:, found])
        places_used += bool(found.size)
        if places_used >= _SAMPLE_PLACES and sum(v.shape[1] for v in values) >= _LEAST_SAMPLE:
            break
    return np.concatenate(values, axis=1), np.concatenate(masks, axis=1)


def _is_measured(
    raster: rasterio.DatasetReader, place: tuple[slice, slice], pixels: np.ndarray, sensor: Sensor
) -> np.ndarray:
    """Masked pixels are NaN, nodata, or a fill that has no tag and is the same in every band."""
    measured = physics.is_measured(pixels, raster.nodata)
    is_fill = pixels[0] == 0
    if sensor.quantity == "reflectance":
        is_fill = (pixels[0] <= 0) | (pixels[0] >= 9999)
    if is_fill.any():
        measured &= ~(is_fill & (pixels == pixels[0]).all(0))
    if MaskFlags.per_dataset in raster.mask_flag_enums[0]:
        window = tuple((each.start, each.stop) for each in place)
        measured &= raster.read_masks(1, window=window) > 0
    return measured
