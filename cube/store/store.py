"""A cube: its manifest, its grid and its arrays."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from affine import Affine
from odc.geo.geobox import GeoBox
from shapely.geometry.base import BaseGeometry

from ..common.errors import CubeError, unknown
from ..common.lock import writing
from ..common.storage import Storage, storage_at
from ..features import FeatureSet, SarRatio
from ..geo.grid import tiles_touching
from ..geo.warp import Lattice
from ..geo.window import Window
from ..periods import Months, Period, season_year, select_months
from ..sensors import NODATA, SENSORS, Bands, Sensor, default_bands
from . import overviews, schema
from .manifest import FORMAT_VERSION, Manifest
from .overviews import Pyramid
from .shards import Layout

ROOT = "zarr.json"
PROVENANCE = "provenance"
_OUTLINE = f"{PROVENANCE}/outline.wkb"


class Store:
    """Cheap to pickle: a worker gets the location and the manifest, and opens the rest itself."""

    def __init__(self, storage: Storage, manifest: Manifest, *, check: bool = False) -> None:
        self._storage, self.manifest, self._check = storage, manifest, check
        self.location = storage.location
        self._arrays: dict[Layout, Pyramid] = {}

    def __getstate__(self) -> tuple[Storage, Manifest]:
        return self._storage, self.manifest

    def __setstate__(self, state: tuple[Storage, Manifest]) -> None:
        self.__init__(*state, check=True)

    @classmethod
    def open(cls, location: str | Path, *, unfinished: bool = False) -> "Store":
        storage = storage_at(location)
        manifest = read_manifest(storage)
        if manifest is None:
            raise CubeError(f"There is no cube at {location}. Make one with `cube build`.")
        if not (manifest.complete or unfinished):
            raise CubeError(f"The cube {location} is unfinished. To finish it: {manifest.resume}")
        return cls(storage, manifest)

    @classmethod
    @contextmanager
    def edit(cls, location: str | Path, *, wait: bool = False) -> Iterator["Store"]:
        """A finished cube, held against other writers."""
        with writing(cls.open(location).storage, wait):
            yield cls.open(location)

    @property
    def storage(self) -> Storage:
        # On a worker that cannot see the cube, every shard would pass for an empty one.
        if self._check and self._storage.get(ROOT) is None:
            raise CubeError(
                f"A worker cannot see {self.location}. Keep the cube on S3, or on a disk that "
                "every worker has at the same path."
            )
        self._check = False
        return self._storage

    @cached_property
    def grid(self) -> GeoBox:
        return GeoBox(self.manifest.shape, Affine(*self.manifest.transform), self.manifest.crs)

    @property
    def lattice(self) -> Lattice:
        return Lattice(self.manifest.crs, Affine(*self.manifest.transform))

    @cached_property
    def outline(self) -> BaseGeometry:
        """The region, in (column, row) coordinates."""
        return shapely.from_wkb(self.storage.get(_OUTLINE) or b"")

    def tiles(self, side: int | None = None) -> list[Window]:
        return tiles_touching(self.outline, self.manifest.shape, side or self.manifest.tile)

    def array(self, layout: Layout) -> Pyramid:
        if layout not in self._arrays:
            self._arrays[layout] = Pyramid(self.storage, layout)
        return self._arrays[layout]

    def labels(self, name: str) -> Pyramid:
        return self.array(schema.labels(self.manifest, name))

    def split(self, name: str) -> Pyramid:
        return self.array(schema.split(self.manifest, name))

    @property
    def year(self) -> int:
        """The year in which the cube's season ends."""
        return season_year(self.manifest.stored_periods)

    def periods(self, months: Months | None = None) -> tuple[Period, ...]:
        """The cube's periods in order of time: all of them, or those of `--months`."""
        return select_months(self.manifest.stored_periods, months)

    def time_index(self, period: Period) -> int:
        """Where a period lies on the stored arrays' time axis."""
        return self.manifest.months.index(period.name)

    def feature_set(
        self, channels: Sequence[str] | None = None, sar_ratio: SarRatio = "linear"
    ) -> FeatureSet:
        """The named channels, or all that the cube offers, from what `read_bands` returns."""
        return FeatureSet.of(self.manifest.bands, channels, sar_ratio)

    def read_bands(
        self, window: Window, periods: Sequence[Period], bands: Bands | None = None
    ) -> tuple[np.ndarray, ...]:
        """Stored int16 values shaped (time, band, y, x), one array for each of `SENSORS`.

        `bands` picks bands by sensor. A sensor that the cube lacks is all nodata.
        """
        chosen = default_bands() | self.manifest.bands | dict(bands or {})
        return tuple(
            self._read_sensor(sensor, window, periods, tuple(chosen[name]))
            for name, sensor in SENSORS.items()
        )

    def _read_sensor(
        self, sensor: Sensor, window: Window, periods: Sequence[Period], bands: tuple[str, ...]
    ) -> np.ndarray:
        out = np.empty((len(periods), len(bands), *window.shape), np.int16)
        held = self.manifest.bands.get(sensor.name)
        if held is None or not bands:
            out.fill(NODATA)
            return out
        missing = [band for band in bands if band not in held]
        if missing:
            raise CubeError(
                f"The cube lacks the band {missing[0]}: it has {', '.join(held)}. "
                "Build the cube with --bands all."
            )
        array = self.array(schema.measurements(self.manifest, sensor))
        for period, image in zip(periods, out, strict=True):
            if bands == held:
                array.read(window, self.time_index(period), image)
            else:
                every_band = array.read(window, self.time_index(period))
                every_band.take([held.index(band) for band in bands], axis=0, out=image)
        return out

    def read_observation_counts(
        self, sensor: Sensor, window: Window, periods: Sequence[Period]
    ) -> np.ndarray:
        """How many acquisitions made each pixel, as uint8 shaped (time, y, x)."""
        out = np.zeros((len(periods), *window.shape), np.uint8)
        if sensor.name in self.manifest.sensors:
            array = self.array(schema.observations(self.manifest, sensor))
            for period, image in zip(periods, out, strict=True):
                array.read(window, self.time_index(period), image)
        return out

    def counts(self, window: Window, months: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        optical, sar = self.read_bands(window, [Period.named(month) for month in months])
        return optical, sar

    def months(self, numbers: Sequence[int] | None = None) -> tuple[str, ...]:
        """The cube's months in order of time: all of them, or those with these calendar numbers."""
        held = {int(month[5:]): month for month in sorted(self.manifest.months)}
        if missing := [str(number) for number in numbers or () if number not in held]:
            raise CubeError(
                f"The cube lacks month {', '.join(missing)}: it has {', '.join(held.values())}. "
                "Add months with `cube build --months`, or choose others."
            )
        return tuple(month for number, month in held.items() if not numbers or number in numbers)

    def require_labels(self, names: Sequence[str]) -> None:
        if not self.manifest.labels:
            raise CubeError("The cube has no labels. Add some with `cube labels`.")
        for name in names:
            if name not in self.manifest.labels:
                raise unknown("label source", name, self.manifest.labels)

    def create(self, outline: BaseGeometry) -> None:
        """The root goes last, so a cube that exists has everything else."""
        self.storage.put(_OUTLINE, shapely.to_wkb(outline))
        for folder in (PROVENANCE, overviews.FOLDER):
            self.put_json(f"{folder}/{ROOT}", schema.group({}))
        self.save(self.manifest)

    def save(self, manifest: Manifest) -> None:
        """Write a new manifest, and the metadata that follows from it."""
        for factor in overviews.FACTORS:
            reduced = overviews.reduced_manifest(manifest, factor)
            self._describe(overviews.prefix(factor), reduced, {"overview_factor": factor})
        self._describe("", manifest, {"cropcube": manifest.model_dump(mode="json")})
        self.manifest = manifest

    def _describe(self, prefix: str, manifest: Manifest, attributes: dict[str, Any]) -> None:
        """Write what changed of one group's metadata, its root last."""
        root = self.get_json(prefix + ROOT) or {}
        before = (root.get("consolidated_metadata") or {}).get("metadata", {})
        coordinates = schema.coordinates(manifest)
        members = schema.variables(manifest) | {name: c[0] for name, c in coordinates.items()}
        for name, metadata in members.items():
            if metadata != before.get(name):
                if name in coordinates:
                    key = f"{name}/c/0" if metadata["shape"] else f"{name}/c"
                    self.storage.put(prefix + key, coordinates[name][1])
                self.put_json(f"{prefix}{name}/{ROOT}", metadata)
        if (group := schema.group({"Conventions": "CF-1.10"} | attributes, members)) != root:
            self.put_json(prefix + ROOT, group)

    def get_json(self, key: str) -> Any:
        return json.loads(self.storage.get(key) or "null")

    def put_json(self, key: str, content: Any) -> None:
        self.storage.put(key, json.dumps(content, indent=1).encode())


def read_manifest(storage: Storage) -> Manifest | None:
    """None if no cube is there."""
    try:
        fields = json.loads(storage.get(ROOT) or "{}")["attributes"]["cropcube"]
    except (ValueError, KeyError, TypeError):
        return None
    if fields["format_version"] > FORMAT_VERSION:
        raise CubeError(f"{storage.location} was made by a newer cropcube. Upgrade to open it.")
    return Manifest.model_validate(fields)


def checked_name(name: str, kind: str) -> str:
    """A name that is safe as part of a variable's name and of a path."""
    if not re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,63}", name := name.strip().lower()):
        raise CubeError(f"'{name}' cannot name a {kind}. Use letters, digits, - and _.")
    return name
