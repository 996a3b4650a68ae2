"""Reading users' rasters through GDAL."""

import re
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import rasterio
from rasterio.errors import NotGeoreferencedWarning, RasterioError

from ..common.errors import CubeError
from .grid import crs_name
from .warp import Lattice
from .window import Window

PROVENANCE_TAG = "CROPCUBE"
"""The tag in which our own maps say how they were made."""

_TIFF_SUFFIXES = (".tif", ".tiff")
_POINT_LIST_SUFFIXES = (".csv", ".txt", ".tsv")  # GDAL would take regular points for a raster.


def is_raster(path: Path) -> bool:
    """Whether to read a user's file as a raster. A damaged GeoTIFF still is one."""
    if path.suffix.lower() in (*_TIFF_SUFFIXES, *_POINT_LIST_SUFFIXES):
        return path.suffix.lower() in _TIFF_SUFFIXES
    try:
        with open_raster(path):
            return True
    except CubeError:
        return False


def open_raster(path: str | Path) -> rasterio.DatasetReader:
    if not Path(path).exists():
        raise CubeError(f"There is no file {path}.")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", NotGeoreferencedWarning)
            return rasterio.open(Path(path))
    except RasterioError as error:
        raise CubeError(f"Cannot read {path} as a raster ({error}).") from None


def place_of(raster: rasterio.DatasetReader) -> tuple[Lattice, Window]:
    """The raster's lattice, and the window of it that the raster covers."""
    if not raster.crs:
        raise CubeError(f"{raster.name} has no CRS. Set one on the file.")
    return Lattice.of(crs_name(raster.crs.to_wkt()), raster.transform, raster.shape)


def read_window(
    raster: rasterio.DatasetReader, slices: tuple[slice, slice], bands: int | Sequence[int] = 1
) -> np.ndarray:
    """The pixels at (rows, columns), or an error that names the file."""
    try:
        return raster.read(bands, window=tuple((each.start, each.stop) for each in slices))
    except RasterioError:
        raise CubeError(
            f"Cannot read {raster.name}: it is damaged or cut short. Copy or make it again."
        ) from None


def class_names(tags: dict[str, str]) -> dict[int, str]:
    """The names in a band's CLASS_n tags, which our own maps carry."""
    return {
        int(key.removeprefix("CLASS_")): name
        for key, name in tags.items()
        if re.fullmatch(r"CLASS_\d+", key)
    }
