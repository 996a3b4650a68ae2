"""A cube: its manifest, its grid and its arrays."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import date
from functools import cached_property
from pathlib import Path

import numpy as np
import shapely
from affine import Affine
from odc.geo.geobox import GeoBox
from shapely.geometry.base import BaseGeometry

from ..common.errors import CubeError, unknown
from ..common.files import Inputs, fingerprint
from ..common.outputs import Claim, claim_folder
from ..common.storage import Storage, storage_at
from ..features import FeatureSet, SarRatio
from ..geo.warp import Lattice
from ..geo.window import Window
from ..periods import Months, Period, season_year, select_months
from ..sensors import NODATA, SENSORS, Bands, Sensor
from . import format_1, schema
from .files import CubeFiles
from .inventory import content_hash
from .layout import Layout
from .manifest import Manifest
from .metadata import OUTLINE, read_manifest, write_metadata
from .origin import OpenedCube, location_of
from .overviews import Pyramid
from .snapshot import Snapshot

CubeLike = str | Path | OpenedCube
"""A path, a URL, or what `cube.open` returned."""


class Store(Snapshot):
    claim: Claim | None = None
    """Set while `edit` holds the cube against other writers."""

    @classmethod
    def open(cls, cube: CubeLike, *, unfinished: bool = False) -> Store:
        """The cube as it is now."""
        if isinstance(cube, OpenedCube):
            cube = location_of(cube)
        store = cls.find(storage_at(str(cube)))
        if store is None:
            raise CubeError(f"There is no cube at {cube}. Make one with `cube build`.")
        if not (store.manifest.complete or unfinished):
            raise CubeError(f"The cube {cube} is unfinished. To finish it: {store.manifest.resume}")
        return store

    @classmethod
    def find(cls, storage: Storage) -> Store | None:
        """The cube that is there, finished or not."""
        files = CubeFiles.of(storage)
        manifest = read_manifest(files)
        return cls(files, manifest) if manifest else None

    @classmethod
    @contextmanager
    def edit(cls, cube: CubeLike, *, wait: bool = False) -> Iterator[Store]:
        """A finished cube, held against other writers."""
        location = cls.open(cube).location
        with claim_cube(location, wait=wait) as claim:
            store = cls.open(location)
            store.claim = claim
            try:
                yield store
            finally:
                store.claim = None

    @cached_property
    def grid(self) -> GeoBox:
        return GeoBox(self.manifest.shape, Affine(*self.manifest.transform), self.manifest.crs)

    @property
    def lattice(self) -> Lattice:
        return Lattice(self.manifest.crs, Affine(*self.manifest.transform))

    @cached_property
    def _arrays(self) -> dict[Layout, Pyramid]:
        return {}

    @cached_property
    def _measurements(self) -> dict[str, Pyramid]:
        manifest = self.manifest
        return {name: self.array(schema.imagery(manifest, name)[0]) for name in manifest.sensors}

    @cached_property
    def _times(self) -> dict[Period, int]:
        return {period: time for time, period in enumerate(self.manifest.stored_periods)}

    def array(self, layout: Layout) -> Pyramid:
        if layout not in self._arrays:
            self._arrays[layout] = Pyramid(self, layout)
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
        return self._times[period]

    def feature_set(
        self, channels: Sequence[str] | None = None, sar_ratio: SarRatio = "linear"
    ) -> FeatureSet:
        """The named channels, or all that the cube offers, from what `read_bands` returns."""
        return FeatureSet.of(self.manifest.bands, channels, sar_ratio)

    def read_bands(
        self, window: Window, periods: Sequence[Period], bands: Bands | None = None
    ) -> tuple[np.ndarray, ...]:
        """Stored int16 values shaped (time, band, y, x), one array for each of `SENSORS`.

        `bands` picks bands by sensor. A sensor or band that the cube lacks is all nodata.
        """
        times = [self.time_index(period) for period in periods]
        arrays = []
        for name, sensor in SENSORS.items():
            held = self.manifest.bands.get(name, ())
            chosen = bands[name] if bands and name in bands else held or sensor.bands
            out = np.empty((len(times), len(chosen), *window.shape), np.int16)
            if held and held == tuple(chosen):
                for time, image in zip(times, out, strict=True):
                    self._measurements[name].read(window, time, image)
            else:
                self._read_some_bands(name, window, times, chosen, out)
            arrays.append(out)
        return tuple(arrays)

    def _read_some_bands(
        self, sensor: str, window: Window, times: list[int], bands: Sequence[str], out: np.ndarray
    ) -> None:
        out.fill(NODATA)
        held = self.manifest.bands.get(sensor, ())
        if set(bands).isdisjoint(held):
            return
        for time, image in zip(times, out, strict=True):
            every_band = self._measurements[sensor].read(window, time)
            for band, pixels in zip(held, every_band, strict=True):
                if band in bands:
                    image[bands.index(band)] = pixels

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

    def require_labels(self, names: Sequence[str]) -> None:
        if not self.manifest.labels:
            raise CubeError("The cube has no labels. Add some with `cube labels`.")
        for name in names:
            if name not in self.manifest.labels:
                raise unknown("label source", name, self.manifest.labels)

    def revision(self, periods: Sequence[Period] | None = None) -> str:
        """A hash of the imagery's contents: the grid, the outline, and these periods or all.

        Labels and splits have fingerprints of their own.
        """
        manifest = self.manifest
        chosen = {str(self.time_index(period)): period.name for period in periods or self.periods()}
        shards = []
        for sensor in manifest.sensors:
            for layout in schema.imagery(manifest, sensor):
                for key, seal in self.inventory(layout).items():
                    name, _, time, *place = key.split("/")
                    if name == layout.name and time in chosen:
                        contents = seal.digest or f"{seal.size} {manifest.format_1_revision}"
                        shards.append((name, chosen[time], *place, contents))
        grid = (manifest.crs, manifest.transform, manifest.shape)
        outline = manifest.outline_hash or content_hash(self.outline_wkb)
        season = (manifest.period, sorted(chosen.values()))
        return fingerprint(grid, outline, season, manifest.bands, sorted(shards))

    def last_day(self, periods: Sequence[Period] | None = None) -> date:
        """The day of the latest scene in these periods, or in all; without any, their first day."""
        chosen = {period.name: period for period in periods or self.periods()}
        days = [
            row.last_day or format_1.last_day(self.files, row.sensor, chosen[row.period])
            for row in self.manifest.coverage
            if row.period in chosen and row.scenes
        ]
        return max(days, default=min(chosen.values()).start)

    def open_periods(self) -> tuple[Period, ...]:
        """The periods that had not ended, with all their scenes published, when they were built."""
        names = {row.period for row in self.manifest.coverage if row.open}
        return tuple(period for period in self.periods() if period.name in names)

    def create(self, outline: BaseGeometry) -> None:
        """Begin a cube. The root goes last, so a cube that exists has everything else."""
        content = shapely.to_wkb(outline)
        self.storage.put(OUTLINE, content)
        self.save(self.manifest.changed(outline_hash=content_hash(content)))

    def save(self, manifest: Manifest) -> None:
        """Write a new manifest, and the metadata that follows from it, in place."""
        write_metadata(manifest, self.storage, self.files)
        self.adopt(manifest)

    def adopt(self, manifest: Manifest) -> None:
        """Go on with a manifest that this process has just written, or is about to."""
        self.manifest = manifest
        self._inventories.clear()
        for cached in ("_arrays", "_measurements", "_times"):
            vars(self).pop(cached, None)


@contextmanager
def claim_cube(location: str | Path, *, inputs: Inputs = (), wait: bool = False) -> Iterator[Claim]:
    """Hold a cube, or the place for one, against other writers."""
    with claim_folder(location, "cube", holds_result=holds_cube, inputs=inputs, wait=wait) as claim:
        yield claim


def holds_cube(storage: Storage) -> bool:
    return Store.find(storage) is not None


def checked_name(name: str, kind: str) -> str:
    """A name that is safe as part of a variable's name and of a path."""
    name = name.strip().lower()
    if not re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,63}", name):
        raise CubeError(f"'{name}' cannot name a {kind}. Use letters, digits, - and _.")
    return name
