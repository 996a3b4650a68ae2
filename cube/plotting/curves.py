"""Channels through the season: of each class, a field or a pixel."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..common.errors import CubeError, unknown
from ..legend import NO_LABEL, Legend, class_name
from ..periods import Period
from ..store.store import Store
from . import layers
from .channels import Names, axis_label, find_channels, held_channels, read_channels
from .drawing import fitted
from .figure import Picture
from .places import pixels_at
from .view import View

_SIDE = 768
"""Larger views are sampled."""
_USUAL_CHANNELS = ("NDVI", "LSWI", "VH")
_MOST_ACROSS = 3
_MOST_TICKS = 6
_MOST_SHARES = 4
# More bands of quartiles than this would hide each other.
_MOST_BANDS = 8
_PLACE_COLOUR = "#1b4965"


class Curve(NamedTuple):
    """A group of pixels through the season. Its arrays are shaped (channel, period)."""

    name: str
    colour: str
    values: np.ndarray
    spread: tuple[np.ndarray, np.ndarray] | None = None
    """The lower and upper edges of a band around the values."""


def trajectories(view: View, channels: Names, source: str, classes: Names = None) -> Picture:
    """The median of each class of a label source, or of those named."""
    sample = view.thinned(_SIDE)
    legend = view.store.manifest.labels[source].legend
    colours = layers.class_style(view.store, legend).colours
    labels = layers.labels(view.store, source).read(sample).ravel()
    members = {code: np.flatnonzero(labels == code) for code in _codes(legend, classes)}
    members = {code: pixels for code, pixels in members.items() if pixels.size}
    if not members:
        remedy = "Select another area." if sample == view else "Select a smaller area, around some."
        raise CubeError(f"Found no pixel with a label from '{source}' here. {remedy}")

    chosen = find_channels(view.store, channels) or usual_channels(view.store)
    quartiles = _quartiles(sample, chosen, list(members.values()))
    with_bands = len(members) <= _MOST_BANDS
    curves = []
    for (code, pixels), (lower, median, upper) in zip(members.items(), quartiles, strict=True):
        name = f"{legend.names[code]} ({pixels.size:,} px)"
        curves.append(Curve(name, colours[code], median, (lower, upper) if with_bands else None))
    statistic = "median and quartiles" if with_bands else "median"
    population = "their pixels" if sample == view else "a sample of their pixels"
    title = f"Classes of '{source}': {statistic} of {population}"
    return draw_curves(view.periods, chosen, curves, title)


def history(view: View, place: Any, channels: Names) -> Picture:
    """One curve for all the pixels of a place, under the labels that they have."""
    sample, inside = pixels_at(view, place, _SIDE)
    count = np.count_nonzero(inside)
    lines = ["One pixel" if count == 1 else f"Median and quartiles of {count:,} pixels"]
    for name, source in view.store.manifest.labels.items():
        (labels,) = layers.labels(view.store, name).read(sample)
        lines.append(f"{name}: {_shares(labels[inside], source.legend)}")
    chosen = find_channels(view.store, channels) or usual_channels(view.store)
    lower, median, upper = _quartiles(sample, chosen, [np.flatnonzero(inside)])[0]
    curve = Curve("", _PLACE_COLOUR, median, (lower, upper))
    return draw_curves(view.periods, chosen, [curve], "\n".join(lines))


def usual_channels(store: Store, wanted: Sequence[str] = _USUAL_CHANNELS) -> list[str]:
    """Those of `wanted` that the cube has, or else its first channels."""
    held = held_channels(store)
    return [name for name in wanted if name in held] or held[:_MOST_ACROSS]


def draw_curves(
    periods: Sequence[Period], channels: Sequence[str], curves: Sequence[Curve], title: str
) -> Picture:
    """A panel for each channel, with a key of the curves that have names."""
    across = min(len(channels), _MOST_ACROSS)
    down = math.ceil(len(channels) / across)
    width = max(4 * across, 7)
    title = fitted(title, width)
    figure = Picture((width, 3 * down + 0.2 * len(title.splitlines())))
    figure.suptitle(title, fontsize=11)
    days = [period.start.toordinal() for period in periods]
    ticks = _ticks(periods)
    marker_size = 6 if len(periods) <= _MOST_TICKS and len(curves) <= _MOST_BANDS else 3
    for at, channel in enumerate(channels):
        axes = figure.add_subplot(down, across, at + 1, ylabel=axis_label(channel))
        for curve in curves:
            if curve.spread:
                lower, upper = curve.spread
                axes.fill_between(days, lower[at], upper[at], color=curve.colour, alpha=0.2, lw=0)
            axes.plot(days, curve.values[at], "o-", color=curve.colour, markersize=marker_size)
        axes.set_xticks(
            [*ticks], [*ticks.values()], rotation=30, ha="right", rotation_mode="anchor"
        )
        axes.spines[["top", "right"]].set_visible(False)
    named = [curve for curve in curves if curve.name]
    figure.add_key([curve.name for curve in named], [curve.colour for curve in named])
    return figure


def _ticks(periods: Sequence[Period]) -> dict[int, str]:
    """The days and names of periods that lie far enough apart to be read."""
    least_days = (periods[-1].start - periods[0].start).days / _MOST_TICKS
    ticks: dict[int, str] = {}
    for period in periods:
        day = period.start.toordinal()
        if not ticks or day - max(ticks) >= least_days:
            ticks[day] = period.name
    return ticks


def _codes(legend: Legend, classes: Names) -> Sequence[int]:
    if classes is None:
        return range(len(legend))
    if isinstance(classes, str):
        classes = [classes] if class_name(classes) in legend.names else classes.split(",")
    for name in classes:
        if class_name(name) not in legend.names:
            raise unknown("class", name, legend.names)
    return [legend.position(name) for name in classes]


def _quartiles(view: View, channels: Sequence[str], groups: Sequence[np.ndarray]) -> np.ndarray:
    """Shaped (group, quartile, channel, period). A group lists positions in the flattened view."""
    quartiles = np.full((len(groups), 3, len(channels), len(view.periods)), np.nan)
    for time, period in enumerate(view.periods):
        images = read_channels(view.at(period), channels).reshape(len(channels), -1)
        for group, channel in np.ndindex(len(groups), len(channels)):
            values = images[channel, groups[group]]
            observed = values[~np.isnan(values)]
            if observed.size:
                quartiles[group, :, channel, time] = np.percentile(observed, (25, 50, 75))
    return quartiles


def _shares(labels: np.ndarray, legend: Legend) -> str:
    """The class of these pixels, or the shares of their commonest classes."""
    names = dict(enumerate(legend.names)) | {NO_LABEL: "no label"}
    codes, counts = np.unique(labels, return_counts=True)
    found = [names[code] for code in codes.tolist()]
    if len(found) == 1:
        return found[0]
    order = np.argsort(-counts, kind="stable")
    shares = counts / counts.sum()
    parts = [f"{found[at]} ({shares[at]:.0%})" for at in order[:_MOST_SHARES]]
    rest = order[_MOST_SHARES:]
    if rest.size:
        parts.append(f"{rest.size} more ({shares[rest].sum():.0%})")
    return ", ".join(parts)
