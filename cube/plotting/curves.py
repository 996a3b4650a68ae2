"""Channels through the season: of each class, a field or a pixel."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from ..common.errors import CubeError
from ..common.options import parse_names
from ..geo.grid import in_pixels
from ..geo.projection import LON_LAT, reprojected
from ..geo.window import Window
from . import layers
from .figure import Picture
from .view import View

_SIDE = 768
"""Larger views are sampled."""
Channels = str | Sequence[str] | None


class Group(NamedTuple):
    name: str
    colour: str
    pixels: np.ndarray
    """A mask over the view."""


def trajectories(view: View, channels: Channels, source: str) -> Picture:
    sample, legend = view.thinned(_SIDE), layers.shared_legend(view.store, [source])
    (classes,) = layers.labels(view.store, source).read(sample)
    groups = [
        Group(f"{legend.names[k]} ({count:,} px)", legend.colours[k], classes == k)
        for k, count in enumerate(np.bincount(classes.ravel())[: len(legend)])
        if count
    ]
    if not groups:
        remedy = "Select a smaller area, around some." if sample != view else "Select another area."
        raise CubeError(f"Found no pixel with a label from '{source}' here. {remedy}")
    pixels = "their pixels" if sample == view else "a sample of their pixels"
    return _draw(
        sample, channels, groups, f"Classes of '{source}': median and quartiles of {pixels}"
    )


def history(view: View, place: Any, channels: Channels) -> Picture:
    place, selection = None if place is None else _in_degrees(view, place), view
    shape = view.store.outline if place is None else _in_pixels(view, place)
    left, top, right, bottom = (int(edge // 1) for edge in shape.bounds)
    around = Window(top, left, bottom + 1, right + 1) & view.window
    if place is not None and around.pixels:
        view = replace(View.whole(view.store).part(around), months=view.months)
    sample = view.thinned(_SIDE)
    pixels = sample.inside(shape.intersection(view.store.outline))
    if not (around.pixels and pixels.any()):
        west, south, east, north = _footprint(selection).bounds
        whole = "cube" if selection.window == View.whole(view.store).window else "selection"
        raise CubeError(
            f"That place holds no pixel of the {whole}, which lies within longitudes {west:.4f} to "
            f"{east:.4f} and latitudes {south:.4f} to {north:.4f}."
        )
    count = np.count_nonzero(pixels)
    title = "One pixel" if count == 1 else f"Median and quartiles of {count:,} pixels"
    for name in view.store.manifest.labels:
        found = np.bincount(layers.labels(view.store, name).read(sample)[0][pixels]).argmax()
        classes = dict(enumerate(view.store.manifest.labels[name].classes))
        title += f"; {name}: {classes.get(int(found), 'no label')}"
    return _draw(sample, channels, [Group("", "#1b4965", pixels)], title)


def _footprint(view: View) -> BaseGeometry:
    return reprojected(shapely.box(*view.grid.boundingbox), view.lattice.crs, LON_LAT)


def _in_degrees(view: View, place: Any) -> BaseGeometry:
    if getattr(place, "crs", None):
        place = place.to_crs(LON_LAT).union_all()
    elif isinstance(place, tuple | list) and len(place) == 2:
        place = shapely.Point(place)
    if not isinstance(place, BaseGeometry) or place.is_empty:
        raise CubeError("Give (longitude, latitude), a shape in degrees, or a GeoDataFrame.")
    earth, ground = shapely.box(-180, -90, 180, 90), _footprint(View.whole(view.store))
    swapped = shapely.transform(place, lambda points: points[:, ::-1])
    if any(area.intersects(swapped) and not area.intersects(place) for area in (ground, earth)):
        x, y = swapped.centroid.coords[0]
        raise CubeError(
            f"Longitude and latitude seem to be swapped. Give longitude first: ({x:.7g}, {y:.7g})."
        )
    if not earth.covers(place):
        raise CubeError(
            "That place is not in degrees of longitude and latitude. For the cube's own "
            'coordinates, use `.sel(x=..., y=..., method="nearest").crop.history()`.'
        )
    return place


def _in_pixels(view: View, place: BaseGeometry) -> BaseGeometry:
    """A point stands for the pixel that it falls in."""
    shape = in_pixels(place, LON_LAT, view.store.grid)
    if shape.area:
        return shape
    columns, rows = np.floor(np.nan_to_num(shapely.get_coordinates(shape), posinf=-1)).T
    return shapely.union_all(shapely.box(columns, rows, columns + 1, rows + 1))


def _chosen(view: View, channels: Channels) -> list[str]:
    usual = [name for name in ("NDVI", "LSWI", "VH") if name in layers.names(view.store)]
    return [layers.find_channel(view.store, name) for name in parse_names(channels)] or usual


def _draw(view: View, channels: Channels, groups: list[Group], title: str) -> Picture:
    channels = _chosen(view, channels)
    quartiles = np.full((len(channels), len(groups), 3, len(view.months)), np.nan)
    for time, month in enumerate(view.months):
        for row, values in zip(quartiles, layers.read_channels(view, month, channels), strict=True):
            observed = ~np.isnan(values)
            for out, group in zip(row, groups, strict=True):
                if (seen := values[group.pixels & observed]).size:
                    out[:, time] = np.percentile(seen, (25, 50, 75))
    across, times = min(len(channels), 3), np.arange(len(view.months))
    down = -(-len(channels) // across)
    figure = Picture((max(4 * across, 7), 3 * down + 0.8))
    figure.suptitle(title, parse_math=False, fontsize=11)
    for number, (channel, row) in enumerate(zip(channels, quartiles, strict=True), 1):
        axes = figure.add_subplot(down, across, number, ylabel=layers.axis_label(channel))
        for (low, median, high), group in zip(row, groups, strict=True):
            axes.fill_between(times, low, high, color=group.colour, alpha=0.2, linewidth=0)
            axes.plot(times, median, "o-", color=group.colour)
        axes.set_xticks(times, view.months, rotation=0 if len(times) < 6 else 60)
        axes.spines[["top", "right"]].set_visible(False)
    if groups[0].name:
        names, colours, _ = zip(*groups, strict=True)
        figure.add_key(names, colours)
    return figure
