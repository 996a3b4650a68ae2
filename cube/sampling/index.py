"""One cached pass over a cube: where the labels are, and the statistics of its training pixels."""

import io
from contextlib import suppress
from dataclasses import dataclass, fields

import numpy as np

from ..common.errors import CubeError
from ..common.files import fingerprint
from ..common.runner import Runner
from ..features import CHANNELS, SarRatio, features
from ..geo.window import Window
from ..labelling.fusion import Agreement, hard_labels
from ..labelling.stack import LabelStack
from ..legend import NO_LABEL, OTHER
from ..sensors import NODATA
from ..store.manifest import CHUNK
from ..store.schema import SUBSETS, TRAIN
from ..store.store import PROVENANCE

_SMALLEST_DEVIATION = 1e-6
_JOB_SIDE = 1024


@dataclass(frozen=True)
class PatchIndex:
    cells: np.ndarray
    """The (top, left) of each cell that has a label."""
    labelled: np.ndarray
    """Labelled pixels, shaped (cell, subset)."""
    crop: np.ndarray
    """The same, without the class `other`."""
    class_pixels: np.ndarray
    """Shaped (subset, class)."""
    region_pixels: np.ndarray
    """How the sources agree on training pixels, by `Agreement`."""
    moments: np.ndarray
    """The count, sum and sum of squares of finite training values, each (time, channel)."""

    def normalisation(self) -> tuple[np.ndarray, np.ndarray]:
        count, total, squares = self.moments
        mean = total / np.maximum(count, 1)
        deviation = np.sqrt(np.maximum(squares / np.maximum(count, 1) - mean**2, 0))
        # Below float32's noise, a channel is constant.
        constant = deviation < np.maximum(_SMALLEST_DEVIATION, 1e-3 * np.abs(mean))
        return mean, np.where(constant, 1, deviation)

    def patches(
        self, subset: int, side: int, min_labelled: float = 0, min_crop: float = 0
    ) -> tuple[np.ndarray, np.ndarray]:
        """The corners of the patches with labels in a subset, and each one's labelled pixels."""
        keys = self.cells[:, 0].astype(np.int64) // side << 32 | self.cells[:, 1] // side
        patches, position = np.unique(keys, return_inverse=True)
        labelled = np.bincount(position, self.labelled[:, subset])
        crop = np.bincount(position, self.crop[:, subset])
        kept = (labelled > 0) & (labelled >= min_labelled * side**2) & (crop >= min_crop * side**2)
        return np.column_stack(np.divmod(patches[kept], 1 << 32)) * side, labelled[kept]


def patch_index(
    stack: LabelStack, split: str, runner: Runner, cell: int = 32, sar_ratio: SarRatio = "linear"
) -> PatchIndex:
    """Covers all the cube's months, so that runs on different months share it."""
    store = stack.store
    inputs = store.manifest.revision, stack.fingerprint, store.manifest.splits[split].fingerprint
    key = f"{PROVENANCE}/cache/index-{fingerprint(inputs, cell, sar_ratio)}.npz"
    if cached := store.storage.get(key):
        return PatchIndex(**np.load(io.BytesIO(cached)))
    tiles = store.tiles(_JOB_SIDE)
    found = dict(
        runner.map(_index_tile, (stack, split, cell, sar_ratio), tiles, title="Indexing patches")
    )
    index = _joined([found[tile] for tile in tiles])
    np.savez_compressed(content := io.BytesIO(), **vars(index))
    with suppress(CubeError):  # A read-only cube can still be trained on.
        store.storage.put(key, content.getvalue())
    return index


def observed(optical: np.ndarray, sar: np.ndarray) -> np.ndarray:
    """Pixels that some sensor saw in some month."""
    return (optical.max((0, 1)) != NODATA) | (sar.max((0, 1)) != NODATA)


def _joined(parts: list[PatchIndex]) -> PatchIndex:
    columns = [[getattr(part, each.name) for part in parts] for each in fields(PatchIndex)]
    return PatchIndex(*map(np.concatenate, columns[:3]), *(np.sum(c, 0) for c in columns[3:]))


def _index_tile(shared: tuple[LabelStack, str, int, SarRatio], tile: Window) -> PatchIndex:
    return _joined([_index_chunk(*shared, chunk) for chunk in tile.cells(CHUNK)])


def _index_chunk(
    stack: LabelStack, split: str, cell: int, sar_ratio: SarRatio, chunk: Window
) -> PatchIndex:
    store, legend = stack.store, stack.legend
    labels, regions = hard_labels(stack.sources(chunk), stack.weights)
    subsets = store.split(split).read(chunk)
    members = (subsets == np.arange(len(SUBSETS))[:, None, None]) & (labels != NO_LABEL)
    moments = np.zeros((3, len(store.months()), len(CHANNELS)))
    if members.any():
        optical, sar = store.counts(chunk, store.months())
        members &= observed(optical, sar)
        if members[TRAIN].any():
            for time in range(len(optical)):
                values = features(optical[time], sar[time], sar_ratio).reshape(len(CHANNELS), -1)
                moments[:, time] = _moments(values, subsets.ravel() == TRAIN)

    def per_cell(pixels: np.ndarray) -> np.ndarray:
        rows = pixels.reshape(len(SUBSETS), -1, cell, CHUNK).sum(2, np.uint16)
        return rows.reshape(len(SUBSETS), -1, cell).sum(2, np.uint16).T

    other = legend.names.index(OTHER) if OTHER in legend.names else NO_LABEL
    labelled, crop = per_cell(members), per_cell(members & (labels != other))
    corners = np.array([window[:2] for window in chunk.cells(cell)], np.int32)
    kept = labelled.any(1)
    return PatchIndex(
        corners[kept],
        labelled[kept],
        crop[kept],
        np.array([np.bincount(labels[each], minlength=len(legend)) for each in members]),
        np.bincount(regions[subsets == TRAIN], minlength=len(Agreement)),
        moments,
    )


def _moments(values: np.ndarray, training: np.ndarray) -> tuple[np.ndarray, ...]:
    unused = np.isnan(values) | ~training
    np.copyto(values, 0, where=unused)
    count = values.shape[1] - np.array([np.count_nonzero(channel) for channel in unused])
    return count, values.sum(1), np.square(values).sum(1)
