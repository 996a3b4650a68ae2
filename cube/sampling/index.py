"""Where a cube's labels are, from one cached pass that reads no imagery."""

from dataclasses import dataclass

import numpy as np

from ..common.runner import Runner
from ..geo.window import Window
from ..labelling.fusion import Agreement, hard_labels
from ..legend import NO_LABEL, OTHER
from ..sensors import NODATA
from ..store.manifest import CHUNK
from ..store.schema import SUBSETS
from .cache import cached_arrays
from .labelled import LabelledCube

_JOB_SIDE = 1024
_GROUPS = np.array([*range(len(SUBSETS)), NO_LABEL], np.uint8)
"""The subsets, and then the pixels that are in none."""


@dataclass(frozen=True)
class PatchIndex:
    """Its subset axes have a fourth entry, for labels in the buffer or in a cube with no split."""

    cells: np.ndarray
    """The (top, left) of each cell that has a label."""
    labelled: np.ndarray
    """Labelled pixels, shaped (cell, subset)."""
    crop: np.ndarray
    """The same, without the class `other`."""
    class_pixels: np.ndarray
    """Shaped (subset, class)."""
    region_pixels: np.ndarray
    """How the sources agree, shaped (subset, `Agreement`)."""

    def patches(
        self, subset: int | None, side: int, min_labelled: float = 0, min_crop: float = 0
    ) -> tuple[np.ndarray, np.ndarray]:
        """The corners of the patches with labels in a subset, and each one's labelled pixels.

        With no subset, every label counts.
        """
        groups = list(range(len(_GROUPS))) if subset is None else [subset]
        rows, columns = (self.cells.astype(np.int64) // side).T
        keys, patch_of_cell = np.unique(rows << 32 | columns, return_inverse=True)
        labelled = np.bincount(patch_of_cell, self.labelled[:, groups].sum(1))
        crop = np.bincount(patch_of_cell, self.crop[:, groups].sum(1))
        kept = (labelled > 0) & (labelled >= min_labelled * side**2) & (crop >= min_crop * side**2)
        return np.column_stack(np.divmod(keys[kept], 1 << 32)) * side, labelled[kept]


def patch_index(cube: LabelledCube, runner: Runner, cell: int = 32) -> PatchIndex:
    """The labels counted in squares of `cell` pixels, cached in the cube."""

    def derive() -> dict[str, np.ndarray]:
        tiles = cube.store.tiles(_JOB_SIDE)
        found = dict(runner.map(_index_tile, (cube, cell), tiles, title="Indexing labels"))
        return vars(_joined([found[tile] for tile in tiles]))

    return PatchIndex(**cached_arrays(cube.store, "labels", [cube.labels_identity, cell], derive))


def observed(optical: np.ndarray, sar: np.ndarray) -> np.ndarray:
    """Pixels that some sensor saw in some period."""
    if sar[0, 0].min() != NODATA:  # Radar is seldom missing, so this usually settles it.
        return np.ones(sar.shape[-2:], bool)
    return (optical.max((0, 1)) != NODATA) | (sar.max((0, 1)) != NODATA)


def _joined(parts: list[PatchIndex]) -> PatchIndex:
    return PatchIndex(
        cells=np.concatenate([part.cells for part in parts]),
        labelled=np.concatenate([part.labelled for part in parts]),
        crop=np.concatenate([part.crop for part in parts]),
        class_pixels=np.sum([part.class_pixels for part in parts], 0),
        region_pixels=np.sum([part.region_pixels for part in parts], 0),
    )


def _index_tile(shared: tuple[LabelledCube, int], tile: Window) -> PatchIndex:
    return _joined([_index_chunk(*shared, chunk) for chunk in tile.cells(CHUNK)])


def _index_chunk(cube: LabelledCube, cell: int, chunk: Window) -> PatchIndex:
    names = cube.legend.names
    labels, regions = hard_labels(cube.sources(chunk), cube.stack.weights)
    members = labels != NO_LABEL
    if members.any():
        members = members & (cube.subsets(chunk) == _GROUPS[:, None, None])
    else:
        members = np.broadcast_to(members, (len(_GROUPS), *chunk.shape))

    def per_cell(pixels: np.ndarray) -> np.ndarray:
        rows = pixels.reshape(len(_GROUPS), -1, cell, CHUNK).sum(2, np.uint16)
        return rows.reshape(len(_GROUPS), -1, cell).sum(2, np.uint16).T

    other = names.index(OTHER) if OTHER in names else NO_LABEL
    labelled = per_cell(members)
    crop = per_cell(members & (labels != other))
    corners = np.array([window[:2] for window in chunk.cells(cell)], np.int32)
    kept = labelled.any(1)
    return PatchIndex(
        corners[kept],
        labelled[kept],
        crop[kept],
        np.array([np.bincount(labels[each], minlength=len(names)) for each in members]),
        np.array([np.bincount(regions[each], minlength=len(Agreement)) for each in members]),
    )
