"""The share of crops in a training patch, by which the papers screen and stratify."""

import numpy as np

from ...cube.legend import NO_LABEL, OTHER, Legend

CROP_COVER_PERCENTS = (0, 5, 10, 20)
_LEAST_LABELLED = 0.3


def crop_cover(labels: np.ndarray, legend: Legend) -> float:
    """A patch's share of crops; -1 if under 30% of it is labelled."""
    other = legend.position(OTHER) if OTHER in legend.names else NO_LABEL
    labelled = labels != NO_LABEL
    pixels = max(labels.size, 1)
    if np.count_nonzero(labelled) < _LEAST_LABELLED * pixels:
        return -1
    return np.count_nonzero(labelled & (labels != other)) / pixels
