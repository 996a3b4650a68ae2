"""Moving coordinates and shapes between coordinate systems and pixels."""

from functools import lru_cache
from typing import Any

import numpy as np
import shapely
from affine import Affine
from pyproj import Transformer
from shapely.geometry.base import BaseGeometry

LON_LAT = "EPSG:4326"


@lru_cache(maxsize=64)
def transformer(source: str, target: str) -> Transformer:
    """Between two CRSs, with x or longitude always first."""
    return Transformer.from_crs(source, target, always_xy=True)


def apply(transform: Affine, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Arrays of coordinates under an affine transform."""
    a, b, c, d, e, f = transform[:6]
    return a * x + b * y + c, d * x + e * y + f


def moved(shape: Any, transform: Affine) -> Any:
    """A geometry, or an array of them, under an affine transform."""
    return shapely.transform(shape, lambda xy: np.column_stack(apply(transform, *xy.T)))


def reprojected(shape: BaseGeometry, source: str, target: str) -> BaseGeometry:
    """Edges are divided first, because a straight line bends in another projection."""
    if source == target or shape.is_empty:
        return shape
    west, south, east, north = shape.bounds
    dense = shapely.segmentize(shape, max(east - west, north - south, 1e-9) / 200)
    convert = transformer(source, target).transform
    return shapely.transform(dense, lambda xy: np.column_stack(convert(*xy.T)))
