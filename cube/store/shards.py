"""Sharded Zarr v3 arrays, read and written directly.

A shard is its compressed chunks followed by an index. Going to the bytes ourselves lets a patch
cost one range read and one decode, with no event loop in between; tests hold zarr to the result.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import google_crc32c
import imagecodecs
import numpy as np

from ..common.errors import CubeError
from ..common.storage import Storage
from ..geo.window import Window
from .manifest import CHUNK

_ABSENT = np.iinfo(np.uint64).max
_INDEXES_KEPT = 2048
_LITTLE_ENDIAN = {"name": "bytes", "configuration": {"endian": "little"}}
_LEVEL = 5


@dataclass(frozen=True)
class Layout:
    """An array shaped ([time,] [band,] y, x). A shard holds one time step of one tile."""

    name: str
    dtype: str
    fill: int
    shape: tuple[int, int]
    tile: int
    times: int | None = None
    bands: int | None = None

    @property
    def band_axis(self) -> tuple[int, ...]:
        return (self.bands,) if self.bands else ()

    @property
    def chunk(self) -> int:
        """An overview's tile may not divide into chunks, and is then one chunk."""
        return self.tile if self.tile % CHUNK else CHUNK

    def key(self, tile: Window, time: int | None) -> str:
        leading = [time] * bool(self.times) + [0] * bool(self.bands)
        place = [*leading, tile.top // self.tile, tile.left // self.tile]
        return "/".join([self.name, "c", *map(str, place)])

    def metadata(self, dimensions: Sequence[str], attributes: dict[str, Any]) -> dict[str, Any]:
        leading = [1] * bool(self.times) + [*self.band_axis]
        blosc = {"cname": "lz4", "clevel": _LEVEL, "shuffle": "bitshuffle", "blocksize": 0}
        blosc["typesize"] = np.dtype(self.dtype).itemsize
        sharding = {
            "chunk_shape": [*leading, self.chunk, self.chunk],
            "codecs": [_LITTLE_ENDIAN, {"name": "blosc", "configuration": blosc}],
            "index_codecs": [_LITTLE_ENDIAN, {"name": "crc32c"}],
            "index_location": "end",
        }
        return array_metadata(
            shape=[self.times] * bool(self.times) + [*self.band_axis, *self.shape],
            chunk=[*leading, self.tile, self.tile],
            data_type=self.dtype,
            fill_value=self.fill,
            codecs=[{"name": "sharding_indexed", "configuration": sharding}],
            dimension_names=list(dimensions),
            attributes=attributes,
        )


def array_metadata(chunk: Sequence[int], **fields: Any) -> dict[str, Any]:
    return {
        "zarr_format": 3,
        "node_type": "array",
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": list(chunk)}},
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "/"}},
        "codecs": [_LITTLE_ENDIAN],
    } | fields


class ShardedArray:
    def __init__(self, storage: Storage, layout: Layout) -> None:
        self.storage, self.layout = storage, layout
        self._side, self._across = layout.chunk, layout.tile // layout.chunk
        self._chunk_shape = (*layout.band_axis, self._side, self._side)
        self._index = lru_cache(_INDEXES_KEPT)(self._read_index)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.storage, self.layout)

    def write(self, tile: Window, pixels: np.ndarray, time: int | None = None) -> None:
        """Replace one shard. Chunks that hold only the fill value take no space."""
        index = np.full((self._across, self._across, 2), _ABSENT, "<u8")
        parts, offset = [], 0
        chunk = np.empty(self._chunk_shape, self.layout.dtype)
        for part in tile.tiles(self._side):
            if part.pixels < self._side**2:
                chunk.fill(self.layout.fill)
            chunk[..., : part.shape[0], : part.shape[1]] = pixels[..., *part.within(tile)]
            if chunk.flat[0] == self.layout.fill and (chunk == self.layout.fill).all():
                continue
            parts.append(self._encode(chunk))
            index[self._slot(part)] = offset, len(parts[-1])
            offset += len(parts[-1])
        key, table = self.layout.key(tile, time), index.tobytes()
        if parts:
            self.storage.put(key, *parts, table, _checksum(table))
        else:
            self.storage.delete(key)
        self._index.cache_clear()

    def read(
        self, window: Window, time: int | None = None, out: np.ndarray | None = None
    ) -> np.ndarray:
        """Any window; beyond the array's edge it holds the fill value."""
        if out is None:
            out = np.empty((*self.layout.band_axis, *window.shape), self.layout.dtype)
        inside = window & Window.whole(self.layout.shape)
        if inside != window:
            out.fill(self.layout.fill)
        stored = defaultdict(list)
        for cell in inside.cells(self._side):
            index = self._index(key := self.layout.key(cell, time))
            if index is None or index[self._slot(cell)][0] == _ABSENT:
                out[..., *(cell & inside).within(window)] = self.layout.fill
            else:
                stored[key].append((cell, index[self._slot(cell)].tolist()))
        for key, chunks in stored.items():
            contents = self.storage.get_ranges(key, [place for _, place in chunks])
            for (cell, _), content in zip(chunks, contents, strict=True):
                if cell == window and out.flags.c_contiguous:
                    self._decode(key, content, out)
                    continue
                chunk = self._decode(key, content, np.empty(self._chunk_shape, out.dtype))
                part = cell & inside
                out[..., *part.within(window)] = chunk[..., *part.within(cell)]
        return out

    def _slot(self, cell: Window) -> tuple[int, int]:
        return cell.top // self._side % self._across, cell.left // self._side % self._across

    def _read_index(self, key: str) -> np.ndarray | None:
        tail = self.storage.get_tail(key, self._across**2 * 16 + 4)
        if tail is None:
            return None
        if _checksum(tail[:-4]) != tail[-4:] or len(tail) != self._across**2 * 16 + 4:
            raise self._damaged(key)
        return np.frombuffer(tail[:-4], "<u8").reshape(self._across, self._across, 2)

    def _encode(self, chunk: np.ndarray) -> bytes:
        encode: Any = imagecodecs.blosc_encode  # Its stubs forget that it takes any buffer.
        return encode(
            chunk.data, _LEVEL, compressor="lz4", shuffle=2, typesize=chunk.itemsize, numthreads=1
        )

    def _decode(self, key: str, content: bytes, out: np.ndarray) -> np.ndarray:
        try:
            imagecodecs.blosc_decode(content, numthreads=1, out=out.data.cast("B"))
        except (RuntimeError, ValueError):
            raise self._damaged(key) from None
        return out

    def _damaged(self, key: str) -> CubeError:
        return CubeError(
            f"{self.storage.location}/{key} is damaged. Restore it, or make the cube again."
        )


def _checksum(content: bytes) -> bytes:
    return google_crc32c.value(content).to_bytes(4, "little")
