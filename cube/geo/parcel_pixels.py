"""Which pixels belong to each parcel, and the means and deviations over them."""

from dataclasses import dataclass

import numpy as np
import shapely

from .window import Window


@dataclass(frozen=True)
class ParcelPixels:
    """Flat pixel indices, parcel after parcel. Parcels may share pixels, and each has some."""

    pixels: np.ndarray
    sizes: np.ndarray

    @classmethod
    def of_shapes(cls, shapes: np.ndarray, window: Window) -> "ParcelPixels":
        """The pixels whose centres lie in each shape, given in (column, row) coordinates.

        A shape that holds no centre gets the pixel under it. `window` must hold all the shapes.
        """
        owner, rows, starts, ends = pixel_runs(shapes)
        tiny = np.setdiff1d(np.arange(len(shapes)), owner)
        x, y = np.floor(shapely.get_coordinates(shapely.point_on_surface(shapes[tiny]))).T
        owner, rows = np.append(owner, tiny), np.append(rows, y.astype(int))
        lengths = np.append(ends - starts, np.ones(len(tiny), int))
        firsts = (rows - window.top) * window.shape[1] + np.append(starts, x.astype(int))
        order = np.argsort(owner, kind="stable")
        pixels = joined_ranges(firsts[order] - window.left, lengths[order])
        return cls(pixels, np.bincount(owner, lengths, len(shapes)).astype(int))

    @classmethod
    def of_raster(cls, numbers: np.ndarray) -> tuple["ParcelPixels", np.ndarray]:
        """The zones of a raster of parcel numbers, where zero is none, and those numbers."""
        order = np.argsort(numbers, axis=None, kind="stable")
        pixels = order[numbers.ravel()[order] > 0]
        found, sizes = np.unique(numbers.ravel()[pixels], return_counts=True)
        return cls(pixels, sizes), found

    def gather(self, image: np.ndarray) -> np.ndarray:
        return image.reshape(-1).take(self.pixels)

    def sums(self, values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(values, np.cumsum(self.sizes) - self.sizes, dtype=np.float64)

    def statistics(self, values: np.ndarray, valid: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each parcel's mean and population deviation of gathered values; NaN with none valid."""
        whole = valid.all()
        values = (values if whole else np.where(valid, values, 0)).astype(np.float64)
        counts = self.sizes if whole else self.sums(valid)
        with np.errstate(invalid="ignore"):
            mean = self.sums(values) / counts
            variance = self.sums(np.square(values, out=values)) / counts - mean**2
        return mean, np.sqrt(np.maximum(variance, 0))


def window_around(shapes: np.ndarray) -> Window:
    left, top, right, bottom = np.floor(shapely.total_bounds(shapes)).astype(int).tolist()
    return Window(top, left, bottom + 1, right + 1)


def joined_ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """`arange(start, start + length)` for each pair, joined."""
    return np.repeat(starts - np.cumsum(lengths) + lengths, lengths) + np.arange(lengths.sum())


def pixel_runs(shapes: np.ndarray) -> tuple[np.ndarray, ...]:
    """The owner, row, first column and end of each run of pixel centres inside a polygon.

    A scan line over all edges at once. Unlike burning a raster, it lets parcels overlap.
    """
    parts, owner = shapely.get_parts(shapes, return_index=True)
    parts, inner = shapely.get_parts(parts, return_index=True)  # Collections hold multipolygons.
    rings, part = shapely.get_rings(parts, return_index=True)
    points, ring = shapely.get_coordinates(rings, return_index=True)
    edges = np.flatnonzero(ring[:-1] == ring[1:])
    (x0, y0), (x1, y1) = points[edges].T - 0.5, points[edges + 1].T - 0.5
    first, end = (np.ceil(pick(y0, y1)).astype(int) for pick in (np.minimum, np.maximum))
    rows, edge = joined_ranges(first, end - first), np.repeat(np.arange(len(edges)), end - first)
    x = x0[edge] + (rows - y0[edge]) * (x1 - x0)[edge] / (y1 - y0)[edge]
    owner = owner[inner][part][ring[edges]][edge]
    order = np.lexsort((x, rows, owner))
    enter, leave = order[::2], order[1::2]
    starts, ends = np.ceil(x[enter]).astype(int), np.ceil(x[leave]).astype(int)
    return tuple(each[ends > starts] for each in (owner[enter], rows[enter], starts, ends))
