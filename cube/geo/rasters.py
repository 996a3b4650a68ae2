"""Reading users' rasters through GDAL."""

import re
import threading
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import rasterio
from rasterio.errors import NotGeoreferencedWarning, RasterioError

from ..common.errors import CubeError
from ..common.outputs import PARTIAL
from ..common.stored_files import RemoteFile, StoredFile, VersionReader, file_at
from .grid import crs_name
from .warp import Lattice
from .window import Window

PROVENANCE_TAG = "CROPCUBE"
"""The tag in which our own maps say how they were made."""

_TIFF_SUFFIXES = (".tif", ".tiff")
_POINT_LIST_SUFFIXES = (".csv", ".txt", ".tsv")  # GDAL would take regular points for a raster.
_remote_read = threading.local()
"""Its `failure` is the error that a read from an object store could not raise through GDAL."""


def is_raster(path: StoredFile) -> bool:
    """Whether to read a user's file as a raster. A damaged GeoTIFF still is one."""
    if path.suffix.lower() in (*_TIFF_SUFFIXES, *_POINT_LIST_SUFFIXES):
        return path.suffix.lower() in _TIFF_SUFFIXES
    try:
        with open_raster(path):
            return True
    except CubeError:
        return False


def open_raster(path: str | StoredFile, **options: Any) -> rasterio.DatasetReader:
    """At a path or an object store's URL. `options` are those of `rasterio.open`."""
    file = file_at(path)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", NotGeoreferencedWarning)
            if isinstance(file, RemoteFile):
                return _open_remote(file, options)
            if not file.exists():
                raise FileNotFoundError
            return rasterio.open(file, **options)
    except FileNotFoundError:
        raise CubeError(f"There is no file {path}. {_why_missing(file)}") from None
    except RasterioError as error:
        raise unreadable(f"Cannot read {path} as a raster ({error}).") from None


def _why_missing(file: StoredFile) -> str:
    if isinstance(file, RemoteFile):
        return "Check its name and the bucket's. A map appears only once it is finished."
    if file.with_name(file.name + PARTIAL).exists():
        return "It is unfinished. Wait for the command that makes it, or run that again."
    return "Check its name."


def name_of(raster: rasterio.DatasetReader) -> str:
    """Its path or URL, as the user gave it."""
    return re.sub(r"^/vsiriopener_\w+/", "", raster.name)


def unreadable(message: str) -> CubeError:
    """The error for a read that GDAL has just failed: the object store's own, if it has one."""
    return vars(_remote_read).pop("failure", None) or CubeError(message)


def _open_remote(file: RemoteFile, options: dict[str, Any]) -> rasterio.DatasetReader:
    """Through obstore, so that maps take the same credentials as cubes and GDAL sees none."""
    version = file.version()

    def opener(name: str, mode: str = "rb") -> VersionReader:
        if name != file.url:
            raise FileNotFoundError(name)
        return VersionReader(version, lambda error: setattr(_remote_read, "failure", error))

    return rasterio.open(file.url, driver="GTiff", opener=opener, **options)


def place_of(raster: rasterio.DatasetReader) -> tuple[Lattice, Window]:
    """The raster's lattice, and the window of it that the raster covers."""
    if not raster.crs:
        raise CubeError(f"{name_of(raster)} has no CRS. Set one on the file.")
    return Lattice.of(crs_name(raster.crs.to_wkt()), raster.transform, raster.shape)


def read_window(
    raster: rasterio.DatasetReader, slices: tuple[slice, slice], bands: int | Sequence[int] = 1
) -> np.ndarray:
    """The pixels at (rows, columns), or an error that names the file."""
    try:
        return raster.read(bands, window=tuple((each.start, each.stop) for each in slices))
    except RasterioError:
        raise unreadable(
            f"Cannot read {name_of(raster)}: it is damaged or cut short. Copy or make it again."
        ) from None


def class_names(tags: dict[str, str]) -> dict[int, str]:
    """The names in a band's CLASS_n tags, which our own maps carry."""
    return {
        int(key.removeprefix("CLASS_")): name
        for key, name in tags.items()
        if re.fullmatch(r"CLASS_\d+", key)
    }
