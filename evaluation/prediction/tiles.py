"""The prediction of one tile, whose values do not depend on where tiles were cut."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ...cube.geo.window import Window
from ...cube.legend import NO_LABEL
from ...cube.sensors import NODATA, S1, S2
from ...cube.store.store import Store
from .runtimes import Engine

OVERLAP = 0.25
_BATCH_PIXELS = 256**2


@dataclass
class TilePredictor:
    store: Store
    months: Sequence[str]
    engine: Engine
    stride: int
    halo: int | None
    window: int | None
    probabilities: bool

    def __call__(self, tile: Window) -> np.ndarray:
        """uint8 layers: the class, its probability in percent, then optionally every class's."""
        around = self._around(tile)
        optical, sar = self.store.counts(around, self.months)
        seen = np.zeros(tile.shape, bool)
        for sensor, counts in ((S2, optical), (S1, sar)):
            if sensor.name in self.engine.card.sensors:
                seen |= counts[..., *tile.within(around)].max((0, 1)) != NODATA
        layers = 2 + self.probabilities * len(self.engine.card.classes)
        result = np.full((layers, *tile.shape), NO_LABEL, np.uint8)
        if not seen.any():
            return result
        if self.window:
            scores = self._blended(optical, sar, tile, around, self.window)
        else:
            scores = self.engine(optical[None], sar[None])[0]
        scores = scores[:, *tile.within(around)]
        result[0], result[1] = scores.argmax(0), np.rint(100 * scores.max(0))
        if self.probabilities:
            result[2:] = np.rint(100 * scores)
        np.copyto(result, NO_LABEL, where=~seen)
        return result

    def _around(self, tile: Window) -> Window:
        """The pixels that the tile's prediction needs."""
        if self.window:
            tops, lefts = self._starts(tile, self.window)
            return Window(tops[0], lefts[0], tops[-1] + self.window, lefts[-1] + self.window)
        height, width = self.store.manifest.shape
        top, bottom = self._with_halo(tile.top, tile.bottom, height)
        left, right = self._with_halo(tile.left, tile.right, width)
        return Window(top, left, bottom, right)

    def _with_halo(self, first: int, stop: int, size: int) -> tuple[int, int]:
        """At the image's edge the halo moves inwards, since each new shape needs compiling."""
        stop, size = (math.ceil(edge / self.stride) * self.stride for edge in (stop, size))
        halo = self.halo or 0
        length = min(stop - first + 2 * halo, size)
        start = min(max(first - halo, 0), size - length)
        return start, start + length

    def _starts(self, tile: Window, side: int) -> tuple[list[int], list[int]]:
        """The rows and columns where the windows over a tile start. They are fixed on the grid."""

        def along(first: int, stop: int, size: int) -> list[int]:
            last = max(size - side, 0)
            starts = [*range(0, last, round(side * (1 - OVERLAP))), last]
            return [start for start in starts if first - side < start < stop]

        height, width = self.store.manifest.shape
        return along(tile.top, tile.bottom, height), along(tile.left, tile.right, width)

    def _blended(
        self, optical: np.ndarray, sar: np.ndarray, tile: Window, around: Window, side: int
    ) -> np.ndarray:
        ramp = np.minimum(np.arange(side), np.arange(side)[::-1]) + 0.5
        ramp = np.minimum(ramp / (side * OVERLAP), 1).astype(np.float32)
        weight = np.outer(ramp, ramp)
        tops, lefts = self._starts(tile, side)
        parts = [Window.square(top, left, side).within(around) for top in tops for left in lefts]
        total = np.zeros((len(self.engine.card.classes), *around.shape), np.float32)
        size = min(max(1, _BATCH_PIXELS // side**2), len(parts))
        for first in range(0, len(parts), size):
            batch = parts[first : first + size]
            full = batch + batch[:1] * (size - len(batch))  # One shape needs one compilation.
            scores = self.engine(
                *(np.stack([each[..., *p] for p in full]) for each in (optical, sar))
            )
            for part, score in zip(batch, scores, strict=False):
                total[:, *part] += score * weight
        return total / total.sum(0)
