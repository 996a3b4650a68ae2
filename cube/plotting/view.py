"""The part of a cube that is being looked at."""

import math
import re
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np
from affine import Affine
from numpy.typing import ArrayLike
from odc.geo.geobox import GeoBox
from shapely.geometry.base import BaseGeometry

from ..common.errors import CubeError
from ..common.options import as_text, parse_months
from ..geo.grid import outside
from ..geo.projection import moved
from ..geo.warp import Lattice
from ..geo.window import Window
from ..sensors import NODATA, Sensor
from ..store import schema
from ..store.shards import Layout
from ..store.store import Store
from .stored import store_of

if TYPE_CHECKING:
    import xarray as xr

Months = ArrayLike | None

_DATE = re.compile(r"\s*(\d{4}-\d\d)(-\d\d([T ].*)?)?\s*")


@dataclass(frozen=True)
class View:
    """Evenly spaced rows and columns of a cube, in some of its months."""

    store: Store
    rows: range
    columns: range
    months: tuple[str, ...]

    @classmethod
    def whole(cls, store: Store) -> Self:
        height, width = store.manifest.shape
        return cls(store, range(height), range(width), store.months())

    @classmethod
    def of(cls, dataset: "xr.Dataset") -> Self:
        """What `.sel` and `.isel` have left of a dataset from `cube.open`."""
        store = store_of(dataset)
        to_pixels = ~store.grid.transform
        months = store.months()
        if "time" in dataset.coords:
            months = np.unique(dataset["time"].values.astype("datetime64[M]")).astype(str).tolist()
        if not (months and dataset["x"].size and dataset["y"].size):
            raise CubeError(
                "The selection is empty. Coordinates are in the cube's CRS, and y runs from north "
                "to south: `y=slice(north, south)`."
            )
        rows = _spaced(dataset["y"].values * to_pixels.e + to_pixels.f)
        columns = _spaced(dataset["x"].values * to_pixels.a + to_pixels.c)
        return cls(store, rows, columns, tuple(months))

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
        across, down = self.columns.step, self.rows.step
        left, top = self.columns.start + (1 - across) / 2, self.rows.start + (1 - down) / 2
        return Affine(across, 0, left, 0, down, top)

    @property
    def lattice(self) -> Lattice:
        return Lattice(self.store.manifest.crs, self.store.grid.transform @ self.to_cube)

    @property
    def grid(self) -> GeoBox:
        return GeoBox(self.shape, self.lattice.transform, self.lattice.crs)

    def during(self, months: Months) -> Self:
        """Only these months: 7, "july", "6-8", [7, 8], "2019-07", or dates such as `ds.time[1]`."""
        if months is None:
            return self
        by_number, wanted = {int(month[5:]): month for month in self.months}, []
        for word in as_text(np.ravel(months)).split(","):
            if dated := _DATE.fullmatch(word):
                wanted.append(dated[1])
            else:
                wanted += [by_number.get(number, number) for number in parse_months(word)]
        if absent := [month for month in wanted if month not in self.months]:
            whole = "cube" if self.months == self.store.months() else "selection"
            raise CubeError(
                f"The {whole} has no month {absent[0]}: there is only {', '.join(self.months)}."
            )
        return replace(self, months=tuple(month for month in self.months if month in wanted))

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
            first = -(-among[0] // step) * step
            return range(first, among[-1] + 1, step) or range(among[0], among[0] + 1, step)

        return replace(self, rows=multiples(self.rows), columns=multiples(self.columns))

    def read(self, layout: Layout, month: str | None = None) -> np.ndarray:
        time = self.store.manifest.months.index(month) if month else None
        return self.store.array(layout).sample(np.array(self.rows), np.array(self.columns), time)

    def counts(self, sensor: Sensor, month: str, wanted: bool = True) -> np.ndarray:
        """A sensor's stored bands; all nodata, at no cost, if they are not wanted."""
        if wanted and sensor.name in self.store.manifest.sensors:
            return self.read(schema.measurements(self.store.manifest, sensor), month)
        return np.broadcast_to(np.int16(NODATA), (len(sensor.bands), *self.shape))

    def inside(self, shape: BaseGeometry) -> np.ndarray:
        """Which pixels' centres lie in a shape that is given in the cube's pixels."""
        beyond = outside(moved(shape, ~self.to_cube), Window.whole(self.shape))
        return np.ones(self.shape, bool) if beyond is None else ~beyond


def _spaced(centres: np.ndarray) -> range:
    positions = np.sort(np.atleast_1d(centres)) - 0.5
    first = round(positions[0])
    step = max(round(positions[1]) - first, 1) if len(positions) > 1 else 1
    result = range(first, first + step * len(positions), step)
    if np.abs(positions - np.array(result)).max() > 0.01:
        raise CubeError(
            "`.crop` needs evenly spaced pixels of the cube's own grid. Select with slices."
        )
    return result
