"""Class boundaries, as MAOSTFNet's sections 2.7 and equation 22 define them."""

from typing import Any

import numpy as np


def transitions(labels: Any, valid: Any) -> Any:
    """Pixels with a valid four-neighbour of another class. NumPy or torch, shaped (..., y, x)."""
    across = (labels[..., :, 1:] != labels[..., :, :-1]) & valid[..., :, 1:] & valid[..., :, :-1]
    down = (labels[..., 1:, :] != labels[..., :-1, :]) & valid[..., 1:, :] & valid[..., :-1, :]
    edge = valid & ~valid
    edge[..., :, 1:] |= across
    edge[..., :, :-1] |= across
    edge[..., 1:, :] |= down
    edge[..., :-1, :] |= down
    return edge


def boundary_counts(
    reference: np.ndarray, predicted: np.ndarray, valid: np.ndarray, core: tuple[slice, slice]
) -> np.ndarray:
    """Predicted boundary pixels, those matched within one pixel, then the same for the reference.

    Only `core` is counted. With two pixels of margin around it, the counts of tiles add up.
    """
    ours = transitions(predicted, valid)
    theirs = transitions(reference, valid)
    sets = ours, ours & _widened(theirs), theirs, theirs & _widened(ours)
    return np.array([np.count_nonzero(pixels[core]) for pixels in sets])


def boundary_f1(counts: np.ndarray) -> float:
    """From `boundary_counts`. Undefined (NaN) if the reference has no boundary."""
    predicted, predicted_matched, reference, reference_matched = counts.tolist()
    if not reference:
        return float("nan")
    if not predicted_matched:
        return 0.0
    precision = predicted_matched / predicted
    recall = reference_matched / reference
    return 2 * precision * recall / (precision + recall)


def _widened(mask: np.ndarray) -> np.ndarray:
    padded = np.pad(mask, 1)
    rows = padded[:-2] | padded[1:-1] | padded[2:]
    return rows[:, :-2] | rows[:, 1:-1] | rows[:, 2:]
