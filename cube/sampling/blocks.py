"""Assigning spatial blocks to the training, validation and test subsets."""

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
        """The zone of each of these rows or columns."""
        block, offset = np.divmod(pixels, self.side)
        return 3 * block + (offset >= self.buffer) + (offset >= self.side - self.buffer)

    def subsets(
        self, assigned: np.ndarray, zone_rows: np.ndarray, zone_columns: np.ndarray
    ) -> np.ndarray:
        """The subset of each zone. A margin that touches a later subset belongs to none."""
        rows = zone_rows // 3
        columns = zone_columns // 3
        next_rows = (rows + zone_rows % 3 - 1).clip(0, assigned.shape[0] - 1)
        next_columns = (columns + zone_columns % 3 - 1).clip(0, assigned.shape[1] - 1)
        own = assigned[rows, columns]
        beside = np.maximum(assigned[next_rows, columns], assigned[rows, next_columns])
        touching = np.maximum(beside, assigned[next_rows, next_columns])
        return np.where(touching > own, np.uint8(NO_LABEL), own)


@dataclass(frozen=True)
class ZoneCounts:
    """Labelled pixels: one entry for each zone and class that has any."""

    rows: np.ndarray
    columns: np.ndarray
    classes: np.ndarray
    pixels: np.ndarray

    def by_subset(self, blocks: Blocks, assigned: np.ndarray, classes: int) -> np.ndarray:
        """Pixels shaped (subset, class)."""
        subsets = np.minimum(blocks.subsets(assigned, self.rows, self.columns), 3).astype(int)
        counts = np.bincount(subsets * classes + self.classes, self.pixels, 4 * classes)
        return counts.reshape(4, classes)[:3].astype(int)


def assign_by_quota(
    blocks: Blocks,
    shape: tuple[int, int],
    zones: ZoneCounts,
    classes: int,
    seed: int,
    inherited: np.ndarray | None = None,
) -> np.ndarray:
    """The best of many random draws: each class in training, then in every subset, then evenly.

    Blocks keep their `inherited` subset, unless that is NO_LABEL.
    """
    random = np.random.default_rng(seed)
    places = np.ravel_multi_index((zones.rows // 3, zones.columns // 3), shape)
    labelled, position = np.unique(places, return_inverse=True)
    counts = np.bincount(position * classes + zones.classes, zones.pixels, len(labelled) * classes)
    counts = counts.reshape(-1, classes)
    present = counts.sum(0) > 0
    reserved = _reserved_for_training(counts[:, present])
    if inherited is None:
        inherited = np.full(shape, NO_LABEL, np.uint8)
    undecided = np.flatnonzero(inherited.flat[labelled] == NO_LABEL)
    free = np.setdiff1d(undecided, reserved)
    held_out = min(max(1, round(SHARES[TEST] * len(undecided))), len(free) // 2)
    # Blocks without labels are assigned too, for labels that come later.
    base = random.choice(3, shape, p=SHARES).astype(np.uint8)
    base.flat[labelled] = TRAIN
    np.copyto(base, inherited, where=inherited != NO_LABEL)

    def draw() -> np.ndarray:
        assigned = base.copy()
        order = labelled[random.permutation(free)]
        assigned.flat[order[:held_out]] = TEST
        assigned.flat[order[held_out : 2 * held_out]] = VALIDATION
        return assigned

    def faults(assigned: np.ndarray) -> tuple[float, ...]:
        pixels = zones.by_subset(blocks, assigned, classes)[:, present]
        shares = pixels / np.maximum(pixels.sum(0), 1)
        absent = pixels == 0
        return (
            absent.all(1).sum(),
            absent[TRAIN].sum(),
            absent.sum(),
            ((shares.T - SHARES) ** 2).sum(),
        )

    draws = int(np.clip(_MOST_DRAWN_ZONES // (len(places) + base.size), 10, _DRAWS))
    return min((draw() for _ in range(draws)), key=faults)


def _reserved_for_training(counts: np.ndarray) -> np.ndarray:
    """Each class's richest block, so that a class found in one block only is still learned.

    `counts` is shaped (block, class). With many classes, that would leave few blocks to hold out.
    Then a class gets its block only if those reserved so far hold less than half as much of it.
    """
    richest = counts.argmax(0)
    if 2 * len(set(richest)) <= len(counts):
        return np.unique(richest)
    reserved: list[int] = []
    most_concentrated_first = np.argsort(-counts.max(0) / counts.sum(0), kind="stable")
    for label in most_concentrated_first:
        if 2 * counts[reserved, label].sum() < counts[richest[label], label]:
            reserved.append(int(richest[label]))
    return np.unique(reserved)


def assign_by_hash(shape: tuple[int, int], seed: int) -> np.ndarray:
    """The papers' rule: SHA-1 of the seed and the block's name, cut at 0.6 and 0.8."""
    names = (f"{seed}:{row}_{column}".encode() for row, column in np.ndindex(shape))
    digests = [hashlib.sha1(name, usedforsecurity=False).hexdigest() for name in names]
    values = np.array([int(digest[:8], 16) / 16**8 for digest in digests]).reshape(shape)
    return np.searchsorted(SHARES.cumsum()[:2], values, "right").astype(np.uint8)
