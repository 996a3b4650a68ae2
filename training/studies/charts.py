"""A summary as a chart."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from ...cube.legend import class_colours
from ...cube.plotting.drawing import fitted, panel_grid, wrapped
from .spec import FigureSpec

_PANEL_INCHES = (4.4, 3.6)
_NAME_CHARACTERS = 30
_NAME_INCHES = 2.2
_LINE_INCHES = 0.17
_MARKERS = "osD^v<>"
_UNORDERED_SLICES = ("class", "fold", "seed")


def chart(spec: FigureSpec, frame: pd.DataFrame, headings: Mapping[str, str]) -> Figure:
    """Each column against `x`, against the slices of `by`, or else by row.

    Each reference has its own row of panels.
    """
    parts = list(frame.groupby("reference", sort=False))
    listed = _listed_column(spec)
    width, height = _PANEL_INCHES
    if len(spec.columns) == 1:
        width += 2
    if listed:
        width += _NAME_INCHES / len(spec.columns)
        height = 0.9 + max(_list_inches(part[listed]) for _, part in parts)
    figure, axes = panel_grid(len(parts), [""] * len(spec.columns), (width, height))
    styles = _row_styles(frame["row"])
    lines = {}
    for (reference, part), panels in zip(parts, axes, strict=True):
        for column, panel in zip(spec.columns, panels, strict=True):
            panel.grid(alpha=0.3)
            if listed:
                lines |= _draw_list(panel, part, column, listed, styles)
                panel.tick_params(labelleft=panel is panels[0])
                panel.set_xlabel(headings[column])
            else:
                lines |= _draw_series(panel, part, column, spec, styles)
                panel.set(xlabel=headings.get(spec.x or "", ""), ylabel=headings[column])
            if part[column].isna().to_numpy().all():
                panel.text(0.5, 0.5, "undefined", ha="center", transform=panel.transAxes)
        title = fitted(_title(str(reference), part), width)
        panels[0].set_title(title, loc="left", fontsize=8)
    if listed != "row":
        figure.add_key(list(lines), list(lines.values()))
    return figure


def _listed_column(spec: FigureSpec) -> str | None:
    """The names that go down the side, where there is room for many long ones."""
    if spec.x or spec.by not in ("", "class"):
        return None
    return spec.by or "row"


def _list_inches(names: Any) -> float:
    lines = max(len(wrapped(name, _NAME_CHARACTERS).splitlines()) for name in names)
    return len(set(names)) * (lines + 0.7) * _LINE_INCHES


def _row_styles(names: Sequence[str] | Any) -> dict[str, dict[str, str]]:
    return {
        name: {"color": colour, "marker": _MARKERS[at % len(_MARKERS)]}
        for at, (name, colour) in enumerate(class_colours(names).items())
    }


def _title(reference: str, part: pd.DataFrame) -> str:
    sentences = [f"Scored on {reference}."] if reference else []
    if max(part["repeats"]) > 1:
        sentences.append("Bars are one standard deviation.")
    return " ".join(sentences)


def _draw_list(
    panel: Any, part: pd.DataFrame, column: str, listed: str, styles: Mapping[str, Any]
) -> dict[str, Any]:
    """A mark for each score, beside the name in `listed`. Returns each row's line."""
    names = list(dict.fromkeys(part[listed]))
    lines = {}
    for row, own in part.groupby("row", sort=False):
        places = [names.index(name) for name in own[listed]]
        spread = own.get(f"{column}_sd")
        lines[row] = panel.errorbar(own[column], places, xerr=spread, ls="", **styles[str(row)])[0]
    panel.set_yticks(range(len(names)), [wrapped(name, _NAME_CHARACTERS) for name in names])
    panel.set_ylim(len(names) - 0.5, -0.5)
    return lines


def _draw_series(
    panel: Any, part: pd.DataFrame, column: str, spec: FigureSpec, styles: Mapping[str, Any]
) -> dict[str, Any]:
    """A line for each row, which it returns."""
    lines = {}
    for row, own in part.groupby("row", sort=False):
        across = own[spec.x or spec.by].tolist()
        spread = {"yerr": own.get(f"{column}_sd"), "xerr": own.get(f"{spec.x}_sd")}
        style = styles[str(row)] | {"linestyle": "" if spec.by in _UNORDERED_SLICES else "-"}
        lines[row] = panel.errorbar(across, own[column], **spread, elinewidth=0.7, **style)[0]
    if not spec.x:
        panel.tick_params("x", labelrotation=30)
    elif spec.by:
        _name_points(panel, part[[spec.x, column]], part[spec.by])
    return lines


def _name_points(panel: Any, points: Any, names: Any) -> None:
    """A name that would run into an earlier one is left out."""
    room = np.array([0.12 * np.ptp(panel.get_xlim()), 0.05 * np.ptp(panel.get_ylim())])
    named = []
    for point, name in zip(points.to_numpy(float), names, strict=True):
        if np.isfinite(point).all() and all((abs(point - other) > room).any() for other in named):
            panel.annotate(name, point, (4, 4), textcoords="offset points", fontsize=7)
            named.append(point)
