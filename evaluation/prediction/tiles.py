"""The prediction of one tile, whose values do not depend on where tiles were cut."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import batched

import numpy as np

from ...cube.common.errors import CubeError
from ...cube.geo.grid import outside
from ...cube.geo.window import Window
from ...cube.legend import NO_LABEL
from ...cube.periods import Period
from ...cube.sensors import NODATA, SENSORS
from ...cube.store.manifest import CHUNK
from ...cube.store.store import Store
from ..class_map import Quality
from .engine import Counts, Engine, Verdict

CLASS, CONFIDENCE, QUALITY, FIRST_PROBABILITY = range(4)
"""The layers of a predicted tile."""
OVERLAP = 0.25
LARGEST_TILE = 2048

_BATCH_PIXELS = 256**2
_SMALL_HALO = 16
# A network with a small halo works on pieces that stay in the processor's cache.
_PIECE = 256
_COUNTS_BYTES_IN_A_TILE = 320e6
# Periods times pixels, for a network that takes a tile whole. MAOSTFNet needs 3 GB for these.
_IMAGE_PIXELS_IN_A_TILE = 4 * 1024**2


@dataclass
class TilePredictor:
    store: Store
    periods: Sequence[Period]
    engine: Engine
    layer_count: int = FIRST_PROBABILITY
    map_gaps: bool = False
    """Map the pixels that the run would leave unmapped for their gaps."""

    def layers(self, tile: Window) -> np.ndarray:
        """uint8, shaped (layer, y, x)."""
        network = self.engine.run.network
        around = self._needed(tile)
        counts = self.store.read_bands(around, self.periods, self.engine.run.card.bands)
        observed = observed_pixels(
            self.engine, [each[..., *tile.within(around)] for each in counts]
        )
        beyond = outside(self.store.outline, tile)
        if beyond is not None:
            observed &= ~beyond
        layers = np.full((self.layer_count, *tile.shape), NO_LABEL, np.uint8)
        for piece in tile.tiles(_PIECE) if works_in_pieces(self.engine) else [tile]:
            if not observed[piece.within(tile)].any():
                continue
            needed = self._needed(piece, _PIECE if works_in_pieces(self.engine) else 0, around)
            own = [each[..., *needed.within(around)] for each in counts]
            if network.window:
                verdict = self._blended(own, piece, needed, network.window)
            else:
                verdict = self.engine([each[None] for each in own])
            inner = Verdict(*(each[0, ..., *piece.within(needed)] for each in verdict))
            _paint(inner, layers[:, *piece.within(tile)], self.map_gaps)
        if not observed.all():
            np.copyto(layers, NO_LABEL, where=~observed)
            np.copyto(layers[QUALITY], np.uint8(Quality.FEW_OBSERVATIONS), where=~observed)
        if beyond is not None:
            np.copyto(layers[QUALITY], np.uint8(Quality.OUTSIDE), where=beyond)
        return layers

    def _needed(self, part: Window, least_side: int = 0, held: Window | None = None) -> Window:
        """The pixels that a part's prediction depends on."""
        network = self.engine.run.network
        if network.window:
            tops, lefts = self._window_starts(part, network.window)
            return Window(tops[0], lefts[0], tops[-1] + network.window, lefts[-1] + network.window)
        held = held or Window.whole(self.store.manifest.shape)
        top, bottom = self._with_halo(part.top, part.bottom, least_side, held.top, held.bottom)
        left, right = self._with_halo(part.left, part.right, least_side, held.left, held.right)
        return Window(top, left, bottom, right)

    def _with_halo(self, first: int, stop: int, least: int, low: int, high: int) -> tuple[int, int]:
        """At the edge, `low` or `high`, the halo moves inwards: each new shape needs compiling."""
        network = self.engine.run.network
        stop = math.ceil(stop / network.stride) * network.stride
        high = math.ceil(high / network.stride) * network.stride
        halo = network.halo or 0
        length = min(max(stop - first, least) + 2 * halo, high - low)
        start = min(max(first - halo, low), high - length)
        return start, start + length

    def _window_starts(self, tile: Window, side: int) -> tuple[list[int], list[int]]:
        """The rows and columns where the windows over a tile start. They are fixed on the grid."""

        def along(first: int, stop: int, size: int) -> list[int]:
            last = max(size - side, 0)
            starts = [*range(0, last, round(side * (1 - OVERLAP))), last]
            return [start for start in starts if first - side < start < stop]

        height, width = self.store.manifest.shape
        return along(tile.top, tile.bottom, height), along(tile.left, tile.right, width)

    def _blended(self, counts: Counts, tile: Window, around: Window, side: int) -> Verdict:
        """Overlapping windows, each of which counts for less towards its edge."""
        ramp = np.minimum(np.arange(side), np.arange(side)[::-1]) + 0.5
        ramp = np.minimum(ramp / (side * OVERLAP), 1).astype(np.float32)
        weight = np.outer(ramp, ramp)
        tops, lefts = self._window_starts(tile, side)
        places = [Window.square(top, left, side).within(around) for top in tops for left in lefts]
        total = np.zeros((len(self.engine.run.card.classes), *around.shape), np.float32)
        flags = np.zeros((3, *around.shape), bool)
        size = min(max(1, _BATCH_PIXELS // side**2), len(places))
        for batch in batched(places, size, strict=False):
            filled = batch + batch[:1] * (size - len(batch))  # One shape needs one compilation.
            stacks = [np.stack([each[..., *place] for place in filled]) for each in counts]
            probabilities, *own_flags = self.engine(stacks)
            for number, place in enumerate(batch):
                total[:, *place] += probabilities[number] * weight
                flags[:, *place] |= [each[number] for each in own_flags]
        total /= total.sum(0)
        return Verdict(total[None], *flags[:, None])


def works_in_pieces(engine: Engine) -> bool:
    network = engine.run.network
    small = not network.window and (network.halo or 0) <= _SMALL_HALO
    return small and _PIECE % network.stride == 0 and not engine.on_accelerator


def observed_pixels(engine: Engine, counts: Counts) -> np.ndarray:
    """Those that one of the run's sensors saw in some period."""
    observed = np.zeros(counts[0].shape[-2:], bool)
    for sensor, own in zip(SENSORS, counts, strict=True):
        for image in own if sensor in engine.run.card.sensors else ():
            if not observed.all():
                observed |= image.max(0) != NODATA
    return observed


def tile_side(store: Store, engine: Engine, threads: int) -> int:
    """As large as memory allows, since each tile pays for its halo; but one for every thread."""
    periods = len(engine.times)
    if works_in_pieces(engine):
        bands = sum(map(len, engine.run.card.bands.values()))
        pixels = _COUNTS_BYTES_IN_A_TILE / (2 * bands * periods)
    else:
        pixels = _IMAGE_PIXELS_IN_A_TILE / max(periods, 3)
    side = min(LARGEST_TILE, int(math.sqrt(pixels)) // CHUNK * CHUNK)
    while side > CHUNK and store.outline.area / side**2 < threads:
        side -= CHUNK
    return max(side, CHUNK)


def _paint(verdict: Verdict, layers: np.ndarray, map_gaps: bool) -> None:
    """Write a verdict on one image into uint8 layers."""
    probabilities = verdict.probabilities
    highest = probabilities.max(0)
    if not np.isfinite(highest).all():
        raise CubeError("The network gives values that are not numbers. Train the run again.")
    # Several times quicker than `argmax` across the first axis. The first of equals wins.
    for number in reversed(range(len(probabilities))):
        np.copyto(layers[CLASS], np.uint8(number), where=probabilities[number] == highest)
    layers[CONFIDENCE] = np.rint(100 * highest)
    if len(layers) > FIRST_PROBABILITY:
        layers[FIRST_PROBABILITY:] = np.rint(100 * probabilities)
    layers[QUALITY] = Quality.GOOD
    doubtful = verdict.unfamiliar | verdict.few_observations | verdict.unmapped
    if doubtful.any():
        if not map_gaps:
            np.copyto(layers, NO_LABEL, where=verdict.unmapped)
        layers[CONFIDENCE][doubtful] = NO_LABEL
        layers[QUALITY][verdict.unfamiliar] = Quality.UNLIKE_TRAINING
        layers[QUALITY][verdict.few_observations | verdict.unmapped] = Quality.FEW_OBSERVATIONS
