"""`cube.raw_scenes`: a catalog's acquisitions as a lazy stackstac array.

stackstac lays out the array, and the build's own reader fills it. So offsets, masks, tokens and
failed reads are treated exactly as a build treats them.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import shapely
from odc.geo.geobox import GeoBox
from shapely.geometry.base import BaseGeometry

from ..common.errors import CubeError
from ..common.file_options import FileOptions
from ..geo.grid import METRES, box, grid_for, in_pixels, outside
from ..geo.projection import LON_LAT
from ..geo.region import find_region
from ..geo.warp import Lattice
from ..geo.window import Window
from ..periods import Months, season_periods
from ..sensors import SENSORS, Sensor, parse_bands, parse_sensors
from ..sources.finding import FOOTPRINT_MARGIN_DEGREES, CatalogOption, FoundScenes, find_scenes
from ..sources.scenes.acquisitions import Acquisitions, warped_acquisitions
from ..sources.scenes.reader import Reader
from ..sources.scenes.scene import Scene
from .extras import notebook_library

if TYPE_CHECKING:
    import xarray as xr


def raw_scenes(
    *,
    region: str | Path | Sequence[float],
    year: int,
    months: Months = "6-9",
    catalog: CatalogOption = "planetary-computer",
    sensor: str = "s2",
    bands: str | Sequence[str] | None = None,
    resolution: float = METRES,
    crs: str | None = None,
    mask_clouds: bool = True,
    orbit: str = "auto",
    collections: str | Mapping[str, str] | None = None,
    assets: str | Mapping[str, str] | None = None,
    offset: int | None = None,
    layer: str | None = None,
    where: str | None = None,
    encoding: str | None = None,
) -> xr.DataArray:
    """The acquisitions that `build` would composite, shaped (time, band, y, x) on its grid.

    Values are reflectance or decibels, and NaN where unobserved. Only the catalog is read until
    they are computed. `sensor` is s2 or s1; the other options are those of `build`.
    """
    stackstac = notebook_library("stackstac")
    outline = find_region(region, FileOptions(layer, where, encoding)).outline
    grid = grid_for(outline, crs, resolution)
    epsg = grid.crs and grid.crs.epsg
    name, *other_sensors = parse_sensors(sensor)
    if other_sensors or not epsg:
        raise CubeError("Raw scenes come one sensor at a time, in a CRS that has an EPSG code.")
    chosen = SENSORS[name]
    band_names = parse_bands(bands)[name]
    found = find_scenes(
        catalog,
        outline,
        season_periods(year, months),
        sensors=name,
        bands={name: band_names},
        orbit=orbit,
        collections=collections,
        assets=assets,
        offset=offset,
    )
    source = _AcquisitionReader(found, chosen, grid, in_pixels(outline, LON_LAT, grid), mask_clouds)
    acquisitions = _acquisitions(found.scenes)
    stack = stackstac.stack(
        [_item(number, scenes, band_names) for number, scenes in enumerate(acquisitions)],
        assets=list(band_names),
        epsg=epsg,
        resolution=grid.transform.a,
        bounds=tuple(grid.boundingbox),
        snap_bounds=False,
        dtype=np.dtype("float32"),
        fill_value=np.float32("nan"),
        rescale=False,
        band_coords=False,
        xy_coords="center",
        reader=partial(_BandReader.at, source),
    )
    return stack.rename(chosen.variable).assign_attrs(units=chosen.units, long_name=chosen.quantity)


def _acquisitions(scenes: Sequence[Scene]) -> list[list[Scene]]:
    """The scenes of one acquisition count once, as in a build."""
    groups = defaultdict(list)
    for scene in scenes:
        groups[scene.acquisition_id].append(scene)
    return list(groups.values())


def _item(number: int, scenes: list[Scene], bands: Sequence[str]) -> dict[str, Any]:
    """An acquisition as the plain STAC item that stackstac needs."""
    first = scenes[0]
    properties: dict[str, Any] = {"datetime": first.time.isoformat()}
    if SENSORS[first.sensor].cloud_mask:
        properties["cloud_cover"] = float(np.mean([scene.cloud for scene in scenes]))
    else:
        properties["orbit"] = first.orbit
    footprint = shapely.box(*shapely.total_bounds([scene.footprint for scene in scenes]))
    return {
        "id": "+".join(scene.id for scene in scenes),
        "bbox": list(footprint.buffer(FOOTPRINT_MARGIN_DEGREES).bounds),
        "properties": properties,
        "assets": {band: {"href": f"{number}/{band}"} for band in bands},
    }


class _AcquisitionReader:
    """Reads any acquisition. The first read checks all the scenes, since they settle each other."""

    def __init__(
        self,
        found: FoundScenes,
        sensor: Sensor,
        grid: GeoBox,
        outline: BaseGeometry,
        mask_clouds: bool,
    ) -> None:
        from dask.utils import SerializableLock

        self._found = found
        self._sensor = sensor
        self._lattice = Lattice(str(grid.crs), grid.transform)
        self._outline = outline
        self._mask_clouds = mask_clouds
        self._reader = Reader()
        self._checking = SerializableLock()
        self._checked: list[list[Scene]] = []

    def read(self, number: int, band: str, window: Window) -> np.ndarray:
        values = np.full(window.shape, np.nan, np.float32)
        wanted = self._outline.intersection(box(window))
        if not wanted.area:
            return values
        scenes = self._scenes(number)
        passes = Acquisitions(
            self._reader, scenes, self._lattice, window, wanted, mask_clouds=self._mask_clouds
        )
        for pixels in warped_acquisitions(passes.read(band)).values():
            np.copyto(values, pixels, where=pixels > 0)
        beyond = outside(self._outline, window)
        if beyond is not None:
            values[beyond] = np.nan
        if self._sensor.quantity == "reflectance":
            return (values - passes.bias) * self._sensor.scale
        return 10 * np.log10(values)

    def _scenes(self, number: int) -> list[Scene]:
        with self._checking:
            if not self._checked:
                self._checked = _acquisitions(self._found.checked(self._reader).scenes)
        return self._checked[number]


@dataclass
class _BandReader:
    """stackstac's `Reader` protocol."""

    source: _AcquisitionReader
    acquisition: int
    band: str

    @classmethod
    def at(cls, source: _AcquisitionReader, *, url: str, **ignored: Any) -> _BandReader:
        number, band = url.split("/")
        return cls(source, int(number), band)

    def read(self, window: Any) -> np.ndarray:
        (top, bottom), (left, right) = window.toranges()
        wanted = Window(*map(int, (top, left, bottom, right)))
        return self.source.read(self.acquisition, self.band, wanted)
