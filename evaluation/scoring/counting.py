"""What one tile adds to an evaluation. Every count is additive, so tiles cannot change a score."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple

import numpy as np

from ...cube.geo.window import Window
from ...cube.labelling.fusion import CONFLICTS, Agreement, hard_labels
from ...cube.labelling.stack import LabelStack
from ...cube.legend import NO_LABEL, Legend
from ...cube.periods import Period
from ...cube.sensors import S2
from ...cube.store.manifest import CHUNK
from ..boundary import boundary_counts
from ..confusion import Confusion
from ..row_spans import RunLengthTile, paired
from ..zones import ZoneShapes
from .crop_cover import CROP_COVER_PERCENTS, crop_cover

MARGIN = 2
"""Pixels around a tile that its boundary counts need."""
# Below this, a tile's labels are points or small fields, and a picture must show every one.
_SPARSE_PIXELS = 20_000

type Stratum = tuple[str, str]
"""A kind of stratum, and its name."""


@dataclass
class ScoreCounts:
    blocks: dict[tuple[int, int], np.ndarray] = field(default_factory=dict)
    """For each spatial block, one confusion matrix for each map."""
    strata: dict[Stratum, np.ndarray] = field(default_factory=dict)
    zones: dict[int, np.ndarray] = field(default_factory=dict)
    boundary: np.ndarray = field(default_factory=lambda: np.zeros(4, int))
    left_out: Counter[str] = field(default_factory=Counter)
    """Labelled pixels of the subset that are in no score, by the reason."""

    def add(self, other: ScoreCounts) -> None:
        _add_matrices(self.blocks, other.blocks)
        _add_matrices(self.strata, other.strata)
        _add_matrices(self.zones, other.zones)
        self.boundary += other.boundary
        self.left_out.update(other.left_out)


class ScoredPixels(NamedTuple):
    """Enough of the pixels that were scored to draw them, on the cube's grid."""

    rows: np.ndarray
    columns: np.ndarray
    reference: np.ndarray
    predicted: np.ndarray


class TileInput(NamedTuple):
    tile: Window
    maps: np.ndarray
    """The map and any baseline, in the shared legend, over the tile and its margin."""
    zones: ZoneShapes | None


@dataclass
class TileScorer:
    stack: LabelStack
    legend: Legend
    split: str | None
    subset: int
    block: int
    training_pixels: np.ndarray
    """The rows and the columns of labels that trained a map although no split set them apart."""
    strata_periods: tuple[Period, ...] | None
    """The map's periods, if it is to be scored by strata."""
    min_crop_cover: float | None
    picture_step: int | None

    def __call__(self, job: TileInput) -> tuple[ScoreCounts, ScoredPixels | None]:
        tile, maps, zones = job
        around = tile.padded(MARGIN)
        core = tile.within(around)
        counts = ScoreCounts()
        reference, agreement = self._reference(around)
        valid = (reference != NO_LABEL) & self.in_subset(around)
        for reason, kept in self._screens(around, maps):
            counts.left_out[reason] = int(np.count_nonzero((valid & ~kept)[core]))
            valid &= kept
        if not valid[core].any():
            return counts, None
        reference[~valid] = NO_LABEL
        counts.boundary = boundary_counts(reference, maps[0], valid, core)

        classes = len(self.legend)
        reference = reference[core]
        predicted = maps[0][core]
        counts.blocks = _by_block(reference, maps[:, *core], tile, self.block, classes)
        if zones:
            counts.zones = _by_zone(reference, predicted, tile, zones, classes)
        for stratum, chosen in self._strata(tile, None if agreement is None else agreement[core]):
            within = np.where(chosen, reference, np.uint8(NO_LABEL))
            counts.strata[stratum] = Confusion.of(within, predicted, classes).counts
        return counts, self._pictured(reference, predicted, tile)

    def in_subset(self, window: Window) -> np.ndarray | bool:
        """The pixels of the subset to score; all of them if there is no split."""
        return self.split is None or self.stack.store.split(self.split).read(window) == self.subset

    def untrained(self, window: Window) -> np.ndarray:
        """False at the training pixels."""
        rows, columns = self.training_pixels
        inside = window_holds(window, rows, columns)
        untrained = np.ones(window.shape, bool)
        untrained[rows[inside] - window.top, columns[inside] - window.left] = False
        return untrained

    def _screens(self, window: Window, maps: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
        """Each reason to leave pixels out, and those that it keeps."""
        if self.training_pixels.size:
            yield "training", self.untrained(window)
        if self.min_crop_cover is not None:
            yield "low_crop_cover", self._crop_cover(window) >= self.min_crop_cover
        for reason, classes in zip(("unmapped", "unmapped_by_baseline"), maps, strict=False):
            yield reason, classes != NO_LABEL

    def _strata(
        self, tile: Window, agreement: np.ndarray | None
    ) -> Iterator[tuple[Stratum, np.ndarray]]:
        if agreement is not None:
            yield ("sources", "agreement"), agreement == Agreement.AGREEMENT
            yield ("sources", "conflict"), np.isin(agreement, CONFLICTS)
        if self.strata_periods is None:
            return
        cover = self._crop_cover(tile)
        for percent in CROP_COVER_PERCENTS:
            yield ("crop cover", f"{percent}% or more"), cover >= percent / 100
        store = self.stack.store
        if S2.name in store.manifest.sensors:
            months = np.zeros(tile.shape, np.uint8)
            for _, periods in groupby(self.strata_periods, lambda period: period.month):
                months += store.read_observation_counts(S2, tile, list(periods)).any(axis=0)
            for number in range(months.max() + 1):
                yield ("optical months", str(number)), months == number

    def _reference(self, window: Window) -> tuple[np.ndarray, np.ndarray | None]:
        """The labels and, if they are fused, how their sources agree."""
        sources = self.stack.sources(window)
        labels, agreement = hard_labels(sources) if len(sources) > 1 else (sources[0], None)
        return self.stack.legend.translate(labels, self.legend), agreement

    def _crop_cover(self, window: Window) -> np.ndarray:
        """Of each pixel's 256 px patch."""
        cover = np.empty(window.shape, np.float32)
        for patch in window.cells(CHUNK):
            in_cube = patch & Window.whole(self.stack.store.manifest.shape)
            labels = self._reference(patch)[0][in_cube.within(patch)]
            cover[(patch & window).within(window)] = crop_cover(labels, self.legend)
        return cover

    def _pictured(
        self, reference: np.ndarray, predicted: np.ndarray, tile: Window
    ) -> ScoredPixels | None:
        if not self.picture_step:
            return None
        step = 1 if np.count_nonzero(reference != NO_LABEL) < _SPARSE_PIXELS else self.picture_step
        first_row = -tile.top % step
        first_column = -tile.left % step
        rows, columns = np.nonzero(reference[first_row::step, first_column::step] != NO_LABEL)
        rows = first_row + step * rows
        columns = first_column + step * columns
        return ScoredPixels(
            rows + tile.top, columns + tile.left, reference[rows, columns], predicted[rows, columns]
        )


def window_holds(window: Window, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Which of these pixels lie in the window."""
    in_rows = (rows >= window.top) & (rows < window.bottom)
    return in_rows & (columns >= window.left) & (columns < window.right)


def _add_matrices(own: dict, others: dict) -> None:
    for key, counts in others.items():
        own[key] = own.get(key, 0) + counts


def _by_block(
    reference: np.ndarray, maps: np.ndarray, tile: Window, side: int, classes: int
) -> dict[tuple[int, int], np.ndarray]:
    blocks = {}
    for part in tile.tiles(side):
        within = part.within(tile)
        labels = reference[within]
        if labels.min() != NO_LABEL:
            counts = [Confusion.of(labels, each[within], classes).counts for each in maps]
            blocks[part.top // side, part.left // side] = np.stack(counts)
    return blocks


def _by_zone(
    reference: np.ndarray, predicted: np.ndarray, tile: Window, zones: ZoneShapes, classes: int
) -> dict[int, np.ndarray]:
    encoded = RunLengthTile(paired(reference, predicted))
    matrices = {}
    for spans in zones.spans(tile):
        sums = encoded.sums_within(spans)[["zone", "value", "pixels"]].to_numpy()
        for zone, value, pixels in sums[sums[:, 1] // 256 != NO_LABEL].tolist():
            if zone not in matrices:
                matrices[zone] = np.zeros((classes, classes), int)
            matrices[zone][divmod(value, 256)] = pixels
    return matrices
