"""Drawing class maps and composites."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ..features import physical
from ..legend import NO_LABEL, Legend
from ..sensors import S2

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# The bands shown as red, green and blue, and the reflectance at which each is brightest.
TRUE_COLOUR = {"B04": 0.2, "B03": 0.2, "B02": 0.2}
FALSE_COLOUR = {"B11": 0.35, "B08": 0.55, "B04": 0.25}


def panels(*titles: str) -> tuple["Figure", list["Axes"]]:
    """A row of map panels, made without pyplot so that no window opens."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(4.6 * len(titles), 5.2), layout="constrained")
    axes = list(figure.subplots(1, len(titles), squeeze=False)[0])
    for each, title in zip(axes, titles, strict=True):
        each.set_title(title, parse_math=False)
        each.set(xticks=[], yticks=[])
    return figure, axes


def palette(colours: Sequence[str]) -> np.ndarray:
    """A table from pixel values to RGB. Unlabelled pixels are white."""
    table = np.full((NO_LABEL + 1, 3), 255, np.uint8)
    table[: len(colours)] = [list(bytes.fromhex(colour[1:])) for colour in colours]
    return table


def stretched(reflectance: np.ndarray, ceilings: Mapping[str, float]) -> np.ndarray:
    """Three bands as RGB, shaped (y, x, 3). Unobserved pixels are white."""
    colours = reflectance.transpose(1, 2, 0) / np.array(list(ceilings.values()), np.float32)
    return (np.nan_to_num(colours, nan=1).clip(0, 1) * 255).astype(np.uint8)


def draw_key(
    owner: "Axes | Figure", names: Sequence[str], colours: Sequence[str], **placing: Any
) -> None:
    """A legend whose names stay text."""
    from matplotlib.patches import Patch

    key = owner.legend(
        handles=[Patch(color=colour) for colour in colours],
        labels=[f" {name}" for name in names],  # Matplotlib hides a label that starts "_".
        frameon=False,
        handletextpad=0.2,
        columnspacing=1,
        **placing,
    )
    for text in key.get_texts():
        text.set_parse_math(False)


def draw_classes(
    axes: "Axes", classes: np.ndarray, legend: Legend, colours: tuple[str, ...] | None = None
) -> None:
    colours = colours or legend.colours
    axes.imshow(palette(colours)[classes], interpolation="nearest")
    across = min(4, len(legend))
    draw_key(axes, legend.names, colours, loc="upper center", bbox_to_anchor=(0.5, 0), ncols=across)


def draw_composite(axes: "Axes", optical: np.ndarray) -> None:
    """One month's stored counts in false colour: short-wave infrared, near infrared and red."""
    reflectance = physical(optical[[S2.bands.index(band) for band in FALSE_COLOUR]], S2.scale)
    axes.imshow(stretched(reflectance, FALSE_COLOUR), interpolation="nearest")
