"""Exact area-weighted voting of a fine map onto the cells of a coarser one."""

import numpy as np

from ...cube.legend import NO_LABEL

_TOLERANCE = 1e-6


def vote(classes: np.ndarray, count: int, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The class that covers most of each cell; NO_LABEL on a tie or where part is unmapped.

    `x` and `y` are the cells' corners in the pixel coordinates of `classes`, shaped
    (rows + 1, columns + 1).
    """
    areas, whole = class_areas(classes, count, x, y)
    ranked = np.sort(areas, axis=-1)
    runner_up = ranked[..., -2] if count > 1 else 0
    decided = (ranked[..., -1] - runner_up > _TOLERANCE) & (areas.sum(-1) > whole - _TOLERANCE)
    return np.where(decided, areas.argmax(-1), NO_LABEL).astype(np.uint8)


def class_areas(
    classes: np.ndarray, count: int, x: np.ndarray, y: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each class's area in each cell, and the cell's own area, in pixels.

    By Green's theorem, a class's area is the integral around the cell of F dy, where F is how much
    of the class lies to the left in the same row. F is linear within a pixel, so cutting the edges
    at pixel borders makes the midpoint rule exact.
    """
    # The border stands for everything beyond the array, where there is no class.
    present = np.pad(classes, 1, constant_values=NO_LABEL)[..., None] == np.arange(count)
    to_the_left = np.cumsum(present, axis=1, dtype=np.int32) - present
    x = x + 1
    y = y + 1

    def along(start: tuple[slice, slice], end: tuple[slice, slice]) -> np.ndarray:
        x0 = x[start][..., None]
        y0 = y[start][..., None]
        dx = x[end][..., None] - x0
        dy = y[end][..., None] - y0
        ends = np.broadcast_to([0.0, 1.0], (*dx.shape[:2], 2))
        cuts = np.sort(np.concatenate([ends, _crossings(x0, dx), _crossings(y0, dy)], -1))
        middle = (cuts[..., 1:] + cuts[..., :-1]) / 2
        rise = np.diff(cuts) * dy
        across = x0 + middle * dx
        column = np.floor(across).astype(np.intp).clip(0, present.shape[1] - 1)
        row = np.floor(y0 + middle * dy).astype(np.intp).clip(0, present.shape[0] - 1)
        amount = to_the_left[row, column] + (across - column)[..., None] * present[row, column]
        own = (x0 + dx / 2) * dy
        return np.concatenate([np.einsum("ijp,ijpk->ijk", rise, amount), own], -1)

    rightwards = along(np.s_[:, :-1], np.s_[:, 1:])
    downwards = along(np.s_[:-1, :], np.s_[1:, :])
    around = np.abs(rightwards[:-1] + downwards[:, 1:] - rightwards[1:] - downwards[:, :-1])
    return around[..., :-1], around[..., -1]


def _crossings(start: np.ndarray, change: np.ndarray) -> np.ndarray:
    """How far along each edge it crosses whole numbers; padded with its ends."""
    lines = (
        np.floor(np.minimum(start, start + change)) + 1 + np.arange(np.ceil(np.abs(change).max()))
    )
    return ((lines - start) / np.where(change == 0, 1e-300, change)).clip(0, 1)
