"""A predicted map, read on a view's pixels."""

from pathlib import Path
from typing import Any

import numpy as np
import rasterio
from rasterio.errors import RasterioError
from rasterio.vrt import WarpedVRT

from ..common.errors import CubeError
from ..geo.cog import GDAL_CACHE_BYTES
from ..geo.rasters import class_names, open_raster
from ..legend import Legend
from ..store.overviews import FACTORS
from .view import View


def map_legend(path: Path) -> Legend:
    with open_raster(path) as raster:
        names = class_names(raster.tags(1))
    if not names or sorted(names) != list(range(len(names))):
        raise CubeError(
            f"{path} is not a class map from `cube predict`. To look at another map, add it to the "
            "cube with `cube labels`."
        )
    return Legend(tuple(names[code] for code in sorted(names)))


def is_exact(view: View) -> bool:
    """A map's overviews hold majorities, which cannot be compared with labels pixel by pixel."""
    return min(view.rows.step, view.columns.step) < FACTORS[0]


def read_map(path: Path, view: View) -> np.ndarray:
    with open_raster(path) as raster:
        finer = [factor for factor in raster.overviews(1) if factor <= view.rows.step]
    level: dict[str, Any] = {}
    if finer and not is_exact(view):
        level = {"overview_level": len(finer) - 1}
    (height, width), (crs, transform) = view.shape, view.lattice
    try:
        with (
            rasterio.Env(GDAL_CACHEMAX=GDAL_CACHE_BYTES),
            rasterio.open(path, **level) as raster,
            WarpedVRT(raster, crs=crs, transform=transform, height=height, width=width) as warped,
        ):
            return warped.read(1)
    except RasterioError as error:
        raise CubeError(f"Cannot read {path}: it is damaged ({error}).") from None
