"""`cube.raw_scenes`: a catalog's passes as a lazy stackstac array.

stackstac lays out the array, and the build's own reader fills it. So offsets, masks, tokens and
failed reads are treated exactly as a build treats them.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from odc.geo.geobox import GeoBox
from shapely.geometry.base import BaseGeometry

from ..building import plan
from ..common.errors import CubeError
from ..common.options import season
from ..geo.grid import box, grid_for, in_pixels, outside
from ..geo.projection import LON_LAT
from ..geo.region import find_region
from ..geo.warp import Lattice
from ..geo.window import Window
from ..sensors import S2, SENSORS, parse_sensors
from ..sources.catalog.search import Query, find_all, in_orbit
from ..sources.catalog.stac import Catalog
from ..sources.scenes.passes import Passes, warped_passes
from ..sources.scenes.radiometry import settle_offset
from ..sources.scenes.reader import Reader
from ..sources.scenes.scene import Scene
from .extras import notebook_library

if TYPE_CHECKING:
    import xarray as xr


def raw_scenes(
    *,
    region: str | Path | Sequence[float],
    year: int,
    months: str | int | Sequence[int] = "6-9",
    catalog: str | Path = "planetary-computer",
    sensor: str = "s2",
    crs: str | None = None,
    mask_clouds: bool = True,
    orbit: str = "auto",
    collections: str | Mapping[str, str] | None = None,
    assets: str | Mapping[str, str] | None = None,
    offset: int | None = None,
) -> "xr.DataArray":
    """The passes that `build` would composite, shaped (time, band, y, x) on the grid it would use.

    Values are reflectance or decibels, and NaN where unobserved. Only the catalog is read until
    they are computed. `sensor` is s2 or s1; the other options are those of `build`.
    """
    stackstac = notebook_library("stackstac")
    area, orbit, chosen = find_region(region), plan.checked_orbit(orbit), parse_sensors(sensor)
    grid = grid_for(area.outline, crs)
    if len(chosen) != 1 or not (epsg := grid.crs and grid.crs.epsg):
        raise CubeError("Raw scenes come one sensor at a time, in a CRS that has an EPSG code.")
    kind = SENSORS[chosen[0]]
    query = Query.of(area.outline, season(year, months), collections, assets)
    scenes = find_all(Catalog(catalog), query, chosen)
    if kind is not S2:
        direction = plan.choose_orbit(scenes, area.outline) if orbit == "auto" else orbit
        scenes = in_orbit(scenes, direction)
    groups = defaultdict(list)
    for scene in scenes:
        groups[scene.pass_id].append(
            replace(scene, offset=offset) if scene.offset is None else scene
        )
    shared = Reader(), grid, in_pixels(area.outline, LON_LAT, grid), mask_clouds
    passes = [_Pass(group, *shared) for group in groups.values()]
    stack = stackstac.stack(
        [_item(number, each.scenes, kind.bands) for number, each in enumerate(passes)],
        assets=list(kind.bands),
        epsg=epsg,
        resolution=grid.transform.a,
        bounds=tuple(grid.boundingbox),
        snap_bounds=False,
        dtype=np.dtype("float32"),
        fill_value=np.float32("nan"),
        rescale=False,
        band_coords=False,
        xy_coords="center",
        reader=partial(_BandReader.among, passes),
    )
    described = {"units": kind.units, "long_name": "reflectance" if kind is S2 else "backscatter"}
    return stack.rename(kind.variable).assign_attrs(described)


def _item(number: int, scenes: list[Scene], bands: Sequence[str]) -> dict[str, Any]:
    """A pass as the plain STAC item that stackstac needs. Its scenes count once, as in a build."""
    edges = np.array([scene.footprint.bounds for scene in scenes])
    margin = plan.FOOTPRINT_MARGIN_DEGREES
    first, cloud = scenes[0], float(np.mean([scene.cloud for scene in scenes]))
    about = {"cloud_cover": cloud} if first.sensor == S2.name else {"orbit": first.orbit}
    return {
        "id": "+".join(scene.id for scene in scenes),
        "bbox": [*edges[:, :2].min(0) - margin, *edges[:, 2:].max(0) + margin],
        "properties": {"datetime": first.time.isoformat(), **about},
        "assets": {band: {"href": f"{number}/{band}"} for band in bands},
    }


@dataclass
class _Pass:
    scenes: list[Scene]
    reader: Reader
    grid: GeoBox
    outline: BaseGeometry
    mask_clouds: bool

    @cached_property
    def settled(self) -> list[Scene]:
        return [settle_offset(self.reader, s) if s.offset is None else s for s in self.scenes]

    def read(self, band: str, window: Window) -> np.ndarray:
        values = np.full(window.shape, np.nan, np.float32)
        if not (wanted := self.outline.intersection(box(window))).area:
            return values
        lattice = Lattice(str(self.grid.crs), self.grid.transform)
        passes = Passes(
            self.reader, self.settled, lattice, window, wanted, mask_clouds=self.mask_clouds
        )
        for pixels in warped_passes(passes.read(band)).values():
            np.copyto(values, pixels, where=pixels > 0)
        if (beyond := outside(self.outline, window)) is not None:
            values[beyond] = np.nan
        return (values - passes.bias) * S2.scale if band in S2.bands else 10 * np.log10(values)


@dataclass
class _BandReader:
    """stackstac's `Reader` protocol."""

    source: _Pass
    band: str

    @classmethod
    def among(cls, passes: list[_Pass], *, url: str, **ignored: Any) -> "_BandReader":
        number, band = url.split("/")
        return cls(passes[int(number)], band)

    def read(self, window: Any) -> np.ndarray:
        (top, bottom), (left, right) = window.toranges()
        return self.source.read(self.band, Window(*map(int, (top, left, bottom, right))))
