"""Figures of the cube itself: its labels, its split and its classes through the season."""

import calendar
from dataclasses import replace

import numpy as np
from matplotlib.figure import Figure

from ....cube.features import CHANNELS
from ....cube.geo.window import Window
from ....cube.labelling.fusion import CONFLICTS, hard_labels
from ....cube.legend import Legend
from ....cube.plotting import layers, pictures
from ....cube.plotting.drawing import draw_classes
from ....cube.plotting.styles import Classes
from ....cube.plotting.view import View
from ....cube.store.manifest import CHUNK
from ....cube.store.schema import TRAIN
from ....cube.store.store import Store
from ..display import grid, map_grid
from ..plan import require
from ..trials import Entry
from .subject import CubeSubject

_TRAJECTORIES = ("NDVI", "EVI", "LSWI", "VV", "VH")
_SAMPLED_PATCHES = 200


def label_coverage(subject: CubeSubject, _: list[Entry]) -> Figure:
    store, sources = subject.store, list(subject.store.manifest.labels)
    view, legend = _overview(store), layers.shared_legend(store, sources)
    shown = [layers.labels(store, name, legend) for name in sources]
    panels = [pictures.panels_of(view, layer)[0] for layer in shown]
    if "s2" in subject.has:
        clearest = view.during(clearest_month(store))
        (panel,) = pictures.panels_of(clearest, layers.find(store, "false_colour"))
        panels.append(panel._replace(title=f"Sentinel-2, {panel.title}"))
    return pictures.draw(view, panels)


def split_map(subject: CubeSubject, _: list[Entry]) -> Figure:
    view, split = _overview(subject.store), subject.store.manifest.splits[subject.split]
    (panel,) = pictures.panels_of(view, layers.find(subject.store, f"split_{subject.split}"))
    title = f"Blocks of {split.block} px, with a buffer of {split.buffer} px"
    return pictures.draw(view, [panel._replace(title=title)])


def trajectories(subject: CubeSubject, _: list[Entry]) -> Figure:
    months, legend = subject.store.months(), subject.stack.legend
    patches = replace(subject.data.patches(TRAIN, months, subject.recipe), features=True)
    channels = [CHANNELS.index(name) for name in _TRAJECTORIES]
    sums = np.zeros((2, len(months), len(channels), len(legend)))
    for number in spread(len(patches), _SAMPLED_PATCHES):
        patch = patches[number]
        values = patch["features"][:, channels].reshape(len(months), len(channels), -1)
        members = (patch["labels"].reshape(-1, 1) == np.arange(len(legend))).astype(np.float32)
        sums += np.stack([np.nan_to_num(values), np.isfinite(values)]) @ members
    means = sums[0] / np.where(sums[1] > 0, sums[1], np.nan)
    figure, (axes,) = grid(1, [*map(layers.axis_label, _TRAJECTORIES)], (2.8, 2.8))
    names = [calendar.month_abbr[int(month[5:])] for month in months]
    for panel, lines in zip(axes, means.transpose(1, 2, 0), strict=True):
        for line, name, colour in zip(lines, legend.names, legend.colours, strict=True):
            panel.plot(names, line, marker="o", color=colour, label=f" {name}")
    axes[0].legend()
    return figure


def regions(subject: CubeSubject, _: list[Entry]) -> Figure:
    """Over the whole cube, and in the patch where the sources conflict most."""
    require(["several-sources"], subject)
    store, stack = subject.store, subject.stack

    def conflicts_in(window: Window) -> int:
        return np.isin(hard_labels(stack.sources(window))[1], CONFLICTS).sum()

    patches = store.tiles(CHUNK)
    patch = max((patches[at] for at in spread(len(patches), _SAMPLED_PATCHES)), key=conflicts_in)
    titles = ["Regions", "Regions, close up", "Fused labels, close up"]
    figure, (above, below) = map_grid(2, titles, 3.8)
    layer = layers.conflicts(store, stack.names)
    assert isinstance(layer.style, Classes)
    for panel, view in zip(above, (_overview(store), View.whole(store).part(patch)), strict=False):
        draw_classes(panel, layer.read(view)[0], Legend(layer.style.names), layer.style.colours)
    draw_classes(above[2], stack.labels(patch), stack.legend)
    for panel, name, source in zip(below, stack.names, stack.sources(patch), strict=False):
        draw_classes(panel, source, stack.legend)
        panel.set_title(f"{name}, close up", fontsize=11)
    below[2].set_visible(len(stack.names) > 2)
    return figure


def clearest_month(store: Store) -> str:
    seen = {row.month: row.observed for row in store.manifest.coverage if row.sensor == "s2"}
    months = store.months()
    # Of equally clear months, the one nearest the middle of the season shows crops best.
    by_middle = sorted(months, key=lambda month: abs(months.index(month) - len(months) / 2))
    return max(by_middle, key=lambda month: round(seen.get(month, 0), 1))


def spread(count: int, most: int) -> list[int]:
    """Up to `most` positions, evenly spaced."""
    return np.linspace(0, count - 1, min(count, most)).astype(int).tolist()


def _overview(store: Store) -> View:
    return View.whole(store).thinned(pictures.SIDE)
