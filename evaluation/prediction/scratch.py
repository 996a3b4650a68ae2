"""Predicted tiles, kept in the map's draft so that a killed job resumes."""

from dataclasses import dataclass, field
from typing import Any

import imagecodecs
import numpy as np

from ...cube.common.errors import CubeError
from ...cube.common.outputs import Draft
from ...cube.common.storage import Storage
from ...cube.geo.window import Window
from ...cube.legend import NO_LABEL

_TILE_SIDE = "tile-side"


@dataclass(frozen=True)
class Scratch:
    """One object for each tile: its uint8 layers, compressed with a checksum."""

    storage: Storage
    shape: tuple[int, int]
    side: int
    layers: int
    tiles: frozenset[Window] = field(default=frozenset(), repr=False)
    """Those that the map needs."""

    @classmethod
    def of(cls, draft: Draft, shape: tuple[int, int], side: int, layers: int) -> Scratch:
        """A resumed job keeps the side of its first tiles."""
        saved = draft.scratch.get(_TILE_SIDE) or b""
        return cls(draft.scratch, shape, int(saved) if saved.isdigit() else side, layers)

    def begin(self) -> None:
        self.storage.put(_TILE_SIDE, str(self.side).encode())

    def is_visible(self) -> bool:
        """False on a worker that does not share the client's disk."""
        return self.storage.exists(_TILE_SIDE)

    def pending(self) -> list[Window]:
        done = set(self.storage.names())
        return [tile for tile in sorted(self.tiles) if _key(tile) not in done]

    def compressed(self, layers: np.ndarray) -> bytes:
        encode: Any = imagecodecs.lz4f_encode  # Its stubs forget that it takes any buffer.
        return encode(layers, contentchecksum=True)

    def write(self, tile: Window, content: bytes) -> None:
        self.storage.put(_key(tile), content)

    def read(self, window: Window) -> np.ndarray:
        """Shaped (layer, y, x). Tiles that the map does not need hold NO_LABEL."""
        pixels = np.full((self.layers, *window.shape), NO_LABEL, np.uint8)
        for cell in window.cells(self.side):
            tile = cell & Window.whole(self.shape)
            if tile in self.tiles:
                part = tile & window
                pixels[:, *part.within(window)] = self._layers_of(tile)[:, *part.within(tile)]
        return pixels

    def _layers_of(self, tile: Window) -> np.ndarray:
        content = self.storage.get(_key(tile)) or b""
        try:
            layers = np.frombuffer(imagecodecs.lz4f_decode(content), np.uint8)
            return layers.reshape(self.layers, *tile.shape)
        except RuntimeError, ValueError:
            self.storage.delete(_key(tile))
            raise CubeError(
                "A tile that was predicted earlier is damaged or missing, and has been dropped. "
                "Run the same command again."
            ) from None


def _key(tile: Window) -> str:
    return f"{tile.top}_{tile.left}"
