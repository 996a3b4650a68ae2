"""The compressed blocks of a Cloud-Optimized GeoTIFF and of its overviews."""

import struct
from typing import Any, NamedTuple

import imagecodecs
import numpy as np

from .window import Window

BLOCK = 512
LEVELS_IN_A_TILE = 3
TILE = BLOCK << (LEVELS_IN_A_TILE - 1)
"""A tile gives whole blocks of this many levels, so that tiles are compressed independently."""
FRAME = 4
"""A block is stored between its length and its last bytes, each this long, as GDAL stores it."""

_DEFLATE_LEVEL = 1


class BlockPlace(NamedTuple):
    level: int
    row: int
    column: int


class PixelKind(NamedTuple):
    nodata: float
    categorical: bool
    """Overviews take the commonest value, rather than the mean."""


class EncodedTile(NamedTuple):
    blocks: dict[BlockPlace, bytes]
    """Framed. Those with no data are left out."""
    reduced: np.ndarray
    """The tile at the first level that it has no whole blocks of, if that is wanted."""


def level_count(shape: tuple[int, int]) -> int:
    """The image, and its overviews down to one block."""
    return 1 + ((max(shape) - 1) // BLOCK).bit_length()


def reduced_shape(shape: tuple[int, int], levels: int) -> tuple[int, int]:
    height, width = shape
    return -(-height >> levels), -(-width >> levels)


def encode_tile(pixels: np.ndarray, tile: Window, kind: PixelKind, levels: int) -> EncodedTile:
    """`pixels` are shaped (band, y, x). `levels` is how many are still wanted."""
    blocks = {}
    for level in range(min(levels, LEVELS_IN_A_TILE)):
        window = Window.whole(pixels.shape).shifted(tile.top >> level, tile.left >> level)
        for part in window.tiles(BLOCK):
            block = pixels[:, *part.within(window)]
            if _is_valid(block, kind.nodata).any():
                place = BlockPlace(level, part.top // BLOCK, part.left // BLOCK)
                blocks[place] = _compressed(block, kind.nodata)
        if level + 1 < levels:
            pixels = halved(pixels, kind)
    return EncodedTile(blocks, pixels)


def halved(pixels: np.ndarray, kind: PixelKind) -> np.ndarray:
    """One pixel for every two by two, from those of them that have data."""
    _, height, width = pixels.shape
    if height % 2 or width % 2:
        margins = (0, 0), (0, height % 2), (0, width % 2)
        pixels = np.pad(pixels, margins, constant_values=kind.nodata)
    corners = [pixels[:, row::2, column::2].copy() for row in (0, 1) for column in (0, 1)]
    valid = [_is_valid(corner, kind.nodata) for corner in corners]
    if kind.categorical:
        return _commonest(corners, valid)
    count = np.sum(valid, axis=0, dtype=np.uint8)
    total = np.zeros(count.shape, np.float32)
    for corner, has_data in zip(corners, valid, strict=True):
        total += corner if has_data.all() else np.where(has_data, corner, 0)
    total /= np.maximum(count, 1)
    mean = total if pixels.dtype.kind == "f" else np.rint(total, out=total)
    mean[count == 0] = kind.nodata
    return mean.astype(pixels.dtype)


def _commonest(corners: list[np.ndarray], valid: list[np.ndarray]) -> np.ndarray:
    """Of equally common values, the first."""
    best = corners[0].copy()
    most = np.zeros(best.shape, np.uint8)
    for number, corner in enumerate(corners):
        votes = np.ones(best.shape, np.uint8)
        for later in corners[number + 1 :]:
            votes += (later == corner).view(np.uint8)
        votes *= valid[number].view(np.uint8)
        np.copyto(best, corner, where=votes > most)
        np.maximum(most, votes, out=most)
    return best


def _is_valid(pixels: np.ndarray, nodata: float) -> np.ndarray:
    return ~np.isnan(pixels) if np.isnan(nodata) else pixels != pixels.dtype.type(nodata)


def _compressed(pixels: np.ndarray, nodata: float) -> bytes:
    bands, height, width = pixels.shape
    block: Any = np.full((BLOCK, BLOCK, bands), nodata, pixels.dtype)
    block[:height, :width] = np.moveaxis(pixels, 0, -1)
    if block.dtype.kind == "f":
        block = imagecodecs.floatpred_encode(block, axis=1)
    content = bytes(imagecodecs.deflate_encode(block, _DEFLATE_LEVEL))
    return b"".join([struct.pack("<I", len(content)), content, content[-FRAME:]])
