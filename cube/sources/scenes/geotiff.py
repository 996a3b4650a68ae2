"""A single-band GeoTIFF as a grid of compressed blocks."""

import struct
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import rasterio
from affine import Affine
from tifffile import TiffFile, TiffFileError, TiffPage

from ...common.errors import CubeError, ReadError
from ...common.http import redacted
from ...geo.grid import crs_name
from ...geo.warp import Lattice
from ...geo.window import Window
from ..ranges import PagedFile

_USER_DEFINED = 32767
_PIXEL_IS_POINT = 2
_GDAL_NODATA = 42113


@dataclass(frozen=True)
class Block:
    number: int
    window: Window
    """On the lattice, cut to the raster's edge."""
    start: int
    stop: int


@dataclass(frozen=True, eq=False)
class GeoTiff:
    href: str
    lattice: Lattice
    window: Window
    dtype: np.dtype
    nodata: float | None
    _block_shape: tuple[int, int]
    _starts: np.ndarray
    _sizes: np.ndarray
    _decode: Callable[..., Any]

    @classmethod
    def open(cls, href: str) -> "GeoTiff":
        """Georeferencing comes from the file, because catalogs have been wrong about it."""
        try:
            with TiffFile(PagedFile(href), name="scene.tif") as file:  # pyright: ignore[reportArgumentType]
                page = file.pages.first
                if page.samplesperpixel != 1:
                    raise CubeError(f"{redacted(href)} has several bands. Give each its own file.")
                shape = page.imagelength, page.imagewidth
                nodata = page.tags.valueof(_GDAL_NODATA)
                return cls(
                    href,
                    *Lattice.of(*_georeferencing(page, href), shape),
                    np.dtype(page.dtype),
                    float(nodata) if nodata else None,
                    (page.chunks[0], page.chunks[1]),
                    np.array(page.dataoffsets),
                    np.array(page.databytecounts),
                    page.decode,
                )
        except (TiffFileError, ValueError, IndexError, struct.error) as error:
            raise ReadError(
                f"Cannot read {redacted(href)}: it is damaged or not a GeoTIFF ({error})."
            ) from None

    def blocks(self, window: Window) -> list[Block]:
        """The stored blocks that `window` touches, row by row."""
        height, width = self._block_shape
        top, left = self.window.top, self.window.left
        across = -(-self.window.shape[1] // width)
        found = []
        for cell in (window & self.window).shifted(-top, -left).cells(height, width):
            number = cell.top // height * across + cell.left // width
            start, size = int(self._starts[number]), int(self._sizes[number])
            if size:
                found.append(
                    Block(number, cell.shifted(top, left) & self.window, start, start + size)
                )
        return found

    def decode(self, block: Block, content: bytes | memoryview) -> np.ndarray:
        try:
            pixels = self._decode(content, block.number)[0]
        except (ValueError, RuntimeError) as error:
            raise ReadError(
                f"Cannot read {redacted(self.href)}: it is damaged ({error})."
            ) from None
        return pixels[0, : block.window.shape[0], : block.window.shape[1], 0]


def _georeferencing(page: TiffPage, href: str) -> tuple[str, Affine]:
    keys = page.geotiff_tags or {}
    if "ModelPixelScale" not in keys and "ModelTransformation" not in keys:
        raise CubeError(
            f"{redacted(href)} has no map grid. Raw Sentinel-1 GRD is like that: use a "
            "terrain-corrected collection, such as Planetary Computer's sentinel-1-rtc."
        )
    projected = keys.get("GTModelTypeGeoKey") == 1
    code = keys.get("ProjectedCSTypeGeoKey" if projected else "GeographicTypeGeoKey")
    plain = "ModelPixelScale" in keys and keys.get("GTRasterTypeGeoKey") != _PIXEL_IS_POINT
    if plain and code and code != _USER_DEFINED:
        (width, height, _), (column, row, _, x, y, _) = (
            keys["ModelPixelScale"],
            keys["ModelTiepoint"],
        )
        transform = Affine(width, 0, x - column * width, 0, -height, y + row * height)
        return f"EPSG:{int(code)}", transform

    # GDAL knows the rarer ways to state a grid, but takes several times longer to open a file.
    def opener(path: str, mode: str = "rb") -> PagedFile:
        if path != "scene.tif":
            raise FileNotFoundError(path)
        return PagedFile(href)

    with rasterio.open("scene.tif", driver="GTiff", opener=opener) as raster:
        if not raster.crs:
            raise CubeError(f"{redacted(href)} has no CRS. Set one on the file.")
        return crs_name(raster.crs.to_wkt()), raster.transform
