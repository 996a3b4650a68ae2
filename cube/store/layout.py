"""How an array is cut into shards and chunks, and how its overviews are."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..geo.window import Window
from .manifest import CHUNK

OVERVIEWS = "overviews"
OVERVIEW_FACTORS = (8, 64)
COMPRESSION_LEVEL = 5
_LITTLE_ENDIAN = {"name": "bytes", "configuration": {"endian": "little"}}
_CHECKSUM = {"name": "crc32c"}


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
    checksums: bool = True
    """Whether its chunks have Zarr's checksum codec."""
    factor: int = 1
    """Above 1 for an overview."""

    @property
    def band_axis(self) -> tuple[int, ...]:
        return (self.bands,) if self.bands else ()

    @property
    def chunk(self) -> int:
        """An overview's tile may not divide into chunks, and is then one chunk."""
        return self.tile if self.tile % CHUNK else CHUNK

    @property
    def folder(self) -> str:
        return group_prefix(self.factor) + self.name

    def overview(self, factor: int) -> Layout:
        shape = reduced_window(Window.whole(self.shape), factor).shape
        return replace(self, shape=shape, tile=self.tile // factor, factor=factor)

    def levels(self) -> list[Layout]:
        """The array itself, and then its overviews."""
        return [self, *map(self.overview, OVERVIEW_FACTORS)]

    def key(self, window: Window, time: int | None) -> str:
        """The shard that holds a window's first pixel."""
        time_step = f"{time}/" if self.times else ""
        band_step = "0/" if self.bands else ""
        row = window.top // self.tile
        column = window.left // self.tile
        return f"{self.folder}/c/{time_step}{band_step}{row}/{column}"

    def metadata(self, dimensions: Sequence[str], attributes: dict[str, Any]) -> dict[str, Any]:
        time_axis = (self.times,) if self.times else ()
        leading = (1, *self.band_axis) if self.times else self.band_axis
        blosc = {
            "cname": "lz4",
            "clevel": COMPRESSION_LEVEL,
            "shuffle": "bitshuffle",
            "blocksize": 0,
            "typesize": np.dtype(self.dtype).itemsize,
        }
        codecs = [_LITTLE_ENDIAN, {"name": "blosc", "configuration": blosc}]
        if self.checksums:
            codecs.append(_CHECKSUM)
        sharding = {
            "chunk_shape": [*leading, self.chunk, self.chunk],
            "codecs": codecs,
            "index_codecs": [_LITTLE_ENDIAN, _CHECKSUM],
            "index_location": "end",
        }
        return array_metadata(
            shape=[*time_axis, *self.band_axis, *self.shape],
            chunk=[*leading, self.tile, self.tile],
            data_type=self.dtype,
            fill_value=self.fill,
            codecs=[{"name": "sharding_indexed", "configuration": sharding}],
            dimension_names=list(dimensions),
            attributes=attributes,
        )


def array_metadata(chunk: Sequence[int], **fields: Any) -> dict[str, Any]:
    """A Zarr array's `zarr.json`; uncompressed, unless `fields` name codecs."""
    return {
        "zarr_format": 3,
        "node_type": "array",
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": list(chunk)}},
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "/"}},
        "codecs": [_LITTLE_ENDIAN],
    } | fields


def group_prefix(factor: int) -> str:
    """Where the Zarr group of the cube itself (1), or of an overview, lies."""
    return f"{OVERVIEWS}/{factor}/" if factor > 1 else ""


def reduced_window(window: Window, factor: int) -> Window:
    """The overview's pixels that were taken from `window`."""
    return Window(*(-(-edge // factor) for edge in window))
