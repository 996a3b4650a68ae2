"""Drawing class maps and composites. Matplotlib is imported for the first figure."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, cast

import numpy as np
from rich.cells import cell_len

from ..legend import NO_LABEL, Legend, rgb

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from odc.geo.geobox import GeoBox

    from .figure import Picture

# The bands shown as red, green and blue, and the reflectance at which each is brightest.
TRUE_COLOUR = {"B04": 0.2, "B03": 0.2, "B02": 0.2}
FALSE_COLOUR = {"B11": 0.35, "B08": 0.55, "B04": 0.25}

_MAP_INCHES = 4.6
_TITLE_LINE_INCHES = 0.2
_TITLE_CHARACTERS_AN_INCH = 10.5


def panel_grid(
    rows: int, titles: Sequence[str], size: tuple[float, float]
) -> tuple[Picture, np.ndarray]:
    """A figure, and its axes shaped (row, column): panels of `size` inches under their titles."""
    from .figure import Picture

    width, height = size
    figure = Picture((width * len(titles), height * rows + title_inches(titles, width)))
    axes = figure.subplots(rows, len(titles), squeeze=False)
    for panel, title in zip(axes[0], titles, strict=True):
        set_title(panel, title, width)
    return figure, axes


def map_grid(rows: int, titles: Sequence[str], side: float) -> tuple[Picture, np.ndarray]:
    """A `panel_grid` of square panels without ticks."""
    figure, axes = panel_grid(rows, titles, (side, side))
    for panel in axes.flat:
        panel.set(xticks=[], yticks=[])
    return figure, axes


def panels(*titles: str) -> tuple[Picture, list[Axes]]:
    """One row of map panels."""
    figure, axes = map_grid(1, titles, _MAP_INCHES)
    return figure, list(axes[0])


def set_title(axes: Axes, title: str, inches: float) -> None:
    """A title that is wrapped to a panel of this width."""
    axes.set_title(fitted(title, inches), fontsize=11)


def title_inches(titles: Sequence[str], inches: float) -> float:
    """The height that the longest of these titles needs over a panel of this width."""
    lines = max(len(fitted(title, inches).splitlines()) for title in titles)
    return (lines + 1) * _TITLE_LINE_INCHES


def draw_coordinates(axes: Axes, unit: str, inches: float = _MAP_INCHES) -> None:
    """A few round map coordinates, along the outer edges of a grid of panels this wide."""
    axes.set_xlabel(f"x ({unit})", fontsize=8)
    axes.set_ylabel(f"y ({unit})", fontsize=8)
    axes.ticklabel_format(style="plain", useOffset=False)
    axes.tick_params(labelsize=8)
    axes.locator_params(nbins=min(4, int(inches)), steps=[1, 2, 5, 10])
    axes.label_outer(remove_inner_ticks=True)


def ground_aspect(grid: GeoBox) -> float:
    """How much longer a unit of y is than one of x: degrees of longitude shrink towards a pole."""
    if not (grid.crs and grid.crs.geographic):
        return 1
    _, south, _, north = grid.boundingbox
    return 1 / math.cos(math.radians((south + north) / 2))


def fitted(title: str, inches: float) -> str:
    """A title or an axis label in lines no longer than this."""
    return wrapped(title, int(inches * _TITLE_CHARACTERS_AN_INCH))


def wrapped(text: str, width: int) -> str:
    """In lines of about `width` Latin characters. A Chinese character counts as two."""
    lines = []
    for line in text.splitlines():
        characters = width * len(line) // max(cell_len(line), 1)
        lines += textwrap.wrap(line, max(characters, 1))
    return "\n".join(lines)


def palette(colours: Sequence[str]) -> np.ndarray:
    """A table from pixel values to RGB. Unlabelled pixels are white."""
    table = np.full((NO_LABEL + 1, 3), 255, np.uint8)
    table[: len(colours)] = [rgb(colour) for colour in colours]
    return table


def stretched(reflectance: np.ndarray, ceilings: Mapping[str, float]) -> np.ndarray:
    """Three bands as RGB, shaped (y, x, 3). Unobserved pixels are white."""
    colours = reflectance.transpose(1, 2, 0) / np.array(list(ceilings.values()), np.float32)
    return (np.nan_to_num(colours, nan=1).clip(0, 1) * 255).astype(np.uint8)


def draw_classes(
    axes: Axes,
    classes: np.ndarray,
    legend: Legend,
    colours: Sequence[str] | None = None,
    extent: tuple[float, float, float, float] | None = None,
) -> None:
    """A class map in a panel of a `Picture`, with its key under the figure.

    `extent` is (west, east, south, north), for a panel with map coordinates.
    """
    colours = colours or legend.colours
    axes.imshow(palette(colours)[classes], interpolation="nearest", extent=extent)
    cast("Picture", axes.figure).add_key(legend.names, colours)
