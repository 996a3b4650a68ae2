"""Reading users' rasters through GDAL."""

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
    if not raster.crs:
        raise CubeError(f"{raster.name} has no CRS. Set one on the file.")
    return Lattice.of(crs_name(raster.crs.to_wkt()), raster.transform, raster.shape)


def read_window(
    raster: rasterio.DatasetReader, slices: tuple[slice, slice], bands: int | Sequence[int] = 1
) -> np.ndarray:
    try:
        return raster.read(bands, window=tuple((each.start, each.stop) for each in slices))
    except RasterioError as error:
        raise CubeError(f"Cannot read {raster.name}: it is damaged ({error}).") from None


def class_names(tags: dict[str, str]) -> dict[int, str]:
    """The names in a band's CLASS_n tags, which our own maps carry."""
    named = {key.removeprefix("CLASS_"): name for key, name in tags.items() if key[:6] == "CLASS_"}
    return {int(code): name for code, name in named.items() if code.isdecimal()}
