"""The statistics of neighbouring tiles' parcels in one month of one sensor."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import date
from functools import lru_cache, partial
from itertools import batched, chain
from threading import Lock
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import shapely
from affine import Affine
from shapely.geometry.base import BaseGeometry

from ...geo.parcel_pixels import ParcelPixels, window_around
from ...geo.warp import Lattice
from ...geo.window import Window
from ...sensors import S2
from ...sources.finding import read_scenes
from ...sources.scenes.acquisitions import Acquisitions, warped_acquisitions
from ...sources.scenes.reader import Reader
from ...sources.scenes.scene import Scene
from ..columns import BY_ORBIT, OPTICAL, RADAR_BANDS
from ..writer import joined, observations
from .fields import METRES, TILES_ACROSS_A_JOB, Tile, on_pixels
from .parts import PartName

_CELL_PIXELS = 32
_TILES_KEPT = 2 * TILES_ACROSS_A_JOB**2
_RADAR_DAYS_AT_ONCE = 3
_making_footprints = Lock()


@dataclass(frozen=True)
class ExtractionJob:
    """Tiles that have the same scenes. Read together, they decode the blocks between them once."""

    tiles: dict[PartName, Tile]
    scenes: Sequence[Scene]
    bands: tuple[str, ...]
    keep_clouds: bool
    skip_unreadable: bool


class _Footprint(NamedTuple):
    window: Window
    pixels: ParcelPixels
    outline: BaseGeometry
    """A plain shape around the parcels' pixels."""


class _TileDay(NamedTuple):
    tile: int
    """Its position in the job."""
    acquisition_id: str

    @property
    def sensor(self) -> str:
        return self.acquisition_id.split()[0]

    @property
    def day(self) -> date:
        return date.fromisoformat(self.acquisition_id.split()[1])


class _Observed(NamedTuple):
    """An acquisition's observed pixels, which its bands nearly always share."""

    observed: np.ndarray
    sizes: np.ndarray
    """How many each parcel has."""


def sample(reader: Reader, job: ExtractionJob) -> tuple[list[pa.Table], tuple[str, ...]]:
    """Each tile's observations, and the ids of the scenes that could not be read."""
    return read_scenes(partial(_observations, reader, job), job.scenes, job.skip_unreadable)


def _observations(reader: Reader, job: ExtractionJob, scenes: Sequence[Scene]) -> list[pa.Table]:
    tiles = list(job.tiles.values())
    if not scenes:
        return [joined([]) for _ in tiles]
    lattice = Lattice(_utm_zone(reader, tiles[0], scenes), Affine.scale(METRES, -METRES))
    with _making_footprints:  # Or two months that start together would both make them.
        footprints = [_footprint(tile, lattice.crs) for tile in tiles]
    window = Window.around(each.window for each in footprints)
    wanted = shapely.union_all([each.outline for each in footprints])
    # A table has one row a date and sensor, so a day's acquisitions make one mosaic.
    scenes = [replace(scene, acquisition_id=f"{_stream(scene)} {scene.day}") for scene in scenes]

    def acquisitions(scenes: Sequence[Scene], mask_clouds: bool) -> Acquisitions:
        return Acquisitions(reader, scenes, lattice, window, wanted, mask_clouds=mask_clouds)

    if scenes[0].sensor == OPTICAL:
        masked = acquisitions(scenes, mask_clouds=True)
        source = acquisitions(scenes, mask_clouds=False) if job.keep_clouds else masked
        found = _optical(source, masked, job.bands, footprints)
    else:
        batches = (acquisitions(batch, mask_clouds=False) for batch in _few_days_at_once(scenes))
        found = chain.from_iterable(_radar(batch, footprints) for batch in batches)
    by_tile: list[list[pa.Table]] = [[] for _ in tiles]
    for tile, rows in found:
        by_tile[tile].append(rows)
    return [joined(pieces) for pieces in by_tile]


def _few_days_at_once(scenes: Sequence[Scene]) -> Iterator[list[Scene]]:
    """Both polarisations of a whole month would take much memory."""
    days = sorted({scene.day for scene in scenes})
    for batch in batched(days, _RADAR_DAYS_AT_ONCE, strict=False):
        yield [scene for scene in scenes if scene.day in batch]


@lru_cache(_TILES_KEPT)
def _footprint(tile: Tile, crs: str) -> _Footprint:
    """A tile's months share it."""
    shapes = on_pixels(tile.shapes, crs)
    window = window_around(shapes)
    parcels = ParcelPixels.of_shapes(shapes, window)
    covered = np.zeros(window.shape, bool)
    covered.flat[parcels.pixels] = True
    for axis, size in enumerate(window.shape):
        covered = np.logical_or.reduceat(covered, np.arange(0, size, _CELL_PIXELS), axis)
    top, left = (_CELL_PIXELS * np.argwhere(covered) + (window.top, window.left)).T
    bottom = np.minimum(top + _CELL_PIXELS, window.bottom)
    right = np.minimum(left + _CELL_PIXELS, window.right)
    outline = shapely.coverage_union_all(shapely.box(left, top, right, bottom))
    return _Footprint(window, parcels, shapely.make_valid(outline).simplify(0))


def _utm_zone(reader: Reader, tile: Tile, scenes: Sequence[Scene]) -> str:
    """The tile's UTM zone, unless all its scenes lie in another: their own pixels are best."""
    rasters = reader.open(next(iter(scene.assets.values())).href for scene in scenes)
    zones = {raster.lattice.crs for raster in rasters}
    zones = {crs for crs in zones if re.fullmatch(r"EPSG:32[67]\d\d", crs)}
    return tile.crs if tile.crs in zones else min(zones, default=tile.crs)


def _stream(scene: Scene) -> str:
    return BY_ORBIT.get(scene.orbit, scene.sensor)


def _gathered(
    acquisitions: Acquisitions, band: str, footprints: list[_Footprint]
) -> Iterator[tuple[_TileDay, np.ndarray]]:
    """A band's values in each tile and acquisition, parcel after parcel."""
    layers = acquisitions.read(band)
    for tile, footprint in enumerate(footprints):
        for name, mosaic in warped_acquisitions(layers, footprint.window).items():
            yield _TileDay(tile, name), footprint.pixels.gather(mosaic)


def _optical(
    source: Acquisitions, masked: Acquisitions, bands: tuple[str, ...], footprints: list[_Footprint]
) -> Iterator[tuple[int, pa.Table]]:
    """The statistics are of `source`, and the cloudy share is what `masked` lacks."""
    statistics = defaultdict(dict)
    clear = {}
    seen: dict[_TileDay, _Observed] = {}
    # Bands of one resolution share their index maps, so they go together.
    for band in sorted(bands, key=lambda band: S2.band(band).metres):
        for key, counts in _gathered(source, band, footprints):
            parcels = footprints[key.tile].pixels
            observed = counts > 0
            if key not in seen or not np.array_equal(observed, seen[key].observed):
                seen[key] = _Observed(observed, parcels.sums(observed))
            mean, deviation = _count_statistics(counts, seen[key].sizes, parcels)
            statistics[key][band] = ((mean - source.bias) * S2.scale, deviation * S2.scale)
            clear.setdefault(key, seen[key].sizes)
    if masked is not source:
        for key, counts in _gathered(masked, bands[0], footprints):
            clear[key] = footprints[key.tile].pixels.sums(counts > 0)
    for key, by_band in statistics.items():
        cloud = 1 - clear[key] / footprints[key.tile].pixels.sizes
        yield key.tile, observations(key.sensor, key.day, by_band, cloud)


def _count_statistics(
    counts: np.ndarray, sizes: np.ndarray, parcels: ParcelPixels
) -> tuple[np.ndarray, np.ndarray]:
    """Means and standard deviations. Missing pixels are zero, and so need no masking."""
    values = counts.astype(np.float64)
    with np.errstate(invalid="ignore"):
        mean = parcels.sums(values) / sizes
        variance = parcels.sums(np.square(values, out=values)) / sizes - mean**2
    return mean, np.sqrt(np.maximum(variance, 0))


def _radar(source: Acquisitions, footprints: list[_Footprint]) -> Iterator[tuple[int, pa.Table]]:
    vv = dict(_gathered(source, "VV", footprints))
    for key, vh in _gathered(source, "VH", footprints):
        if key in vv:
            statistics = radar_statistics(vv.pop(key), vh, footprints[key.tile].pixels)
            yield key.tile, observations(key.sensor, key.day, statistics)


def radar_statistics(
    vv: np.ndarray, vh: np.ndarray, parcels: ParcelPixels
) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Statistics of decibels, from gathered linear power in which zero is missing."""
    with np.errstate(divide="ignore", invalid="ignore"):
        vv = 10 * np.log10(vv)
        vh = 10 * np.log10(vh)
        channels = zip(RADAR_BANDS, (vv, vh, vv - vh), strict=True)
    return {band: parcels.statistics(values, np.isfinite(values)) for band, values in channels}
