"""A single-band GeoTIFF, whose compressed blocks are fetched and decoded without GDAL."""

import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from threading import Lock
from typing import Any, Self

import imagecodecs
import numpy as np
import rasterio
from affine import Affine
from tifffile import COMPRESSION, PREDICTOR, TiffFile, TiffFileError, TiffPage

from ...common.errors import CubeError, ReadError
from ...common.http import redacted
from ...geo.grid import crs_name
from ...geo.warp import Lattice
from ...geo.window import Window
from ..ranges import PagedFile, is_remote, read_range
from .local_copies import LocalCopies
from .overviews import shrunk, spread_of
from .raster import Block, Content, Raster, no_map_grid

_USER_DEFINED = 32767
_PIXEL_IS_POINT = 2
_GDAL_METADATA = 42112
_GDAL_NODATA = 42113
_LARGEST_REQUEST = 4 * 1024**2
_LARGEST_GAP = 1024  # Cloud-optimised files put a few bytes between blocks.

_opener_lock = Lock()


@dataclass(frozen=True, eq=False)
class GeoTiff(Raster):
    _starts: np.ndarray
    _sizes: np.ndarray
    _decode: Callable[[Content, int], np.ndarray]

    @classmethod
    def open(cls, href: str, file: PagedFile) -> GeoTiff | None:
        """None for a file with a mask or several bands, which GDAL must read.

        Georeferencing comes from the file, because catalogs have been wrong about it.
        """
        try:
            with TiffFile(file, name="scene.tif") as tiff:  # pyright: ignore[reportArgumentType]
                page, *others = (each.aspage() for each in tiff.pages)
                if page.samplesperpixel != 1 or any(other.is_mask for other in others):
                    return None
                crs, transform = _georeferencing(page, href)
                tag = page.tags.valueof(_GDAL_NODATA)
                nodata = float(tag) if tag else None
                raster = cls._of(href, page, crs, transform, nodata)
                halves = [other for other in others if _is_half_of(page, other)]
                # Without a nodata tag, an overview has the fill mixed into its values.
                if nodata is None or not halves:
                    return raster
                return replace(raster, overview=_Overview.of(raster, page, halves[0], transform))
        except (TiffFileError, ValueError, IndexError, struct.error) as error:
            raise ReadError(f"Cannot read {redacted(href)}: it is damaged ({error}).") from None

    @classmethod
    def _of(
        cls, href: str, page: TiffPage, crs: str, transform: Affine, nodata: float | None
    ) -> Self:
        return cls(
            href,
            *Lattice.of(crs, transform, (page.imagelength, page.imagewidth)),
            np.dtype(page.dtype),
            nodata,
            (page.chunks[0], page.chunks[1]),
            np.array(page.dataoffsets),
            np.array(page.databytecounts),
            _decoder(page),
        )

    def blocks(self, window: Window) -> list[Block]:
        """Without those that a sparse file leaves out."""
        return [block for block in super().blocks(window) if self._sizes[block.number]]

    @property
    def is_slow_to_fetch(self) -> bool:
        return is_remote(self.href)

    def runs(self, blocks: list[Block]) -> list[list[Block]]:
        """Blocks that one request can fetch."""
        runs: list[list[Block]] = []
        for block in sorted(blocks, key=self._start):
            adjoins = runs and self._start(block) - self._stop(runs[-1][-1]) <= _LARGEST_GAP
            if adjoins and self._stop(block) - self._start(runs[-1][0]) <= _LARGEST_REQUEST:
                runs[-1].append(block)
            else:
                runs.append([block])
        return runs

    def fetch(self, blocks: list[Block], copies: LocalCopies) -> Iterator[tuple[Block, Content]]:
        # From disk, one block at a time stays in the processor's cache.
        runs = self.runs(blocks) if self.is_slow_to_fetch else [[block] for block in blocks]
        for run in runs:
            start = self._start(run[0])
            stop = self._stop(run[-1])
            content = memoryview(read_range(self.href, start, stop)[0])
            if len(content) < stop - start:
                raise ReadError(f"Cannot read {redacted(self.href)}: the file is cut short.")
            for block in run:
                yield block, content[self._start(block) - start : self._stop(block) - start]

    def decode(self, block: Block, content: Content) -> np.ndarray:
        try:
            pixels = self._decode(content, block.number)
        except (ValueError, RuntimeError) as error:
            raise ReadError(
                f"Cannot read {redacted(self.href)}: it is damaged ({error})."
            ) from None
        return pixels[: block.window.shape[0], : block.window.shape[1]]

    def _start(self, block: Block) -> int:
        return int(self._starts[block.number])

    def _stop(self, block: Block) -> int:
        return self._start(block) + int(self._sizes[block.number])


class _Overview(GeoTiff):
    @classmethod
    def of(cls, raster: GeoTiff, page: TiffPage, half: TiffPage, transform: Affine) -> Self:
        """`page` and `transform` are those of the full resolution."""
        zoom = Affine.scale(page.imagewidth / half.imagewidth, page.imagelength / half.imagelength)
        overview = cls._of(raster.href, half, raster.lattice.crs, transform @ zoom, raster.nodata)
        metadata = "".join(each.tags.valueof(_GDAL_METADATA, "") for each in (page, half))
        return replace(overview, spread=spread_of(metadata))

    def decode(self, block: Block, content: Content) -> np.ndarray:
        """Some files are filled with zeros beside their nodata, and those were mixed in."""
        pixels = super().decode(block, content)
        if self.nodata == 0 or pixels.all():
            return pixels
        # The mixed pixels reach as far into the fill as out of it.
        return np.where(shrunk(pixels != 0, 2 * self.spread + 1), pixels, 0)


def _is_half_of(page: TiffPage, other: TiffPage) -> bool:
    """An odd side may have been rounded either way."""
    sides = zip(page.shape, other.shape, strict=False)
    return other.is_reduced and all(abs(whole - 2 * half) <= 1 for whole, half in sides)


def _decoder(page: TiffPage) -> Callable[[Content, int], np.ndarray]:
    """tifffile's, or a faster one for the layout of Planetary Computer's radar."""
    is_deflated = page.compression in (COMPRESSION.ADOBE_DEFLATE, COMPRESSION.DEFLATE)
    is_shuffled = page.predictor == PREDICTOR.FLOATINGPOINT and page.dtype == np.float32
    if is_deflated and is_shuffled and page.is_tiled:
        height, width = page.chunks
        return lambda content, number: _decode_floats(content, height, width)
    decode: Any = page.decode
    return lambda content, number: decode(content, number)[0][0, :, :, 0]


def _decode_floats(content: Content, height: int, width: int) -> np.ndarray:
    """Predictor 3 stores each row as differences of its four byte planes, the highest first."""
    planes = np.empty((height, 4 * width), np.uint8)
    inflate: Any = imagecodecs.deflate_decode
    if len(inflate(content, out=planes.reshape(-1).data)) != planes.size:
        raise ValueError("a block is too short")
    imagecodecs.delta_decode(planes, axis=1, out=planes)
    pixels = np.empty((height, width, 4), np.uint8)
    for plane in range(4):
        pixels[:, :, 3 - plane] = planes[:, plane * width : (plane + 1) * width]
    return pixels.view("<f4")[:, :, 0]


def _georeferencing(page: TiffPage, href: str) -> tuple[str, Affine]:
    keys = page.geotiff_tags or {}
    if "ModelPixelScale" not in keys and "ModelTransformation" not in keys:
        raise no_map_grid(href)
    projected = keys.get("GTModelTypeGeoKey") == 1
    code = keys.get("ProjectedCSTypeGeoKey" if projected else "GeographicTypeGeoKey")
    plain = "ModelPixelScale" in keys and keys.get("GTRasterTypeGeoKey") != _PIXEL_IS_POINT
    if plain and code and code != _USER_DEFINED:
        width, height, _ = keys["ModelPixelScale"]
        column, row, _, x, y, _ = keys["ModelTiepoint"]
        transform = Affine(width, 0, x - column * width, 0, -height, y + row * height)
        return f"EPSG:{int(code)}", transform

    # GDAL knows the rarer ways to state a grid, but takes several times longer to open a file.
    def opener(path: str, mode: str = "rb") -> PagedFile:
        if path != "scene.tif":
            raise FileNotFoundError(path)
        return PagedFile(href)

    with _opener_lock, rasterio.open("scene.tif", driver="GTiff", opener=opener) as raster:
        if not raster.crs:
            raise CubeError(f"{redacted(href)} has no CRS. Set one on the file.")
        return crs_name(raster.crs.to_wkt()), raster.transform
