"""Which pixels belong to each parcel, and the means and standard deviations over them."""

from dataclasses import dataclass

import numpy as np
import shapely

from .scan_line import joined_ranges, pixel_runs
from .window import Window


@dataclass(frozen=True)
class ParcelPixels:
    """Flat pixel indices, parcel after parcel. Parcels may share pixels, and each has some."""

    pixels: np.ndarray
    sizes: np.ndarray

    @classmethod
    def of_shapes(cls, shapes: np.ndarray, window: Window) -> ParcelPixels:
        """The pixels whose centres lie in each shape, given in (column, row) coordinates.

        A shape that holds no centre gets the pixel under it. `window` must hold all the shapes.
        """
        runs = pixel_runs(shapes)
        tiny = np.setdiff1d(np.arange(len(shapes)), runs.owners)
        x, y = np.floor(shapely.get_coordinates(shapely.point_on_surface(shapes[tiny]))).T
        owners = np.append(runs.owners, tiny)
        rows = np.append(runs.rows, y.astype(int))
        lengths = np.append(runs.ends - runs.starts, np.ones(len(tiny), int))
        firsts = (rows - window.top) * window.shape[1] + np.append(runs.starts, x.astype(int))
        order = np.argsort(owners, kind="stable")
        pixels = joined_ranges(firsts[order] - window.left, lengths[order])
        return cls(pixels, np.bincount(owners, lengths, len(shapes)).astype(int))

    @classmethod
    def of_raster(cls, numbers: np.ndarray) -> tuple[ParcelPixels, np.ndarray]:
        """The zones of a raster of parcel numbers, where zero is none, and those numbers."""
        order = np.argsort(numbers, axis=None, kind="stable")
        pixels = order[numbers.ravel()[order] > 0]
        found, sizes = np.unique(numbers.ravel()[pixels], return_counts=True)
        return cls(pixels, sizes), found

    def gather(self, image: np.ndarray) -> np.ndarray:
        """An image's values, parcel after parcel."""
        return image.reshape(-1).take(self.pixels)

    def sums(self, values: np.ndarray) -> np.ndarray:
        """Each parcel's sum of gathered values."""
        return np.add.reduceat(values, np.cumsum(self.sizes) - self.sizes, dtype=np.float64)

    def statistics(self, values: np.ndarray, valid: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each parcel's mean and standard deviation of gathered values; NaN with none valid."""
        whole = valid.all()
        values = (values if whole else np.where(valid, values, 0)).astype(np.float64)
        counts = self.sizes if whole else self.sums(valid)
        with np.errstate(invalid="ignore"):
            mean = self.sums(values) / counts
            variance = self.sums(np.square(values, out=values)) / counts - mean**2
        return mean, np.sqrt(np.maximum(variance, 0))


def window_around(shapes: np.ndarray) -> Window:
    """The pixels that shapes in (column, row) coordinates can reach."""
    left, top, right, bottom = np.floor(shapely.total_bounds(shapes)).astype(int).tolist()
    return Window(top, left, bottom + 1, right + 1)
