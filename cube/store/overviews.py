"""Overviews: every 8th and every 64th pixel of each array, for drawing large areas.

Each is a Zarr group like the cube itself, under `overviews/FACTOR`, and is cut into the same
tiles. So whoever writes a tile writes its overviews too, under the same completion record.
"""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cached_property

import numpy as np
from affine import Affine

from ..common.http import CONNECTIONS
from ..geo.window import Window
from .manifest import Manifest
from .shards import Layout, ShardedArray

FOLDER = "overviews"
FACTORS = (8, 64)
_READ_SIDE = 1024


def prefix(factor: int) -> str:
    return f"{FOLDER}/{factor}/"


def reduced_window(window: Window, factor: int) -> Window:
    """The overview's pixels that were taken from `window`."""
    return Window(*(-(-edge // factor) for edge in window))


def reduced_manifest(manifest: Manifest, factor: int) -> Manifest:
    """An overview's pixel is centred on the one that it repeats."""
    shift = (1 - factor) / 2
    transform = Affine(*manifest.transform) @ Affine(factor, 0, shift, 0, factor, shift)
    shape = reduced_window(Window.whole(manifest.shape), factor).shape
    return manifest.changed(transform=transform[:6], shape=shape, tile=manifest.tile // factor)


def _reduced_layout(layout: Layout, factor: int) -> Layout:
    shape = reduced_window(Window.whole(layout.shape), factor).shape
    name = prefix(factor) + layout.name
    return replace(layout, name=name, shape=shape, tile=layout.tile // factor)


class Pyramid(ShardedArray):
    """An array with its overviews."""

    @cached_property
    def _overviews(self) -> dict[int, ShardedArray]:
        return {f: ShardedArray(self.storage, _reduced_layout(self.layout, f)) for f in FACTORS}

    def write(self, tile: Window, pixels: np.ndarray, time: int | None = None) -> None:
        super().write(tile, pixels, time)
        for factor, overview in self._overviews.items():
            overview.write(reduced_window(tile, factor), pixels[..., ::factor, ::factor], time)

    def sample(self, rows: np.ndarray, columns: np.ndarray, time: int | None = None) -> np.ndarray:
        """The pixels where these rows and columns cross, from the smallest array that has them.

        Only the blocks that hold some are read, a few at a time.
        """
        common = np.gcd.reduce(np.concatenate([rows, columns]))
        factor = max(factor for factor in (1, *FACTORS) if common % factor == 0)
        array = self._overviews.get(factor, self)
        side = _READ_SIDE if factor == 1 else array.layout.tile
        rows, columns = rows // factor, columns // factor
        out = np.empty((*self.layout.band_axis, len(rows), len(columns)), self.layout.dtype)

        def fill(down: np.ndarray, across: np.ndarray) -> None:
            ys, xs = rows[down], columns[across]
            window = Window(*map(int, (ys.min(), xs.min(), ys.max() + 1, xs.max() + 1)))
            pixels = array.read(window, time)
            picked = pixels.take(ys - window.top, -2).take(xs - window.left, -1)
            out[..., down[:, None], across] = picked

        with ThreadPoolExecutor(CONNECTIONS) as pool:
            lanes = _by_block(columns, side)
            for done in [pool.submit(fill, d, a) for d in _by_block(rows, side) for a in lanes]:
                done.result()
        return out


def _by_block(positions: np.ndarray, side: int) -> list[np.ndarray]:
    blocks = positions // side
    return [np.flatnonzero(blocks == block) for block in np.unique(blocks)]
