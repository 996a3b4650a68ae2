"""Figures of the cube itself: its labels, its split and its classes through the season."""

import numpy as np
from matplotlib.figure import Figure

from ....cube.geo.window import Window
from ....cube.labelling.fusion import CONFLICTS, hard_labels
from ....cube.legend import Legend
from ....cube.periods import Period
from ....cube.plotting import layers, pictures
from ....cube.plotting.curves import Curve, draw_curves, usual_channels
from ....cube.plotting.drawing import draw_classes, map_grid, set_title
from ....cube.plotting.styles import Classes
from ....cube.plotting.view import View
from ....cube.sensors import S2
from ....cube.store.manifest import CHUNK
from ....cube.store.schema import TRAIN
from ....cube.store.store import Store
from ..plan import require
from ..trials import PlannedRow
from .subject import CubeSubject

_TRAJECTORIES = ("NDVI", "EVI", "LSWI", "VV", "VH")
_SAMPLED_PATCHES = 200
_PANEL_INCHES = 3.8


def label_coverage(subject: CubeSubject, _: list[PlannedRow]) -> Figure:
    """Every label source, beside the imagery of the clearest period."""
    store = subject.store
    view = _overview(store).at(clearest_period(store))
    panels = [pictures.panel_of(view, layers.labels(store, name)) for name in store.manifest.labels]
    backdrop = layers.backdrop(store)
    imagery = pictures.panel_of(view, backdrop)
    panels.append(imagery._replace(title=f"{backdrop.title}, {imagery.title}"))
    return pictures.draw(view, panels)


def split_map(subject: CubeSubject, _: list[PlannedRow]) -> Figure:
    """The training, validation and test blocks."""
    view = _overview(subject.store)
    split = subject.store.manifest.splits[subject.split]
    panel = pictures.panel_of(view, layers.find(subject.store, f"split_{subject.split}"))
    title = f"Blocks of {split.block} px, with a buffer of {split.buffer} px"
    return pictures.draw(view, [panel._replace(title=title)])


def trajectories(subject: CubeSubject, _: list[PlannedRow]) -> Figure:
    """Each class's mean through the season, over some of the training patches."""
    store = subject.store
    legend = subject.stack.legend
    periods = store.periods()
    channels = usual_channels(store, _TRAJECTORIES)
    feature_set = store.feature_set(channels)
    sums = np.zeros((len(periods), len(channels), len(legend)))
    counts = np.zeros_like(sums)
    patches = subject.patches(TRAIN)
    for at in evenly_spaced(len(patches), _SAMPLED_PATCHES):
        labels = subject.labels_in(TRAIN, patches[at])
        members = (labels.reshape(-1, 1) == np.arange(len(legend))).astype(np.float32)
        for time, period in enumerate(periods):
            values = feature_set(*store.read_bands(patches[at], [period])).reshape(
                len(channels), -1
            )
            sums[time] += np.nan_to_num(values) @ members
            counts[time] += np.isfinite(values) @ members
    means = sums / np.where(counts > 0, counts, np.nan)
    colours = layers.class_style(store, legend).colours
    curves = [Curve(*each) for each in zip(legend.names, colours, means.T, strict=True)]
    return draw_curves(periods, channels, curves, "Class means in the training patches")


def regions(subject: CubeSubject, _: list[PlannedRow]) -> Figure:
    """Over the whole cube, and in the patch where the sources conflict most."""
    require(["several-sources"], subject)
    store = subject.store
    stack = subject.stack

    def conflicts_in(window: Window) -> int:
        _, regions = hard_labels(stack.sources(window))
        return int(np.isin(regions, CONFLICTS).sum())

    patches = store.tiles(CHUNK)
    candidates = [patches[at] for at in evenly_spaced(len(patches), _SAMPLED_PATCHES)]
    patch = max(candidates, key=conflicts_in)
    titles = ["Regions", "Regions, close up", "Fused labels, close up"]
    figure, (above, below) = map_grid(2, titles, _PANEL_INCHES)
    layer = layers.conflicts(store, stack.names)
    assert isinstance(layer.style, Classes)
    for panel, view in zip(above, (_overview(store), View.whole(store).part(patch)), strict=False):
        draw_classes(panel, layer.read(view)[0], Legend(layer.style.names), layer.style.colours)
    colours = layers.class_style(store, stack.legend).colours
    draw_classes(above[2], stack.labels(patch), stack.legend, colours)
    for panel, name, source in zip(below, stack.names, stack.sources(patch), strict=False):
        draw_classes(panel, source, stack.legend, colours)
        set_title(panel, f"{name}, close up", _PANEL_INCHES)
    below[2].set_visible(len(stack.names) > 2)
    return figure


def clearest_period(store: Store) -> Period:
    """Of equally clear periods, the one nearest the middle of the season shows crops best."""
    coverage = store.manifest.coverage
    observed = {row.period: row.observed for row in coverage if row.sensor == S2.name}
    periods = store.periods()
    by_middle = sorted(periods, key=lambda period: abs(periods.index(period) - len(periods) / 2))
    return max(by_middle, key=lambda period: round(observed.get(period.name, 0), 1))


def evenly_spaced(count: int, most: int) -> list[int]:
    """Up to `most` positions among `count`."""
    return np.linspace(0, count - 1, min(count, most)).astype(int).tolist()


def _overview(store: Store) -> View:
    return pictures.sampled(View.whole(store))
