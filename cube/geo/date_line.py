"""Shapes in longitude and latitude that may cross the 180th meridian.

They are kept as GeoJSON has them: cut at the date line, with longitudes from -180 to 180.
"""

import numpy as np
import shapely
from shapely.affinity import translate
from shapely.geometry.base import BaseGeometry

type Bounds = tuple[float, float, float, float]

WIDEST_CROSSING_DEGREES = 90
"""A shape that would be wider than this across the date line goes the other way round."""


def joined_at_date_line(shape: BaseGeometry) -> BaseGeometry:
    """The shape in one piece: if it crosses the date line, its longitudes run on past 180."""
    west, _, east, _ = shape.bounds
    if shape.is_empty or east - west <= 180:
        return shape
    longitudes = shapely.get_coordinates(shape)[:, 0] % 360
    if not 0 < np.ptp(longitudes) < WIDEST_CROSSING_DEGREES:
        return shape
    shifted = shapely.transform(shape, lambda xy: np.column_stack([xy[:, 0] % 360, xy[:, 1]]))
    return shapely.union_all(shapely.make_valid(shapely.get_parts(shifted)))


def cut_at_date_line(shape: BaseGeometry) -> BaseGeometry:
    """A valid shape with longitudes from -180 to 180, in two parts if it crosses the date line."""
    shape = shapely.make_valid(joined_at_date_line(shape))
    west, _, east, _ = shape.bounds
    if shape.is_empty or (west >= -180 and east <= 180):
        return shape
    globe = shapely.box(-180, -90, 180, 90)
    parts = [translate(shape, turn).intersection(globe) for turn in (-360, 0, 360)]
    dimension = shapely.get_dimensions(shape)
    return shapely.union_all([part for part in parts if shapely.get_dimensions(part) == dimension])


def search_boxes(shape: BaseGeometry) -> list[Bounds]:
    """The W,S,E,N boxes to ask a catalog for: one, or one on each side of the date line."""
    west, south, east, north = joined_at_date_line(shape).bounds
    if west < 180 < east:
        return [(west, south, 180.0, north), (-180.0, south, east - 360, north)]
    return [shape.bounds]
