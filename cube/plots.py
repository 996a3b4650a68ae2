"""Drawing class maps and composites."""

from typing import TYPE_CHECKING

import numpy as np

from .features import physical
from .legend import NO_LABEL, Legend
from .sensors import S2

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def panels(*titles: str) -> tuple["Figure", list["Axes"]]:
    """A row of map panels, made without pyplot so that no window opens."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(4.6 * len(titles), 5.2), layout="constrained")
    axes = list(figure.subplots(1, len(titles), squeeze=False)[0])
    for each, title in zip(axes, titles, strict=True):
        each.set_title(title, parse_math=False)
        each.set(xticks=[], yticks=[])
    return figure, axes


def draw_classes(
    axes: "Axes", classes: np.ndarray, legend: Legend, colours: tuple[str, ...] | None = None
) -> None:
    """Unlabelled pixels are left white."""
    from matplotlib.patches import Patch

    colours = colours or legend.colours
    palette = np.full((NO_LABEL + 1, 3), 255, np.uint8)
    palette[: len(legend)] = [list(bytes.fromhex(colour[1:])) for colour in colours]
    axes.imshow(palette[classes], interpolation="nearest")
    key = axes.legend(
        handles=[Patch(color=colour) for colour in colours],
        labels=[f" {name}" for name in legend.names],  # Matplotlib hides a label that starts "_".
        loc="upper center",
        bbox_to_anchor=(0.5, 0),
        ncols=min(4, len(legend)),
        frameon=False,
        handletextpad=0.2,
        columnspacing=1,
    )
    for text in key.get_texts():
        text.set_parse_math(False)


def draw_composite(axes: "Axes", optical: np.ndarray) -> None:
    """One month's stored counts in false colour: short-wave infrared, near infrared and red."""
    bands = [S2.bands.index(band) for band in ("B11", "B08", "B04")]
    colours = physical(optical[bands], S2.scale).transpose(1, 2, 0) / (0.35, 0.55, 0.25)
    axes.imshow(np.nan_to_num(colours, nan=1).clip(0, 1), interpolation="nearest")
