"""Scoring against a label map on its own, coarser grid."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...cube.common.errors import CubeError
from ...cube.common.stored_files import StoredFile, file_at
from ...cube.geo.projection import apply, transformer
from ...cube.geo.rasters import is_raster, open_raster, place_of, read_window
from ...cube.geo.warp import Lattice, Warp
from ...cube.geo.window import Window
from ...cube.legend import NO_LABEL
from ..confusion import Confusion
from .counting import ScoreCounts, TileScorer, window_holds
from .voting import vote

TILE = 512
_WIDEST_CELL = 64


class NativeInput(NamedTuple):
    tile: Window
    maps: np.ndarray
    cells: Window
    labels: np.ndarray


@dataclass
class NativeScorer:
    scorer: TileScorer
    path: StoredFile
    lattice: Lattice
    place: Window
    margin: int
    """Enough pixels around a tile to hold every cell whose centre is in it."""

    @classmethod
    def of(cls, scorer: TileScorer) -> NativeScorer:
        """On the grid of the raster from which the scorer's one label source came."""
        store = scorer.stack.store
        name, *others = scorer.stack.names
        path = file_at(store.manifest.labels[name].source)
        if others or not is_raster(path) or not path.exists():
            raise CubeError(
                f"--native needs one label source and its raster, which for '{name}' was "
                f"{path}. If that has moved, run `cube labels` again with the new path."
            )
        with open_raster(path) as raster:
            native = cls(scorer, path, *place_of(raster), 0)
        corner = Warp(native.lattice, store.lattice, Window(0, 0, 1, 1)).source_window
        x, y = native._corners(Window.square(corner.top, corner.left, 1))
        native.margin = int(1.2 * max(np.ptp(x), np.ptp(y))) + 2
        if native.margin > _WIDEST_CELL:
            raise CubeError(f"The cells of {path} are too large to vote on. Drop --native.")
        return native

    def load(self, tile: Window, maps: np.ndarray) -> NativeInput:
        """Adds the raster's own cells around a tile, in the shared legend."""
        stack = self.scorer.stack
        cells = Warp(self.lattice, stack.store.lattice, tile).source_window.padded(1) & self.place
        labels = np.full(cells.shape, NO_LABEL, np.uint8)
        if cells.pixels:
            with open_raster(self.path) as raster:
                codes = read_window(raster, cells.within(self.place))
            for code, position in stack.store.manifest.labels[stack.names[0]].codes.items():
                labels[codes == code] = position
        return NativeInput(tile, maps, cells, stack.legend.translate(labels, self.scorer.legend))

    def __call__(self, job: NativeInput) -> tuple[ScoreCounts, None]:
        tile, maps, cells, labels = job
        around = tile.padded(self.margin)
        may_be_scored = self.scorer.in_subset(around) & self.scorer.untrained(around)
        maps = np.where(may_be_scored, maps, np.uint8(NO_LABEL))
        counts = ScoreCounts()
        if not cells.pixels or maps.min() == NO_LABEL:
            return counts, None
        classes = len(self.scorer.legend)
        x, y = self._corners(cells)
        voted = np.stack([vote(each, classes, x - around.left, y - around.top) for each in maps])
        # A cell belongs to the tile and the block that hold its centre.
        rows = np.floor((y[1:, 1:] + y[:-1, :-1]) / 2)
        columns = np.floor((x[1:, 1:] + x[:-1, :-1]) / 2)
        is_scored = (labels != NO_LABEL) & (voted.max(0) != NO_LABEL)
        side = self.scorer.block
        for block in tile.tiles(side):
            chosen = is_scored & window_holds(block, rows, columns)
            if chosen.any():
                matrices = [Confusion.of(labels[chosen], each[chosen], classes) for each in voted]
                key = block.top // side, block.left // side
                counts.blocks[key] = np.stack([matrix.counts for matrix in matrices])
        return counts, None

    def _corners(self, cells: Window) -> tuple[np.ndarray, np.ndarray]:
        """In the cube's pixels."""
        target = self.scorer.stack.store.lattice
        corners = np.meshgrid(
            np.arange(cells.left, cells.right + 1), np.arange(cells.top, cells.bottom + 1)
        )
        ground = transformer(self.lattice.crs, target.crs).transform(
            *apply(self.lattice.transform, *corners)
        )
        return apply(~target.transform, *ground)
