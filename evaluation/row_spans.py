"""Adding up a tile's pixels by value and zone, one stretch of a row at a time.

A class map changes value seldom along a row, so there are far fewer stretches than pixels. The cost
does not depend on how many zones there are, or on whether they overlap.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

from ..cube.geo.scan_line import joined_ranges


class RowSpans(NamedTuple):
    """Stretches of rows, as positions in a flattened tile. Those of one zone do not overlap."""

    zone: np.ndarray
    start: np.ndarray
    end: np.ndarray


class RunLengthTile:
    """A tile of 16-bit values, run-length encoded."""

    def __init__(
        self, values: np.ndarray, cell_hectares: np.ndarray | None = None, cell: int = 1
    ) -> None:
        """A pixel's area is that given for its cell, a square of `cell` pixels a side."""
        begins = np.ones(values.shape, bool)
        np.not_equal(values[:, 1:], values[:, :-1], out=begins[:, 1:])
        if cell_hectares is not None:
            begins[:, ::cell] = True
        self._start = np.flatnonzero(begins)
        self._end = np.append(self._start[1:], values.size)
        self._value = values.ravel()[self._start].astype(np.intp)
        self._pixel_hectares = np.zeros(len(self._start))
        if cell_hectares is not None:
            rows = np.arange(values.shape[0])
            entries = rows[:, None] * values.shape[1] + np.arange(0, values.shape[1], cell)
            firsts = np.searchsorted(self._start, entries.ravel())
            stretches = np.diff(firsts, append=len(self._start))
            self._pixel_hectares = cell_hectares[rows // cell].repeat(stretches)

    def sums(self) -> pd.DataFrame:
        """The `pixels` and `hectares` of each `value` in the whole tile."""
        lengths = self._end - self._start
        pixels = np.bincount(self._value, lengths).astype(np.int64)
        hectares = np.bincount(self._value, lengths * self._pixel_hectares)
        value = np.flatnonzero(pixels)
        return pd.DataFrame({"value": value, "pixels": pixels[value], "hectares": hectares[value]})

    def sums_within(self, spans: RowSpans) -> pd.DataFrame:
        """The same for each `zone`."""
        first = np.searchsorted(self._start, spans.start, "right") - 1
        crossed = np.searchsorted(self._start, spans.end, "left") - first
        stretch = joined_ranges(first, crossed)
        zone, start, end = (np.repeat(each, crossed) for each in spans)
        pixels = np.minimum(self._end[stretch], end) - np.maximum(self._start[stretch], start)
        group, keys = pd.factorize(zone << 16 | self._value[stretch])
        zone, value = np.divmod(keys, 1 << 16)
        return pd.DataFrame(
            {
                "zone": zone,
                "value": value,
                "pixels": np.bincount(group, pixels).astype(np.int64),
                "hectares": np.bincount(group, pixels * self._pixel_hectares[stretch]),
            }
        )


def paired(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Two arrays of bytes as one of 16-bit values. `divmod(value, 256)` takes them apart."""
    return first.astype(np.uint16) << 8 | second
