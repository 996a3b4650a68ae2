"""A predicted map, read on a view's pixels."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
from rasterio.errors import RasterioError
from rasterio.vrt import WarpedVRT

from ..common.errors import CubeError
from ..common.http import redacted
from ..common.stored_files import StoredFile
from ..geo.cog import GDAL_CACHE_BYTES
from ..geo.rasters import class_names, open_raster, unreadable
from ..legend import NO_LABEL, Legend
from ..store.layout import OVERVIEW_FACTORS
from .view import View

_QUALITY_SUFFIX = ".quality.tif"


def is_map_path(name: str | Path) -> bool:
    """Whether this names a GeoTIFF, and not a layer of the cube."""
    return Path(redacted(str(name))).suffix.lower() in (".tif", ".tiff")


def is_quality_path(path: StoredFile) -> bool:
    return path.name.lower().endswith(_QUALITY_SUFFIX)


def quality_beside(path: StoredFile) -> list[StoredFile]:
    """A map's quality layer, if it has one."""
    quality = path.with_suffix(_QUALITY_SUFFIX)
    return [quality] if quality.is_file() else []


def map_titles(paths: Sequence[StoredFile]) -> dict[StoredFile, str]:
    """The files' names, with as many of their folders as it takes to tell them apart."""
    parts = {path: Path(str(path)).absolute().parts for path in paths}
    distinct = len(set(parts.values()))
    depth = 1
    while len({each[-depth:] for each in parts.values()}) < distinct:
        depth += 1
    return {path: Path(*each[-depth:]).as_posix() for path, each in parts.items()}


def map_legend(path: StoredFile) -> Legend:
    """The classes that a map's tags name."""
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
    return min(view.rows.step, view.columns.step) < OVERVIEW_FACTORS[0]


def read_map(path: StoredFile, view: View) -> np.ndarray:
    """Its first band, with NO_LABEL beyond its edges."""
    with open_raster(path) as raster:
        finer = [factor for factor in raster.overviews(1) if factor <= view.rows.step]
    level: dict[str, Any] = {}
    if finer and not is_exact(view):
        level = {"overview_level": len(finer) - 1}
    height, width = view.shape
    crs, transform = view.lattice
    grid = {"crs": crs, "transform": transform, "height": height, "width": width}
    try:
        with (
            rasterio.Env(GDAL_CACHEMAX=GDAL_CACHE_BYTES),
            open_raster(path, **level) as raster,
            WarpedVRT(raster, nodata=NO_LABEL, **grid) as warped,
        ):
            return warped.read(1)
    except RasterioError as error:
        raise unreadable(f"Cannot read {path}: it is damaged ({error}).") from None
