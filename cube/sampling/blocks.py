"""Dealing spatial blocks to the training, validation and test subsets."""

import hashlib
from dataclasses import dataclass

import numpy as np

from ..legend import NO_LABEL
from ..store.schema import TEST, TRAIN, VALIDATION

SHARES = np.array([0.6, 0.2, 0.2])
_DRAWS = 200
_MOST_DRAWN_ZONES = 20_000_000


@dataclass(frozen=True)
class Blocks:
    """Each block has three zones a side: its middle, and a margin as wide as the buffer."""

    side: int
    buffer: int

    def zones(self, pixels: np.ndarray) -> np.ndarray:
        block, offset = np.divmod(pixels, self.side)
        return 3 * block + (offset >= self.buffer) + (offset >= self.side - self.buffer)

    def subsets(
        self, dealt: np.ndarray, zone_rows: np.ndarray, zone_columns: np.ndarray
    ) -> np.ndarray:
        """The subset of each zone. A margin that touches a later subset belongs to none."""
        rows, columns = zone_rows // 3, zone_columns // 3
        next_rows = (rows + zone_rows % 3 - 1).clip(0, dealt.shape[0] - 1)
        next_columns = (columns + zone_columns % 3 - 1).clip(0, dealt.shape[1] - 1)
        own = dealt[rows, columns]
        beside = np.maximum(dealt[next_rows, columns], dealt[rows, next_columns])
        touching = np.maximum(beside, dealt[next_rows, next_columns])
        return np.where(touching > own, np.uint8(NO_LABEL), own)


@dataclass(frozen=True)
class Tally:
    """Labelled pixels: one entry for each zone and class that has any."""

    rows: np.ndarray
    columns: np.ndarray
    classes: np.ndarray
    pixels: np.ndarray

    def by_subset(self, blocks: Blocks, dealt: np.ndarray, classes: int) -> np.ndarray:
        """Pixels shaped (subset, class)."""
        subsets = np.minimum(blocks.subsets(dealt, self.rows, self.columns), 3).astype(int)
        counts = np.bincount(subsets * classes + self.classes, self.pixels, 4 * classes)
        return counts.reshape(4, classes)[:3].astype(int)


def deal_by_quota(
    blocks: Blocks, shape: tuple[int, int], tally: Tally, classes: int, seed: int
) -> np.ndarray:
    """The best of many random deals: each class in training, then in every subset, then evenly."""
    random = np.random.default_rng(seed)
    places = np.ravel_multi_index((tally.rows // 3, tally.columns // 3), shape)
    labelled, position = np.unique(places, return_inverse=True)
    counts = np.bincount(position * classes + tally.classes, tally.pixels, len(labelled) * classes)
    counts = counts.reshape(-1, classes)
    present = counts.sum(0) > 0
    # Each class's richest block trains, so a class found in one block only is still learned.
    reserved = np.unique(counts.argmax(0)[present])
    free = np.setdiff1d(np.arange(len(labelled)), reserved)
    held_out = min(max(1, round(SHARES[TEST] * len(labelled))), len(free) // 2)
    # Blocks without labels are dealt too, for labels that come later.
    base = random.choice(3, shape, p=SHARES).astype(np.uint8)
    base.flat[labelled] = TRAIN

    def deal() -> np.ndarray:
        dealt, order = base.copy(), labelled[random.permutation(free)]
        dealt.flat[order[:held_out]] = TEST
        dealt.flat[order[held_out : 2 * held_out]] = VALIDATION
        return dealt

    def faults(dealt: np.ndarray) -> tuple[float, ...]:
        pixels = tally.by_subset(blocks, dealt, classes)[:, present]
        shares = pixels / np.maximum(pixels.sum(0), 1)
        absent = pixels == 0
        return (
            absent.all(1).sum(),
            absent[TRAIN].sum(),
            absent.sum(),
            ((shares.T - SHARES) ** 2).sum(),
        )

    draws = int(np.clip(_MOST_DRAWN_ZONES // (len(places) + base.size), 10, _DRAWS))
    return min((deal() for _ in range(draws)), key=faults)


def deal_by_hash(shape: tuple[int, int], seed: int) -> np.ndarray:
    """The papers' rule: SHA-1 of the seed and the block's name, cut at 0.6 and 0.8."""
    names = (f"{seed}:{row}_{column}".encode() for row, column in np.ndindex(shape))
    digests = [hashlib.sha1(name, usedforsecurity=False).hexdigest() for name in names]
    values = np.array([int(digest[:8], 16) / 16**8 for digest in digests]).reshape(shape)
    return np.searchsorted(SHARES.cumsum()[:2], values, "right").astype(np.uint8)
