"""The median of a few large arrays, by a sorting network of whole-array minima and maxima."""

from functools import cache

import numpy as np

from ..sensors import NODATA

_SIGN_BIT = np.uint16(0x8000)


def middle_pair(layers: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The two middle positive values at each pixel, and how many values were positive.

    Zero means missing. With an odd count both values are the median. Overwrites `layers`.
    """
    count = np.zeros(layers[0].shape, np.uint8)
    values = []
    for layer in layers:
        present = layer > 0
        if present.any():
            count += present.view(np.uint8)
            values.append(layer)
    if len(values) < 2:
        only = (values or layers)[0]
        return only, only, count
    spare = np.empty_like(values[0])
    for low, high in _network(len(values)):
        np.minimum(values[low], values[high], out=spare)
        np.maximum(values[low], values[high], out=values[high])
        values[low], spare = spare, values[low]

    # Missing values sort to the front, so the middle is found by counting back from the end.
    def counted_back(steps: np.ndarray, fewest: int, most: int) -> np.ndarray:
        result = values[-1 - most].copy()
        for step in range(fewest, most):
            np.maximum(result, np.multiply(values[-1 - step], steps <= step, out=spare), out=result)
        return result

    fewest = max(int(count.min()), 1)
    most = int(count.max())
    lower = counted_back(count >> 1, fewest // 2, most // 2)
    upper = counted_back((count - 1) >> 1, (fewest - 1) // 2, (most - 1) // 2)
    return lower, upper, count


def median_of_stored(layers: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """The median of int16 arrays that may hold NODATA, and how many values each pixel had."""
    if len(layers) == 1:
        return layers[0], (layers[0] != NODATA).view(np.uint8)
    # Without its sign bit, NODATA is zero, and the other values keep their order.
    lower, upper, count = middle_pair([layer.view(np.uint16) ^ _SIGN_BIT for layer in layers])
    median = upper - ((upper - lower) >> 1)
    return (median ^ _SIGN_BIT).view(np.int16), count


@cache
def _network(size: int) -> list[tuple[int, int]]:
    """Batcher's odd-even merge sort, for any size."""
    pairs = []
    for merged in (1 << power for power in range((size - 1).bit_length())):
        gap = merged
        while gap:
            for start in range(gap % merged, size - gap, 2 * gap):
                for low in range(start, min(start + gap, size - gap)):
                    if low // (2 * merged) == (low + gap) // (2 * merged):
                        pairs.append((low, low + gap))
            gap //= 2
    return pairs
