"""JPEG 2000, GeoTIFFs with a mask, and whatever else GDAL reads, as a grid of blocks."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from zipfile import ZIP_STORED

import numpy as np
import rasterio
from rasterio.enums import MaskFlags
from rasterio.errors import NotGeoreferencedWarning, RasterioError
from rasterio.io import DatasetReader, MemoryFile

from ...common.errors import CubeError, ReadError
from ...common.http import redacted
from ...geo.grid import crs_name
from ...geo.warp import Lattice
from ..archives import opened_archive, split_archive
from ..ranges import is_remote
from .local_copies import LocalCopies, LocalCopy
from .raster import Block, Content, Raster, is_jpeg_2000, no_map_grid

# Formats that cannot refer to other files, as a VRT from the network could.
_SELF_CONTAINED = ["JP2OpenJPEG", "GTiff", "GPKG", "netCDF"]
_HEADER_COMES_FIRST = b"LAYOUT=IFDS_BEFORE_DATA"  # A cloud-optimised GeoTIFF says so.
_LEAST_BLOCK_SIDE = 128
# The Copernicus Browser saves the scene classification only as a picture in these colours.
_CLASS_COLOURS = np.array(
    [
        (0, 0, 0),
        (255, 0, 0),
        (47, 47, 47),
        (100, 50, 0),
        (0, 160, 0),
        (255, 230, 90),
        (0, 0, 255),
        (128, 128, 128),
        (192, 192, 192),
        (255, 255, 255),
        (100, 200, 255),
        (255, 150, 255),
    ],
    np.float32,
)
_NO_CLASS = 99

# `no_map_grid` says it better. A filter around each opening would not hold on threads.
warnings.filterwarnings("ignore", category=NotGeoreferencedWarning, module=__name__)


@dataclass(frozen=True, eq=False)
class GdalRaster(Raster):
    """GDAL fetches and decodes in one step, so a block's content is its pixels."""

    needs_copy: bool
    """Whether reading any block takes a local copy of the whole file."""

    @classmethod
    def open(cls, href: str, head: bytes = b"") -> GdalRaster:
        """`head` is the start of a remote file."""
        if not is_remote(href):
            with _dataset(href, _gdal_path(href)) as dataset:
                return cls._of(href, dataset, _is_deflated(href))
        if is_jpeg_2000(head) or _HEADER_COMES_FIRST in head:
            with MemoryFile(head) as file, _dataset(href, file.name) as dataset:
                return cls._of(href, dataset, needs_copy=True)
        copy = LocalCopy(href)
        with _dataset(href, str(copy.path)) as dataset:
            return cls._of(href, dataset, needs_copy=True)

    @classmethod
    def _of(cls, href: str, dataset: DatasetReader, needs_copy: bool) -> GdalRaster:
        if not dataset.crs:
            raise no_map_grid(href)
        is_picture = dataset.count in (3, 4) and "classification" in href.lower()
        has_alpha = dataset.count == 2 and MaskFlags.alpha in dataset.mask_flag_enums[0]
        if dataset.count != 1 and not is_picture and not has_alpha:
            raise CubeError(f"{redacted(href)} has several bands. Give each its own file.")
        crs = crs_name(dataset.crs.to_wkt())
        lattice, window = Lattice.of(crs, dataset.transform, dataset.shape)
        height, width = (side * -(-_LEAST_BLOCK_SIDE // side) for side in dataset.block_shapes[0])
        dtype = np.dtype(np.uint8 if is_picture else dataset.dtypes[0])
        return cls(href, lattice, window, dtype, dataset.nodata, (height, width), needs_copy)

    @property
    def is_slow_to_fetch(self) -> bool:
        return True

    def runs(self, blocks: list[Block]) -> list[list[Block]]:
        """Enough pixels that opening the file costs little beside them."""
        count = max(1, 1024**2 // (self.block_shape[0] * self.block_shape[1]))
        return [blocks[start : start + count] for start in range(0, len(blocks), count)]

    def fetch(self, blocks: list[Block], copies: LocalCopies) -> Iterator[tuple[Block, Content]]:
        if not blocks:
            return
        copy = copies.get(self.href) if self.needs_copy else None
        with _dataset(self.href, str(copy.path) if copy else _gdal_path(self.href)) as dataset:
            fetched = [(block, self._read(dataset, block).data.cast("B")) for block in blocks]
        yield from fetched

    def _read(self, dataset: DatasetReader, block: Block) -> np.ndarray:
        rows, columns = block.window.within(self.window)
        window = ((rows.start, rows.stop), (columns.start, columns.stop))
        if dataset.count > 2:
            return _classes_of_picture(dataset.read((1, 2, 3), window=window))
        pixels = dataset.read(1, window=window)
        if MaskFlags.per_dataset in dataset.mask_flag_enums[0]:
            hidden = dataset.read_masks(1, window=window) == 0
            pixels[hidden] = dataset.nodata or 0
        return pixels

    def decode(self, block: Block, content: Content) -> np.ndarray:
        return np.frombuffer(content, self.dtype).reshape(block.window.shape)


def _classes_of_picture(colours: np.ndarray) -> np.ndarray:
    white = 1 if colours.dtype.kind == "f" else np.iinfo(colours.dtype).max
    colours = np.moveaxis(colours, 0, -1) * np.float32(255 / white)
    classes = np.full(colours.shape[:2], _NO_CLASS, np.uint8)
    for number, colour in enumerate(_CLASS_COLOURS):
        classes[np.abs(colours - colour).max(-1) < 8] = number
    return classes


def _gdal_path(href: str) -> str:
    inside = split_archive(href)
    return f"/vsizip/{{{inside[0]}}}/{inside[1]}" if inside else href


def _is_deflated(href: str) -> bool:
    inside = split_archive(href)
    if not inside:
        return False
    with opened_archive(inside[0]) as archive:
        return archive.getinfo(inside[1]).compress_type != ZIP_STORED


@contextmanager
def _dataset(href: str, path: str) -> Iterator[DatasetReader]:
    drivers = _SELF_CONTAINED if is_remote(href) else None
    try:
        # The reader's own threads already use every core.
        with (
            rasterio.Env(GDAL_NUM_THREADS=1),
            DatasetReader(path, driver=drivers, sharing=False) as dataset,
        ):
            yield dataset
    except RasterioError as error:
        cause = str(error.__cause__ or error).replace(path, redacted(href)).strip()
        raise ReadError(
            f"Cannot read {redacted(href)}: it is damaged, or no raster that GDAL reads ({cause})."
        ) from None
