"""Overviews: every 8th and every 64th pixel of each array, for drawing large areas.

Each is a Zarr group like the cube itself, under `overviews/FACTOR`, and is cut into the same
tiles. So whoever writes a tile writes its overviews too, under the same completion record.
"""

from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from itertools import product

import numpy as np

from ..common.http import CONNECTIONS
from ..geo.window import Window
from .inventory import Inventory
from .layout import OVERVIEW_FACTORS, reduced_window
from .shards import ShardedArray

_READ_SIDE = 1024


class Pyramid(ShardedArray):
    """An array with its overviews."""

    @cached_property
    def _overviews(self) -> dict[int, ShardedArray]:
        return {
            factor: ShardedArray(self.cube, self.layout.overview(factor))
            for factor in OVERVIEW_FACTORS
        }

    def level(self, factor: int) -> ShardedArray:
        """An overview, or for 1 the array itself."""
        return self._overviews.get(factor, self)

    def write(self, tile: Window, pixels: np.ndarray, time: int | None = None) -> Inventory:
        """Replace one tile's shards, and return their seals."""
        seals = super().write(tile, pixels, time)
        for factor, overview in self._overviews.items():
            reduced = pixels[..., ::factor, ::factor]
            seals |= overview.write(reduced_window(tile, factor), reduced, time)
        return seals

    def sample(self, rows: np.ndarray, columns: np.ndarray, time: int | None = None) -> np.ndarray:
        """The pixels where these rows and columns cross, from the smallest array that has them.

        Only the blocks that hold some are read, a few at a time.
        """
        common = np.gcd.reduce(np.concatenate([rows, columns]))
        factor = max(factor for factor in (1, *OVERVIEW_FACTORS) if common % factor == 0)
        array = self.level(factor)
        side = _READ_SIDE if factor == 1 else array.layout.tile
        rows = rows // factor
        columns = columns // factor
        out = np.empty((*self.layout.band_axis, len(rows), len(columns)), self.layout.dtype)

        def fill(down: np.ndarray, across: np.ndarray) -> None:
            ys = rows[down]
            xs = columns[across]
            window = Window(*map(int, (ys.min(), xs.min(), ys.max() + 1, xs.max() + 1)))
            pixels = array.read(window, time)
            picked = pixels.take(ys - window.top, -2).take(xs - window.left, -1)
            out[..., down[:, None], across] = picked

        with ThreadPoolExecutor(CONNECTIONS) as pool:
            blocks = product(_by_block(rows, side), _by_block(columns, side))
            list(pool.map(lambda block: fill(*block), blocks))
        return out


def _by_block(positions: np.ndarray, side: int) -> list[np.ndarray]:
    blocks = positions // side
    return [np.flatnonzero(blocks == block) for block in np.unique(blocks)]
