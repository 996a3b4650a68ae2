"""Figures of the cube itself: its labels, its split and its classes through the season."""

import calendar
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from ....cube.features import CHANNELS
from ....cube.geo.window import Window
from ....cube.labelling.fusion import CONFLICTS, hard_labels
from ....cube.legend import NO_LABEL, Legend
from ....cube.plots import draw_classes, draw_composite
from ....cube.sensors import NODATA
from ....cube.store.manifest import CHUNK
from ....cube.store.schema import SUBSETS, TRAIN
from ....cube.store.store import Store
from ..display import grid, map_grid
from ..plan import require
from ..trials import Entry
from .subject import CubeSubject

_OVERVIEW_SIDE = 800
_TRAJECTORIES = ("NDVI", "EVI", "LSWI", "VV", "VH")
_TRAJECTORY_PATCHES = 200
_REGIONS = Legend(("agreement", "one source", "supported conflict", "unsupported conflict"))
_REGION_COLOURS = ("#8fc9a0", "#9ecae1", "#f2b134", "#c1121f")
_REGION_SHOWN = np.array([NO_LABEL, 0, 1, 1, 1, 2, 3], np.uint8)


def label_coverage(subject: CubeSubject, _: list[Entry]) -> Figure:
    store, month = subject.store, clearest_month(subject.store)
    sources = store.manifest.labels
    figure, (axes,) = map_grid(1, [f"Sentinel-2, {month}", *sources], 3.8)
    optical = _overview(store, lambda tile: store.counts(tile, [month])[0][0], NODATA)
    draw_composite(axes[0], optical)
    for panel, (name, source) in zip(axes[1:], sources.items(), strict=True):
        draw_classes(panel, _overview(store, store.labels(name).read), source.legend)
    return figure


def split_map(subject: CubeSubject, _: list[Entry]) -> Figure:
    store, split = subject.store, subject.store.manifest.splits[subject.split]
    title = f"Blocks of {split.block} px, with a buffer of {split.buffer} px"
    figure, ((panel,),) = map_grid(1, [title], 6)
    subsets = _overview(store, store.split(subject.split).read)
    draw_classes(panel, subsets, Legend(tuple(SUBSETS)), ("#9ecae1", "#f2b134", "#d1495b"))
    return figure


def trajectories(subject: CubeSubject, _: list[Entry]) -> Figure:
    months, legend = subject.store.months(), subject.stack.legend
    patches = replace(subject.data.patches(TRAIN, months, subject.recipe), features=True)
    channels = [CHANNELS.index(name) for name in _TRAJECTORIES]
    sums = np.zeros((2, len(months), len(channels), len(legend)))
    for number in spread(len(patches), _TRAJECTORY_PATCHES):
        patch = patches[number]
        values = patch["features"][:, channels].reshape(len(months), len(channels), -1)
        members = (patch["labels"].reshape(-1, 1) == np.arange(len(legend))).astype(np.float32)
        sums += np.stack([np.nan_to_num(values), np.isfinite(values)]) @ members
    means = sums[0] / np.where(sums[1] > 0, sums[1], np.nan)
    figure, (axes,) = grid(
        1, [name + ", dB" * (name[0] == "V") for name in _TRAJECTORIES], (2.8, 2.8)
    )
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

    def read(window: Window) -> np.ndarray:
        return hard_labels(stack.sources(window))[1]

    patches = store.tiles(CHUNK)
    sample = [patches[number] for number in spread(len(patches), _TRAJECTORY_PATCHES)]
    patch = max(sample, key=lambda window: np.isin(read(window), CONFLICTS).sum())
    sources = stack.sources(patch)
    labels, codes = hard_labels(sources)
    figure, (above, below) = map_grid(
        2, ["Regions", "Regions, close up", "Fused labels, close up"], 3.8
    )
    draw_classes(above[0], _REGION_SHOWN[_overview(store, read, 0)], _REGIONS, _REGION_COLOURS)
    draw_classes(above[1], _REGION_SHOWN[codes], _REGIONS, _REGION_COLOURS)
    draw_classes(above[2], labels, stack.legend)
    for panel, name, source in zip(below, stack.names, sources, strict=False):
        draw_classes(panel, source, stack.legend)
        panel.set_title(f"{name}, close up", fontsize=11)
    below[2].set_visible(len(sources) > 2)
    return figure


def clearest_month(store: Store) -> str:
    seen = {row.month: row.observed for row in store.manifest.coverage if row.sensor == "s2"}
    months = store.months()
    # Of equally clear months, the one nearest the middle of the season shows crops best.
    by_middle = sorted(months, key=lambda month: abs(months.index(month) - len(months) / 2))
    return max(by_middle, key=lambda month: round(seen.get(month, 0), 1))


def spread(count: int, most: int) -> Sequence[int]:
    """Up to `most` positions, evenly spaced."""
    return np.linspace(0, count - 1, min(count, most)).astype(int).tolist()


def _overview(store: Store, read: Callable[[Window], Any], empty: int = NO_LABEL) -> np.ndarray:
    """Every so many pixels of the whole cube, read a tile at a time."""
    step = math.ceil(max(store.manifest.shape) / _OVERVIEW_SIDE)
    shape, whole = [-(-size // step) for size in store.manifest.shape], None
    for tile in store.tiles():
        part = read(tile)[..., -tile.top % step :: step, -tile.left % step :: step]
        if whole is None:
            whole = np.full((*part.shape[:-2], *shape), empty, part.dtype)
        whole[..., *Window(*(-(-edge // step) for edge in tile)).slices] = part
    assert whole is not None
    return whole
