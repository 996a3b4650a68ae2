"""The place whose season a user asks for: points, shapes or a table of fields."""

from dataclasses import replace
from typing import Any

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from ..common.errors import CubeError
from ..geo.grid import in_pixels
from ..geo.projection import LON_LAT, reprojected
from ..geo.window import Window
from .view import View

_EARTH = shapely.box(-180, -90, 180, 90)


def pixels_at(view: View, place: Any, side: int) -> tuple[View, np.ndarray]:
    """A view around the place, of at most `side` pixels each way, and which of them it holds.

    With no place, those of the view itself.
    """
    outline = view.store.outline
    shape = outline if place is None else _in_pixels(view, _in_degrees(view, place))
    left, top, right, bottom = (int(edge // 1) for edge in shape.bounds)
    around = Window(top, left, bottom + 1, right + 1) & view.window
    if not around.pixels:
        raise _elsewhere(view)
    near = view
    if place is not None:
        near = replace(View.whole(view.store).part(around), periods=view.periods)
    sample = near.thinned(side)
    inside = sample.inside(shape.intersection(outline))
    if not inside.any():
        raise _elsewhere(view)
    return sample, inside


def _elsewhere(view: View) -> CubeError:
    west, south, east, north = _footprint(view).bounds
    holder = "cube" if view.window == View.whole(view.store).window else "selection"
    return CubeError(
        f"That place holds no pixel of the {holder}, which lies within longitudes {west:.4f} to "
        f"{east:.4f} and latitudes {south:.4f} to {north:.4f}."
    )


def _footprint(view: View) -> BaseGeometry:
    return reprojected(shapely.box(*view.grid.boundingbox), view.lattice.crs, LON_LAT)


def _as_shape(place: Any) -> BaseGeometry:
    """Of a table with a CRS, of shapes, or of (longitude, latitude) pairs."""
    if getattr(place, "crs", None):
        place = place.to_crs(LON_LAT)
    items = np.asarray(getattr(place, "geometry", place), dtype=object)
    if shapely.is_geometry(items).any():
        return shapely.union_all(shapely.make_valid(items))
    if items.shape[-1:] != (2,):
        raise ValueError("These are no pairs of coordinates.")
    return shapely.MultiPoint(items.astype(float).reshape(-1, 2).tolist())


def _in_degrees(view: View, place: Any) -> BaseGeometry:
    try:
        shape = _as_shape(place)
    except TypeError, ValueError:
        shape = shapely.Point()
    if shape.is_empty:
        raise CubeError(
            "Give (longitude, latitude), a shape in degrees, a list of either, or a GeoDataFrame."
        )
    swapped = shapely.transform(shape, lambda points: points[:, ::-1])
    for area in (_footprint(View.whole(view.store)), _EARTH):
        if area.intersects(swapped) and not area.intersects(shape):
            x, y = swapped.centroid.coords[0]
            raise CubeError(
                "Longitude and latitude seem to be swapped. "
                f"Give longitude first: ({x:.7g}, {y:.7g})."
            )
    if not _EARTH.covers(shape):
        raise CubeError(
            "That place is not in degrees of longitude and latitude. For the cube's own "
            'coordinates, use `.sel(x=..., y=..., method="nearest").crop.history()`.'
        )
    return shape


def _in_pixels(view: View, place: BaseGeometry) -> BaseGeometry:
    """A point stands for the pixel that it falls in."""
    shape = in_pixels(place, LON_LAT, view.store.grid)
    if shape.area:
        return shape
    columns, rows = np.floor(np.nan_to_num(shapely.get_coordinates(shape), posinf=-1)).T
    return shapely.union_all(shapely.box(columns, rows, columns + 1, rows + 1))
