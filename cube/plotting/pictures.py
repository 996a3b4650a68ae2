"""Layers side by side, with their legends and map coordinates."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import shapely
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from pyproj import CRS

from ..common.errors import CubeError
from ..geo.projection import moved
from ..legend import NO_LABEL
from .drawing import draw_coordinates
from .figure import Picture
from .layers import Layer
from .styles import Classes, Composite, Scale, Style
from .view import View

SIDE = 1024
"""The most pixels along a panel's side."""
_MOST_ACROSS = 4


class Panel(NamedTuple):
    title: str
    values: np.ndarray
    style: Style


def panels_of(view: View, layer: Layer) -> list[Panel]:
    """One for each month, or just one."""
    if layer.style is None:
        raise CubeError(f"'{layer.title}' has many bands. Draw one, such as {layer.bands[0]}.")
    if not layer.monthly:
        return [Panel(layer.title, layer.read(view), layer.style)]
    return [Panel(month, layer.read(view.during(month)), layer.style) for month in view.months]


def draw(view: View, panels: Sequence[Panel], title: str = "") -> Picture:
    rows = math.ceil(len(panels) / _MOST_ACROSS)
    across = math.ceil(len(panels) / rows)
    crs, (west, south, east, north) = CRS(view.lattice.crs), view.grid.boundingbox
    aspect = 1 / math.cos(math.radians((south + north) / 2)) if crs.is_geographic else 1
    width = min(6.5, 12 / across)
    height = width * np.clip(aspect * (north - south) / (east - west), 0.3, 1.3)
    captions = 0.3 if isinstance(panels[0].style, Scale) else 0.5
    figure = Picture((across * width + 1, rows * (height + 0.3) + captions))
    grid = figure.subplots(rows, across, sharex=True, sharey=True, squeeze=False).ravel()
    for spare in grid[len(panels) :]:
        spare.remove()
    border = shapely.boundary(moved(view.store.outline, view.store.grid.transform))
    lines = [shapely.get_coordinates(line).T for line in shapely.get_parts(border)]
    for axes, panel in zip(grid, panels, strict=False):
        picture = panel.style.paint(panel.values)
        axes.imshow(picture, extent=(west, east, south, north), aspect=aspect, interpolation="none")
        for line in lines:
            axes.plot(*line, color="#555", linewidth=0.5, scalex=False, scaley=False)
        axes.set_title(panel.title, parse_math=False, fontsize=11)
        draw_coordinates(axes, crs.axis_info[0].unit_name)
    if title:
        figure.suptitle(title, parse_math=False)
    _explain(figure, [panel.style for panel in panels])
    return figure


def share(values: np.ndarray, among: Sequence[int]) -> str:
    """Of the pixels that have a class."""
    classed = np.count_nonzero(values != NO_LABEL)
    return f"{np.isin(values, among).sum() / classed:.1%}" if classed else "none"


def _explain(figure: Picture, styles: list[Style]) -> None:
    match style := styles[0]:
        case Composite():
            figure.supxlabel(f"{style.label}. Blank: not observed.", fontsize=9)
        case Scale():
            colours = ScalarMappable(Normalize(style.low, style.high), style.colormap)
            bar = {"label": style.label, "extend": "both", "shrink": 0.7, "pad": 0.02}
            figure.colorbar(colours, ax=figure.axes, **bar)
        case Classes():
            distinct = dict.fromkeys(each for each in styles if isinstance(each, Classes))
            names = [name for each in distinct for name in each.names]
            colours = [colour for each in distinct for colour in each.colours]
            figure.add_key(names, colours)
