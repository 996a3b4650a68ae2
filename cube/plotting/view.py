"""The part of a cube that is being looked at."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date
from typing import TYPE_CHECKING, Self

import numpy as np
from affine import Affine
from numpy.typing import ArrayLike
from odc.geo.geobox import GeoBox
from shapely.geometry.base import BaseGeometry

from ..common.errors import CubeError
from ..common.options import as_text
from ..geo.grid import outside
from ..geo.projection import moved
from ..geo.warp import Lattice
from ..geo.window import Window
from ..periods import Period, describe_periods, parse_months, select_months
from ..store.layout import Layout
from ..store.store import Store
from .stored import store_of

if TYPE_CHECKING:
    import xarray as xr

When = ArrayLike | date | None
"""Months or dates, as `View.during` takes them."""

_DAY = re.compile(r"(\d{4}-\d\d-\d\d)([T ].*)?")
_STARTS_WITH_A_YEAR = re.compile(r"\d{4}-")


@dataclass(frozen=True)
class View:
    """Evenly spaced rows and columns of a cube, in some of its periods."""

    store: Store
    rows: range
    columns: range
    periods: tuple[Period, ...]

    @classmethod
    def whole(cls, store: Store) -> Self:
        height, width = store.manifest.shape
        return cls(store, range(height), range(width), store.periods())

    @classmethod
    def of(cls, dataset: xr.Dataset) -> Self:
        """What `.sel` and `.isel` have left of a dataset from `cube.open`."""
        store = store_of(dataset)
        to_pixels = ~store.grid.transform
        periods = store.periods()
        if "time" in dataset.coords:
            starts = np.ravel(dataset["time"].values).astype("datetime64[D]").tolist()
            periods = tuple(period for period in periods if period.start in starts)
        if not (periods and dataset["x"].size and dataset["y"].size):
            raise CubeError(
                "The selection is empty. Coordinates are in the cube's CRS, and y runs from north "
                "to south: `y=slice(north, south)`."
            )
        rows = _spaced(dataset["y"].values * to_pixels.e + to_pixels.f)
        columns = _spaced(dataset["x"].values * to_pixels.a + to_pixels.c)
        return cls(store, rows, columns, periods)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rows), len(self.columns)

    @property
    def window(self) -> Window:
        """The cube's pixels that it spans."""
        return Window(self.rows[0], self.columns[0], self.rows[-1] + 1, self.columns[-1] + 1)

    @property
    def to_cube(self) -> Affine:
        """From this view's pixels to the cube's. Each is centred on the one that it repeats."""
        left = self.columns.start + (1 - self.columns.step) / 2
        top = self.rows.start + (1 - self.rows.step) / 2
        return Affine(self.columns.step, 0, left, 0, self.rows.step, top)

    @property
    def lattice(self) -> Lattice:
        return Lattice(self.store.manifest.crs, self.store.grid.transform @ self.to_cube)

    @property
    def grid(self) -> GeoBox:
        return GeoBox(self.shape, self.lattice.transform, self.lattice.crs)

    def during(self, when: When) -> Self:
        """Only the periods of 7, "july", "6-8", [7, 8] or "2019-07", or those that hold dates."""
        if when is None:
            return self
        words = as_text(np.ravel(np.asarray(when))).split(",")
        wanted = {period for word in words for period in self._periods_of(word.strip())}
        return replace(self, periods=tuple(sorted(wanted)))

    def at(self, period: Period) -> Self:
        """Only this period."""
        return replace(self, periods=(period,))

    def _periods_of(self, word: str) -> Sequence[Period]:
        holder = "The cube" if self.periods == self.store.periods() else "The selection"
        held = f"there is only {describe_periods(self.periods)}"
        day = _DAY.fullmatch(word)
        if day:
            found = [each for each in self.periods if str(each.start) <= day[1] <= str(each.end)]
            if not found:
                raise CubeError(f"{holder} has no period that holds {day[1]}: {held}.")
            return found
        if _STARTS_WITH_A_YEAR.match(word):
            return select_months(self.periods, word, holder)
        numbers = parse_months(word)
        absent = set(numbers) - {period.start.month for period in self.periods}
        if absent:
            raise CubeError(f"{holder} has no month {min(absent)}: {held}.")
        return [period for period in self.periods if period.start.month in numbers]

    def part(self, window: Window) -> Self:
        """A window of this view's own pixels."""
        rows, columns = window.slices
        return replace(self, rows=self.rows[rows], columns=self.columns[columns])

    def thinned(self, side: float) -> Self:
        """The same ground in at most `side` pixels each way, chosen so that overviews hold them."""
        if max(self.shape) <= side:
            return self
        step = 2 ** math.ceil(math.log2(max(self.window.shape) / side))

        def multiples(among: range) -> range:
            first = math.ceil(among[0] / step) * step
            return range(first, among[-1] + 1, step) or range(among[0], among[0] + 1, step)

        return replace(self, rows=multiples(self.rows), columns=multiples(self.columns))

    def read(self, layout: Layout) -> np.ndarray:
        """A stored array at this view's pixels, and in its first period if it has periods."""
        time = self.store.time_index(self.periods[0]) if layout.times else None
        return self.store.array(layout).sample(np.array(self.rows), np.array(self.columns), time)

    def inside(self, shape: BaseGeometry) -> np.ndarray:
        """Which pixels' centres lie in a shape that is given in the cube's pixels."""
        beyond = outside(moved(shape, ~self.to_cube), Window.whole(self.shape))
        return np.ones(self.shape, bool) if beyond is None else ~beyond


def _spaced(centres: np.ndarray) -> range:
    """The rows or columns of pixels with these centres."""
    positions = np.sort(np.atleast_1d(centres)) - 0.5
    first = round(positions[0])
    step = max(round(positions[1]) - first, 1) if len(positions) > 1 else 1
    result = range(first, first + step * len(positions), step)
    if np.abs(positions - np.array(result)).max() > 0.01:
        raise CubeError(
            "`.crop` needs evenly spaced pixels of the cube's own grid. Select with slices."
        )
    return result
