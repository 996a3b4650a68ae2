"""Where cubes that train one run cover the same ground, on the same grid or not."""

from dataclasses import dataclass

import numpy as np

from ..geo.projection import apply, transformer
from ..geo.warp import Warp
from ..geo.window import Window
from ..legend import NO_LABEL
from ..store.manifest import Split
from ..store.schema import TRAIN
from ..store.store import Store


@dataclass(frozen=True)
class OtherSplit:
    """The split of another cube."""

    store: Store
    name: str

    @property
    def split(self) -> Split:
        return self.store.manifest.splits[self.name]

    @property
    def margin(self) -> int:
        """Its buffer in pixels, and one more, since pixels of two grids overlap in part."""
        return self.split.buffer + 1

    def overlaps(self, store: Store) -> bool:
        """Also if the other cube is only within its buffer of `store`."""
        footprint = self.store.grid.pad(self.margin).footprint(store.manifest.crs)
        return bool(footprint.intersects(store.grid.extent))

    def hold_out(self, own: np.ndarray, store: Store, window: Window) -> np.ndarray:
        """The subsets `own` of `store`, holding out what this split does, with its buffer.

        A place joins the later of its two subsets.
        """
        from scipy import ndimage  # Slow to load, and most commands do without.

        around = window.padded(self.margin)
        theirs = self._on_grid(store, around)
        theirs[theirs == NO_LABEL] = TRAIN
        if not theirs.any():
            return own
        inner = window.within(around)
        nearby = ndimage.maximum_filter(theirs, 2 * self.margin + 1)[inner]
        result = np.maximum(own, theirs[inner])
        result[nearby > result] = NO_LABEL
        return result

    def subsets_at(self, store: Store, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """The subset at each of these pixels of `store`; NO_LABEL where there is none."""
        move = transformer(store.manifest.crs, self.store.manifest.crs)
        x, y = move.transform(*apply(store.grid.transform, columns + 0.5, rows + 0.5))
        their_columns, their_rows = np.floor(apply(~self.store.grid.transform, x, y))
        height, width = self.store.manifest.shape
        inside = (their_rows >= 0) & (their_rows < height)
        inside &= (their_columns >= 0) & (their_columns < width)
        result = np.full(rows.shape, NO_LABEL, np.uint8)
        split = self.store.split(self.name)
        for at in np.flatnonzero(inside):
            pixel = Window.square(int(their_rows[at]), int(their_columns[at]), 1)
            result[at] = split.read(pixel).item()
        return result

    def _on_grid(self, store: Store, window: Window) -> np.ndarray:
        warp = Warp(self.store.lattice, store.lattice, window)
        return warp(self.store.split(self.name).read(warp.source_window))
