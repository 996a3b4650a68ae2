"""Sharded Zarr v3 arrays, read and written directly.

Going to the bytes ourselves lets a patch cost one range read and one decode, with no event loop in
between; tests hold zarr to the result.

A shard is a mark, its compressed chunks, a table of their checksums, and Zarr's index. Zarr passes
over the mark and the table. The cube's inventory has the hash of each shard's table and index, so a
chunk that passes its check is not only whole, but of the revision that the reader opened.
"""

from collections import defaultdict
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import google_crc32c
import imagecodecs
import numpy as np

from ..common.errors import ReadError
from ..geo.window import Window
from .inventory import Seal, content_hash
from .layout import COMPRESSION_LEVEL, Layout
from .snapshot import Snapshot

# Format 1 has a chunk here, so a reader that still holds such an index cannot decode a new shard.
_MARK = b"cropcube"
_ABSENT = np.iinfo(np.uint64).max
_CHECKSUM_BYTES = 4
_INDEX_ENTRY_BYTES = 16
_INDEXES_KEPT = 2048
_CHUNKS_CHECKED_AT_ONCE = 16


@dataclass(frozen=True, eq=False)
class _ChunkTable:
    ranges: np.ndarray
    """The offset and length of each chunk, row by row."""
    checksums: np.ndarray | None

    def has(self, slot: int) -> bool:
        return self.ranges.item(slot, 0) != _ABSENT


class ShardedArray:
    def __init__(self, cube: Snapshot, layout: Layout) -> None:
        self.cube = cube
        self.layout = layout
        self._side = layout.chunk
        self._across = layout.tile // layout.chunk
        self._chunk_shape = (*layout.band_axis, self._side, self._side)
        self._trailer = _CHECKSUM_BYTES if layout.checksums else 0
        self._index = lru_cache(_INDEXES_KEPT)(self._find_index)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.cube, self.layout)

    def write(self, tile: Window, pixels: np.ndarray, time: int | None = None) -> dict[str, Seal]:
        """Replace one shard, and return its seal by its key. Fill values take no space."""
        ranges = np.full((self._across**2, 2), _ABSENT, "<u8")
        checksums = np.zeros(self._across**2, "<u4")
        pieces = [_MARK]
        offset = len(_MARK)
        chunk = np.empty(self._chunk_shape, self.layout.dtype)
        for part in tile.tiles(self._side):
            if part.pixels < self._side**2:
                chunk.fill(self.layout.fill)
            chunk[..., : part.shape[0], : part.shape[1]] = pixels[..., *part.within(tile)]
            if chunk.flat[0] == self.layout.fill and (chunk == self.layout.fill).all():
                continue
            content = _encode(chunk)
            slot = self._slot(part)
            checksums[slot] = google_crc32c.value(content)
            ranges[slot] = offset, len(content) + self._trailer
            offset += len(content) + self._trailer
            pieces.append(content)
            if self._trailer:
                pieces.append(checksums[slot : slot + 1].tobytes())
        key = self.layout.key(tile, time)
        seals = {}
        if offset > len(_MARK):
            tail = checksums.tobytes() + ranges.tobytes() + _checksum(ranges.tobytes())
            self.cube.storage.put(key, *pieces, tail)
            seals[key] = Seal(offset + len(tail), content_hash(tail))
        else:
            self.cube.storage.delete(key)
        self.cube.forget_inventory(self.layout)
        self._index.cache_clear()
        return seals

    def read(
        self, window: Window, time: int | None = None, out: np.ndarray | None = None
    ) -> np.ndarray:
        """Any window; beyond the array's edge it holds the fill value."""
        if out is None:
            out = np.empty((*self.layout.band_axis, *window.shape), self.layout.dtype)
        if self._is_one_chunk(window) and out.flags.c_contiguous:
            return self._read_one_chunk(window, time, out)
        inside = window & Window.whole(self.layout.shape)
        if inside != window:
            out.fill(self.layout.fill)
        stored = defaultdict(list)
        for cell in inside.cells(self._side):
            key = self.layout.key(cell, time)
            index = self._index(key)
            if index and index.has(self._slot(cell)):
                stored[key, index].append(cell)
            else:
                out[..., *(cell & inside).within(window)] = self.layout.fill
        chunk = np.empty(self._chunk_shape, self.layout.dtype)
        for (key, index), cells in stored.items():
            contents = self._read_chunks(key, index, [self._slot(cell) for cell in cells])
            for cell, content in zip(cells, contents, strict=True):
                self._decode(key, content, chunk)
                part = cell & inside
                out[..., *part.within(window)] = chunk[..., *part.within(cell)]
        return out

    def check(self, key: str, seal: Seal, *, chunks: bool = True) -> None:
        """Raise unless a shard is sound: all of it, or without `chunks` only its index."""
        index = self._read_index(key, seal)
        if not chunks:
            return
        slots = np.flatnonzero(index.ranges[:, 0] != _ABSENT).tolist()
        scratch = np.empty(self._chunk_shape, self.layout.dtype)
        for first in range(0, len(slots), _CHUNKS_CHECKED_AT_ONCE):
            batch = slots[first : first + _CHUNKS_CHECKED_AT_ONCE]
            contents = self._read_ranges(key, index.ranges[batch].tolist())
            for slot, content in zip(batch, contents, strict=True):
                chunk = content[: len(content) - self._trailer]
                if self._trailer and _checksum(chunk) != content[-self._trailer :]:
                    raise self.cube.fault(key, self.layout)
                if index.checksums is None:
                    self._decode(key, chunk, scratch)
                elif google_crc32c.value(chunk) != index.checksums[slot]:
                    raise self.cube.fault(key, self.layout)
        if seal.digest and self._read_ranges(key, [(0, len(_MARK))]) != [_MARK]:
            raise self.cube.fault(key, self.layout)

    def _is_one_chunk(self, window: Window) -> bool:
        top, left, bottom, right = window
        height, width = self.layout.shape
        is_inside = top >= 0 and left >= 0 and bottom <= height and right <= width
        is_aligned = top % self._side == 0 and left % self._side == 0
        return is_inside and is_aligned and bottom - top == right - left == self._side

    def _read_one_chunk(self, cell: Window, time: int | None, out: np.ndarray) -> np.ndarray:
        """A training patch, decoded straight into its place."""
        key = self.layout.key(cell, time)
        index = self._index(key)
        slot = self._slot(cell)
        if index and index.has(slot):
            return self._decode(key, self._read_chunks(key, index, [slot])[0], out)
        out.fill(self.layout.fill)
        return out

    def _slot(self, cell: Window) -> int:
        row = cell.top // self._side % self._across
        column = cell.left // self._side % self._across
        return row * self._across + column

    def _find_index(self, key: str) -> _ChunkTable | None:
        """None for a shard that the cube never had."""
        seal = self.cube.inventory(self.layout).get(key)
        if seal is None:
            return None
        index = self._read_index(key, seal)
        if seal.digest is None:
            self.cube.require_unchanged(self.layout)
        return index

    def _read_index(self, key: str, seal: Seal) -> _ChunkTable:
        index_bytes = self._across**2 * _INDEX_ENTRY_BYTES + _CHECKSUM_BYTES
        table_bytes = self._across**2 * _CHECKSUM_BYTES if seal.digest else 0
        tail = self.cube.files.get_tail(key, table_bytes + index_bytes)
        if tail is None:
            raise self.cube.fault(key, self.layout, "missing")
        ranges = tail[table_bytes:-_CHECKSUM_BYTES]
        if seal.digest:
            is_sound = content_hash(tail) == seal.digest
        else:
            is_sound = len(tail) == index_bytes and _checksum(ranges) == tail[-_CHECKSUM_BYTES:]
        if not is_sound:
            raise self.cube.fault(key, self.layout)
        checksums = np.frombuffer(tail[:table_bytes], "<u4") if seal.digest else None
        return _ChunkTable(np.frombuffer(ranges, "<u8").reshape(-1, 2), checksums)

    def _read_chunks(self, key: str, index: _ChunkTable, slots: list[int]) -> list[bytes]:
        """Still compressed, and checked."""
        item = index.ranges.item
        ranges = [(item(slot, 0), item(slot, 1) - self._trailer) for slot in slots]
        contents = self._read_ranges(key, ranges)
        if index.checksums is not None:
            for slot, content in zip(slots, contents, strict=True):
                if google_crc32c.value(content) != index.checksums.item(slot):
                    raise self.cube.fault(key, self.layout)
        return contents

    def _read_ranges(self, key: str, ranges: list[tuple[int, int]]) -> list[bytes]:
        try:
            return self.cube.files.get_ranges(key, ranges)
        except FileNotFoundError:
            raise self.cube.fault(key, self.layout, "missing") from None
        except ReadError:
            # An object store refuses a range past the end of a shard that was replaced.
            self.cube.require_unchanged(self.layout)
            raise

    def _decode(self, key: str, content: bytes, out: np.ndarray) -> np.ndarray:
        try:
            imagecodecs.blosc_decode(content, numthreads=1, out=out.data.cast("B"))
        except RuntimeError, ValueError:
            raise self.cube.fault(key, self.layout) from None
        return out


def _encode(chunk: np.ndarray) -> bytes:
    encode: Any = imagecodecs.blosc_encode  # Its stubs forget that it takes any buffer.
    return encode(
        chunk.data,
        COMPRESSION_LEVEL,
        compressor="lz4",
        shuffle=imagecodecs.BLOSC.SHUFFLE.BITSHUFFLE,
        typesize=chunk.itemsize,
        numthreads=1,
    )


def _checksum(content: bytes) -> bytes:
    return google_crc32c.value(content).to_bytes(_CHECKSUM_BYTES, "little")
