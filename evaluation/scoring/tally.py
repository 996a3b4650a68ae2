"""What one tile adds to an evaluation. Every count is additive, so tiles cannot change a score."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ...cube.geo.window import Window
from ...cube.labelling.fusion import CONFLICTS, Agreement, hard_labels
from ...cube.labelling.stack import LabelStack
from ...cube.legend import NO_LABEL, OTHER, Legend
from ...cube.sensors import S2
from ...cube.store import schema
from ...cube.store.manifest import CHUNK
from ..boundary import boundary_counts
from ..confusion import Confusion
from ..zones import Zones

MARGIN = 2
"""Pixels around a tile that its boundary counts need."""
CROP_COVER_PERCENTS = (0, 5, 10, 20)
_LEAST_LABELLED = 0.3

Group = tuple[str, str]
"""A kind of stratum, and its name."""


@dataclass
class Tally:
    blocks: dict[tuple[int, int], np.ndarray] = field(default_factory=dict)
    """For each spatial block, one confusion matrix for each map."""
    groups: dict[Group, np.ndarray] = field(default_factory=dict)
    boundary: np.ndarray = field(default_factory=lambda: np.zeros(4, int))
    unmapped: int = 0

    def add(self, other: "Tally") -> None:
        for own, theirs in ((self.blocks, other.blocks), (self.groups, other.groups)):
            for key, counts in theirs.items():
                own[key] = own.get(key, 0) + counts  # pyright: ignore[reportArgumentType, reportCallIssue]
        self.boundary += other.boundary
        self.unmapped += other.unmapped


class TileInput(NamedTuple):
    tile: Window
    maps: np.ndarray
    """The map and any baseline, in the shared legend, over the tile and its margin."""
    zones: Zones | None


@dataclass
class Scorer:
    stack: LabelStack
    legend: Legend
    split: str | None
    subset: int
    block: int
    months: tuple[str, ...]
    strata: bool
    min_crop_cover: float | None
    thumbnail_step: int | None

    def in_subset(self, window: Window) -> np.ndarray | bool:
        return self.split is None or self.stack.store.split(self.split).read(window) == self.subset

    def __call__(self, job: TileInput) -> tuple[Tally, np.ndarray | None]:
        """The tile's counts, and for a report its map and reference at every so many pixels."""
        tile, maps, zones = job
        around, classes = tile.padded(MARGIN), len(self.legend)
        core = tile.within(around)
        reference, regions = self._reference(around)
        labelled = (reference != NO_LABEL) & self.in_subset(around)
        if self.min_crop_cover is not None:
            labelled &= self._crop_cover(around) >= self.min_crop_cover
        valid = labelled & (maps.max(0) != NO_LABEL)
        reference |= (~valid).view(np.uint8) * np.uint8(NO_LABEL)
        tally = Tally(unmapped=int(np.count_nonzero((labelled & ~valid)[core])))
        if valid[core].any():
            tally.boundary = boundary_counts(reference, maps[0], valid, core)
            reference_core, predicted = reference[core], maps[0][core]
            tally.blocks = by_block(reference_core, maps[:, *core], tile, self.block, classes)

            def count(group: Group, chosen: np.ndarray | bool, part: Window = tile) -> None:
                within = part.within(tile)
                kept = np.where(chosen, reference_core[within], np.uint8(NO_LABEL))
                tally.groups[group] = Confusion.of(kept, predicted[within], classes).counts

            if regions is not None:
                count(("sources", "agreement"), regions[core] == Agreement.AGREEMENT)
                count(("sources", "conflict"), np.isin(regions[core], CONFLICTS))
            for name, part, beyond in zones.masks(tile) if zones else ():
                count(("zone", name), True if beyond is None else ~beyond, part)
            if self.strata:
                cover = self._crop_cover(tile)
                for percent in CROP_COVER_PERCENTS:
                    count(("crop cover", f"{percent}% or more"), cover >= percent / 100)
                for seen, chosen in self._optical_months(tile):
                    count(("optical months", str(seen)), chosen)
        if not (step := self.thumbnail_step):
            return tally, None
        sampled = np.s_[-tile.top % step :: step, -tile.left % step :: step]
        return tally, np.stack([maps[0][core][sampled], reference[core][sampled]])

    def _reference(self, window: Window) -> tuple[np.ndarray, np.ndarray | None]:
        sources = self.stack.sources(window)
        labels, regions = hard_labels(sources) if len(sources) > 1 else (sources[0], None)
        return self.stack.legend.translate(labels, self.legend), regions

    def _crop_cover(self, window: Window) -> np.ndarray:
        """Of each pixel's 256 px patch."""
        cover = np.empty(window.shape, np.float32)
        for patch in window.cells(CHUNK):
            held = patch & Window.whole(self.stack.store.manifest.shape)
            labels = self._reference(patch)[0][held.within(patch)]
            cover[(patch & window).within(window)] = crop_cover(labels, self.legend)
        return cover

    def _optical_months(self, tile: Window) -> list[tuple[int, np.ndarray]]:
        store = self.stack.store
        if S2.name not in store.manifest.sensors:
            return []
        counts = store.array(schema.observations(store.manifest, S2))
        seen = np.zeros(tile.shape, np.uint8)
        for month in self.months:
            seen += counts.read(tile, store.manifest.months.index(month)) > 0
        return [(number, seen == number) for number in range(len(self.months) + 1)]


def crop_cover(labels: np.ndarray, legend: Legend) -> float:
    """A patch's share of crops; -1 if under 30% of it is labelled."""
    other = legend.position(OTHER) if OTHER in legend.names else NO_LABEL
    labelled, pixels = labels != NO_LABEL, max(labels.size, 1)
    enough = np.count_nonzero(labelled) >= _LEAST_LABELLED * pixels
    return np.count_nonzero(labelled & (labels != other)) / pixels if enough else -1


def by_block(
    reference: np.ndarray, maps: np.ndarray, tile: Window, side: int, classes: int
) -> dict[tuple[int, int], np.ndarray]:
    blocks = {}
    for part in tile.tiles(side):
        labels = reference[part.within(tile)]
        if labels.min() != NO_LABEL:
            counts = [
                Confusion.of(labels, each[part.within(tile)], classes).counts for each in maps
            ]
            blocks[part.top // side, part.left // side] = np.stack(counts)
    return blocks
