"""Where cubes that train one run cover the same ground, on the same grid or not."""

from dataclasses import dataclass

import numpy as np
from odc.geo.overlap import compute_reproject_roi
from rasterio.warp import reproject

from ..geo.grid import apply, outside
from ..geo.projection import transformer
from ..geo.window import Window
from ..legend import NO_LABEL
from ..store.schema import TEST
from ..store.store import Store

BUFFER = TEST + 1
"""Inside a cube, but in none of its subsets."""


@dataclass(frozen=True)
class OtherSplit:
    """The split of another cube."""

    store: Store
    name: str

    def overlaps(self, store: Store) -> bool:
        footprint = self.store.grid.footprint(store.grid.crs)
        return bool(footprint.intersects(store.grid.extent))

    def subsets(self, store: Store, window: Window) -> np.ndarray:
        """On the grid of `store`: a subset, BUFFER, or NO_LABEL beyond the other cube."""
        theirs = self.store.grid
        if (theirs.crs, theirs.transform) == (store.grid.crs, store.grid.transform):
            return self._read(window)
        ours = store.grid.translate_pix(window.left, window.top).crop(window.shape)
        rows, columns = compute_reproject_roi(theirs, ours, padding=2).roi_src
        source = Window(rows.start, columns.start, rows.stop, columns.stop)
        result = np.full(window.shape, NO_LABEL, np.uint8)
        if source.pixels:
            reproject(
                self._read(source),
                result,
                src_transform=theirs[source.slices].transform,
                src_crs=self.store.manifest.crs,
                dst_transform=ours.transform,
                dst_crs=store.manifest.crs,
                init_dest_nodata=False,
            )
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

    def _read(self, window: Window) -> np.ndarray:
        subsets = self.store.split(self.name).read(window)
        in_buffer = subsets == NO_LABEL
        beyond = outside(self.store.outline, window)
        if beyond is not None:
            in_buffer &= ~beyond
        subsets[in_buffer] = BUFFER
        return subsets


def deferring_to(own: np.ndarray, other: np.ndarray) -> np.ndarray:
    """A cube's subsets, such that what another cube holds out is held out here too.

    A place joins the later of its two subsets. The other cube's buffer stays a buffer.
    """
    result = np.where(other <= TEST, np.maximum(own, other), own)
    result[(other == BUFFER) & (own < TEST)] = NO_LABEL
    return result
