"""Layers side by side, with their keys and map coordinates."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import shapely
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from pyproj import CRS

from ..common.errors import CubeError
from ..common.stored_files import StoredFile
from ..geo.projection import moved
from ..legend import NO_LABEL, Legend
from ..sensors import Sensor
from . import layers
from .drawing import draw_coordinates, ground_aspect, set_title, title_inches
from .figure import Picture
from .layers import RasterLayer
from .maps import is_exact, is_quality_path, quality_beside
from .styles import DIFFERENCES, QUALITY, Classes, Rgb, Scale, Style
from .view import View

SIDE = 1024
"""The most pixels along a panel's side."""
_MOST_ACROSS = 4
# Beyond this many, panels are smaller: more go in a row, and each has half the pixels each way.
_MOST_LARGE_PANELS = 12
_MOST_SMALL_ACROSS = 6
_DOUBTFUL_CODES = range(1, len(QUALITY.names))
_ROW_INCHES = 12
_WIDEST_PANEL_INCHES = 6.5


class Panel(NamedTuple):
    title: str
    values: np.ndarray
    """Shaped (band, y, x)."""
    style: Style


def sampled(view: View, panels: int = 1) -> View:
    """The view, in no more pixels than one of so many panels can show."""
    return view.thinned(SIDE if panels <= _MOST_LARGE_PANELS else SIDE // 2)


def panel_of(view: View, layer: RasterLayer) -> Panel:
    """A layer in the view's first period."""
    style = layer.require_style()
    title = view.periods[0].name if layer.by_period else layer.title
    return Panel(title, layer.read(view), style)


def show(view: View, layer: RasterLayer) -> Picture:
    """A panel for each period, or just one if the layer has no periods."""
    if not layer.by_period:
        return side_by_side(view, [layer])
    view = sampled(view, len(view.periods))
    panels = [panel_of(view.at(period), layer) for period in view.periods]
    return draw(view, panels, layer.title)


def side_by_side(view: View, shown: Sequence[RasterLayer]) -> Picture:
    """A panel for each layer, in the view's first period."""
    view = sampled(view)
    return draw(view, [panel_of(view, layer) for layer in shown])


def gaps(view: View, sensor: Sensor) -> Picture:
    """Each period's acquisitions, with the share of the region that had none."""
    if sensor.name not in view.store.manifest.sensors:
        held = view.store.manifest.sensors[0]
        raise CubeError(f'The cube has no {sensor.title} data. Pass sensor="{held}".')
    view = sampled(view, len(view.periods))
    layer = layers.gaps(sensor)
    panels = []
    for period in view.periods:
        panel = panel_of(view.at(period), layer)
        panels.append(_with_share(panel, [0], "unseen"))
    return draw(view, panels, layer.title)


def conflicts(view: View, sources: Sequence[str]) -> Picture:
    """Where label sources agree and differ, with the share of their pixels in conflict."""
    view = sampled(view)
    panel = panel_of(view, layers.conflicts(view.store, sources))
    codes = [at for at, name in enumerate(_classes(panel).names) if name.startswith("conflict, ")]
    return draw(view, [_with_share(panel, codes, "of labelled pixels")])


def prediction(
    view: View, paths: Sequence[StoredFile], source: str | None, quality: bool
) -> Picture:
    """A label source, the maps, where a single map differs from it, and the maps' quality."""
    view = sampled(view)
    class_maps = [path for path in paths if not is_quality_path(path)]
    qualities = [path for path in paths if is_quality_path(path)]
    if quality:
        qualities += [each for path in class_maps for each in quality_beside(path)]
    shown = layers.maps(view.store, list(dict.fromkeys([*class_maps, *qualities])))
    map_panels = [panel_of(view, layer) for layer in shown]
    panels = [_marked_if_empty(panel) for panel in map_panels if panel.style != QUALITY]
    if source:
        reference = panel_of(view, layers.labels(view.store, source))
        if len(panels) == 1 and is_exact(view):
            panels.append(_differences(reference, panels[0]))
        panels.insert(0, _marked_if_empty(reference))
    qualities_shown = [panel for panel in map_panels if panel.style == QUALITY]
    panels += [_with_share(panel, _DOUBTFUL_CODES, "doubtful") for panel in qualities_shown]
    return draw(view, panels)


def draw(view: View, panels: Sequence[Panel], title: str = "") -> Picture:
    """Panels of one view in rows, with its coordinates, its region's outline and their keys."""
    most_across = _MOST_ACROSS if len(panels) <= _MOST_LARGE_PANELS else _MOST_SMALL_ACROSS
    rows = math.ceil(len(panels) / most_across)
    across = math.ceil(len(panels) / rows)
    unit = CRS(view.lattice.crs).axis_info[0].unit_name
    west, south, east, north = view.grid.boundingbox
    aspect = ground_aspect(view.grid)
    width = min(_WIDEST_PANEL_INCHES, _ROW_INCHES / across)
    height = width * np.clip(aspect * (north - south) / (east - west), 0.3, 1.3)
    height += title_inches([panel.title for panel in panels], width)
    figure = Picture((across * width + 1, rows * height + 0.7))
    grid = figure.subplots(rows, across, sharex=True, sharey=True, squeeze=False).ravel()
    for spare in grid[len(panels) :]:
        spare.remove()
    border = shapely.boundary(moved(view.store.outline, view.store.grid.transform))
    lines = [shapely.get_coordinates(line).T for line in shapely.get_parts(border)]
    for axes, panel in zip(grid, panels, strict=False):
        colours = panel.style.paint(panel.values)
        axes.imshow(colours, extent=(west, east, south, north), aspect=aspect, interpolation="none")
        for line in lines:
            axes.plot(*line, color="#555", linewidth=0.5, scalex=False, scaley=False)
        set_title(axes, panel.title, width)
        draw_coordinates(axes, unit, width)
    if title:
        figure.suptitle(title)
    _explain(figure, [panel.style for panel in panels])
    return figure


def _classes(panel: Panel) -> Classes:
    assert isinstance(panel.style, Classes)
    return panel.style


def _with_share(panel: Panel, codes: Sequence[int], meaning: str) -> Panel:
    """Its title gives the share of these codes among the pixels that have one."""
    classed = np.count_nonzero(panel.values != NO_LABEL)
    if not classed:
        return _marked_if_empty(panel)
    share = np.isin(panel.values, codes).sum() / classed
    return panel._replace(title=f"{panel.title}: {share:.1%} {meaning}")


def _marked_if_empty(panel: Panel) -> Panel:
    if (panel.values != NO_LABEL).any():
        return panel
    return panel._replace(title=f"{panel.title}: no pixel here")


def _differences(reference: Panel, predicted: Panel) -> Panel:
    """Classes are compared by name."""
    scored = (reference.values != NO_LABEL) & (predicted.values != NO_LABEL)
    map_legend = Legend(_classes(predicted).names)
    label_legend = Legend(_classes(reference).names)
    differs = map_legend.lookup_into(label_legend)[predicted.values] != reference.values
    title = "No label overlaps the map, so nothing is compared"
    if scored.any():
        title = f"{differs[scored].mean():.1%} differ, training blocks included"
    return Panel(title, np.where(scored, differs, np.uint8(NO_LABEL)), DIFFERENCES)


def _explain(figure: Picture, styles: Sequence[Style]) -> None:
    """A caption or a colour bar for imagery, and keys in which each class appears once."""
    match styles[0]:
        case Rgb() as rgb:
            figure.supxlabel(f"{rgb.label}. Blank: not observed.", fontsize=9)
        case Scale() as scale:
            colours = ScalarMappable(Normalize(scale.low, scale.high), scale.colormap)
            bar = {"label": scale.label, "extend": "both", "shrink": 0.7, "pad": 0.02}
            figure.colorbar(colours, ax=figure.axes, **bar)
    own_keys = [style for style in (DIFFERENCES, QUALITY) if style in styles]
    classes: dict[str, str] = {}
    for style in styles:
        if isinstance(style, Classes) and style not in own_keys:
            classes.update(zip(style.names, style.colours, strict=True))
    figure.add_key(list(classes), list(classes.values()))
    for style in own_keys:
        figure.add_key(style.names, style.colours)
