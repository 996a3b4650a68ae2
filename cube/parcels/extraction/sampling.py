"""The statistics of one tile's parcels in one month of one sensor."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import date
from functools import lru_cache, partial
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
from ..columns import BY_ORBIT, OPTICAL, POLARISATIONS, RADAR_BANDS
from ..writer import joined, observations
from .fields import METRES, Tile, on_pixels
from .parts import PartName

_CELL_PIXELS = 32
_TILES_KEPT = 8


@dataclass(frozen=True)
class ExtractionJob:
    name: PartName
    tile: Tile
    scenes: Sequence[Scene]
    bands: tuple[str, ...]
    keep_clouds: bool
    skip_unreadable: bool


class _Observed(NamedTuple):
    """An acquisition's observed pixels, which its bands nearly always share."""

    observed: np.ndarray
    sizes: np.ndarray
    """How many each parcel has."""


def sample(reader: Reader, job: ExtractionJob) -> tuple[pa.Table, tuple[str, ...]]:
    """The parcels' observations, and the ids of the scenes that could not be read."""
    return read_scenes(partial(_observations, reader, job), job.scenes, job.skip_unreadable)


def _observations(reader: Reader, job: ExtractionJob, scenes: Sequence[Scene]) -> pa.Table:
    if not scenes:
        return joined([])
    lattice = Lattice(_zone(reader, job.tile, scenes), Affine.scale(METRES, -METRES))
    window, zones, wanted = _footprint(job.tile, lattice.crs)
    # A table has one row a date and sensor, so a day's acquisitions make one mosaic.
    scenes = [replace(scene, acquisition_id=f"{_stream(scene)} {scene.day}") for scene in scenes]

    def passes(mask_clouds: bool) -> Acquisitions:
        return Acquisitions(reader, scenes, lattice, window, wanted, mask_clouds=mask_clouds)

    if scenes[0].sensor == OPTICAL:
        source = passes(not job.keep_clouds)
        rows = _optical(source, passes(True) if job.keep_clouds else None, job.bands, zones)
    else:
        rows = _radar(passes(False), zones)
    return joined(rows)


@lru_cache(_TILES_KEPT)
def _footprint(tile: Tile, crs: str) -> tuple[Window, ParcelPixels, BaseGeometry]:
    """A tile's window, its parcels' pixels, and a plain outline of them. Its months share these."""
    shapes = on_pixels(tile.shapes, crs)
    window = window_around(shapes)
    zones = ParcelPixels.of_shapes(shapes, window)
    covered = np.zeros(window.shape, bool)
    covered.flat[zones.pixels] = True
    for axis, size in enumerate(window.shape):
        covered = np.logical_or.reduceat(covered, np.arange(0, size, _CELL_PIXELS), axis)
    top, left = (_CELL_PIXELS * np.argwhere(covered) + (window.top, window.left)).T
    bottom = np.minimum(top + _CELL_PIXELS, window.bottom)
    right = np.minimum(left + _CELL_PIXELS, window.right)
    outline = shapely.coverage_union_all(shapely.box(left, top, right, bottom))
    return window, zones, shapely.make_valid(outline).simplify(0)


def _zone(reader: Reader, tile: Tile, scenes: Sequence[Scene]) -> str:
    """The tile's UTM zone, unless all its scenes lie in another: their own pixels are best."""
    rasters = reader.open(next(iter(scene.assets.values())).href for scene in scenes)
    zones = {raster.lattice.crs for raster in rasters}
    zones = {crs for crs in zones if re.fullmatch(r"EPSG:32[67]\d\d", crs)}
    return tile.crs if tile.crs in zones else min(zones, default=tile.crs)


def _stream(scene: Scene) -> str:
    return BY_ORBIT.get(scene.orbit, scene.sensor)


def _gathered(
    passes: Acquisitions, band: str, zones: ParcelPixels
) -> Iterator[tuple[str, np.ndarray]]:
    layers = passes.read(band)
    for name in dict.fromkeys(layer.acquisition_id for layer in layers):
        mosaic = warped_acquisitions([layer for layer in layers if layer.acquisition_id == name])[
            name
        ]
        yield name, zones.gather(mosaic)


def _optical(
    passes: Acquisitions, masked: Acquisitions | None, bands: tuple[str, ...], zones: ParcelPixels
) -> Iterator[pa.Table]:
    statistics = {}
    clear = {}
    pixels: dict[str, _Observed] = {}
    # Bands of one resolution share their index maps, so they go together.
    for band in sorted(bands, key=lambda band: S2.band(band).metres):
        for name, counts in _gathered(passes, band, zones):
            observed = counts > 0
            if name not in pixels or not np.array_equal(observed, pixels[name].observed):
                pixels[name] = _Observed(observed, zones.sums(observed))
            mean, deviation = _count_statistics(counts, pixels[name].sizes, zones)
            reflectance = (mean - passes.bias) * S2.scale, deviation * S2.scale
            statistics.setdefault(name, {})[band] = reflectance
            clear.setdefault(name, pixels[name].sizes)
    if masked:
        for name, counts in _gathered(masked, bands[0], zones):
            clear[name] = zones.sums(counts > 0)
    for name, by_band in statistics.items():
        yield observations(*_sensor_and_date(name), by_band, 1 - clear[name] / zones.sizes)


def _count_statistics(
    counts: np.ndarray, sizes: np.ndarray, zones: ParcelPixels
) -> tuple[np.ndarray, np.ndarray]:
    """Means and standard deviations. Missing pixels are zero, and so need no masking."""
    values = counts.astype(np.float64)
    with np.errstate(invalid="ignore"):
        mean = zones.sums(values) / sizes
        variance = zones.sums(np.square(values, out=values)) / sizes - mean**2
    return mean, np.sqrt(np.maximum(variance, 0))


def _radar(passes: Acquisitions, zones: ParcelPixels) -> Iterator[pa.Table]:
    co, cross = (dict(_gathered(passes, band, zones)) for band in POLARISATIONS)
    for name in co.keys() & cross.keys():
        yield observations(*_sensor_and_date(name), radar_statistics(co[name], cross[name], zones))


def radar_statistics(
    vv: np.ndarray, vh: np.ndarray, zones: ParcelPixels
) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Statistics of decibels, from gathered linear power in which zero is missing."""
    with np.errstate(divide="ignore", invalid="ignore"):
        vv = 10 * np.log10(vv)
        vh = 10 * np.log10(vh)
        channels = zip(RADAR_BANDS, (vv, vh, vv - vh), strict=True)
    return {band: zones.statistics(values, np.isfinite(values)) for band, values in channels}


def _sensor_and_date(name: str) -> tuple[str, date]:
    sensor, day = name.split()
    return sensor, date.fromisoformat(day)
