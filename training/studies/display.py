"""A summary as text for a reader, or as a chart."""

import textwrap
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from pydantic import BaseModel

from ...cube.common.console import cell_text
from ...cube.plotting.drawing import map_grid  # noqa
from ...cube.plotting.drawing import panel_grid as grid
from . import spec

_COUNTS = ("parameters", "pixels", "parcels")
_COARSE = ("training_", "inference_", "lead_time_gain")
_KEY_PLACES = {1: ["center"], 2: ["left", "right"], 3: ["left", "center", "right"]}


class Shown(BaseModel):
    caption: str
    header: list[str]
    cells: list[list[str]]
    names: int = 1


def shown(table: spec.Table, frame: pd.DataFrame, titles: Mapping[str, str]) -> Iterator[Shown]:
    """One table for each reference, so that rows scored on different ones never stand together."""
    if table.measure:
        cells = [[cell_text(value) for value in line] for line in frame.to_numpy(object).tolist()]
        yield Shown(caption="", header=list(frame), cells=cells)
        return
    for reference, part in frame.groupby("reference", sort=False):
        text = part.filter(["row", table.by]).rename(columns=str.capitalize)
        caption, names = _caption(str(reference), part), text.shape[1]
        for column in table.columns:
            if part[column].notna().to_numpy().any() or len(table.columns) == 1:
                text[titles[column]] = [_cell(line, column) for _, line in part.iterrows()]
        for column in table.columns:
            if (name := f"{column}_difference") in part and part[name].notna().to_numpy().any():
                text[f"Δ {titles[column]}"] = [
                    _cell(line, name, "+") if isinstance(line["baseline"], str) else ""
                    for _, line in part.iterrows()
                ]
        if table.by and text.shape[1] == 3 and not text.duplicated(list(text)[:2]).any():
            row, by, value = text
            wide = text.pivot(index=row, columns=by, values=value).fillna("")
            text = wide.loc[text[row].unique(), text[by].unique()].reset_index()
            names = 1
        yield Shown(caption=caption, header=list(text), cells=text.to_numpy().tolist(), names=names)


def _caption(reference: str, part: pd.DataFrame) -> str:
    sentences = [f"Scored on {reference}."] if reference else []
    fewest, most = min(part["repeats"]), max(part["repeats"])
    if most > 1:
        count = most if fewest == most else f"{fewest} to {most}"
        sentences.append(f"Mean ± standard deviation of {count} repeats.")
    elif most:
        sentences.append("One repeat, so no spread.")
    if "baseline" in part and len(baseline := part["baseline"].dropna()):
        sentences.append(f"Δ is the row less {baseline.iloc[0]}, with a paired 95% interval.")
    return " ".join(sentences)


def _cell(line: Any, column: str, sign: str = "") -> str:
    value, spread, low, high = (line.get(column + end) for end in ("", "_sd", "_low", "_high"))
    if pd.isna(value):
        return "undefined"
    digits = 0 if column.startswith(_COUNTS) else 1 if column.startswith(_COARSE) else 3
    style = f"{sign},.{digits}f"
    text = f"{value:{style}}"
    if pd.notna(spread) and (digits or spread):
        text += f" ± {spread:{style}}"
    return text + (f" [{low:{style}}, {high:{style}}]" if pd.notna(low) else "")


def gather_keys(figure: Figure) -> None:
    """Replace the panels' own keys with each distinct one, once, under the figure."""
    distinct: dict[tuple[str, ...], dict[str, Any]] = {}
    for panel in figure.axes:
        if key := panel.get_legend():
            names = tuple(text.get_text() for text in key.get_texts())
            distinct[names] = dict(zip(names, key.legend_handles, strict=True))
            key.remove()
    keys = [*distinct.values()]
    if len(keys) not in _KEY_PLACES:
        keys = [{name: handle for key in keys for name, handle in key.items()}]
    for key, place in zip(filter(None, keys), _KEY_PLACES[len(keys)], strict=False):
        room = 0.9 * figure.get_figwidth() / len(keys) / (0.6 + 0.08 * max(map(len, key)))
        placing = {"loc": f"outside lower {place}", "ncols": max(1, min(int(room), len(key)))}
        figure.legend([*key.values()], [*key], frameon=False, **placing)


def chart(figure: spec.Figure, frame: pd.DataFrame, titles: Mapping[str, str]) -> Figure:
    """Each column against `x`, against the slices of `by`, or else by row. Each reference has its
    own panels."""
    parts, by_row = list(frame.groupby("reference", sort=False)), not (figure.x or figure.by)
    height = 0.9 + 0.3 * max(len(part) for _, part in parts) if by_row else 3.6
    width = 4.4 + (2.2 if by_row else 0) / len(figure.columns) + 2 * (len(figure.columns) == 1)
    drawn, axes = grid(len(parts), [""] * len(figure.columns), (width, height))
    names = list(dict.fromkeys(frame["row"]))
    for (reference, part), line in zip(parts, axes, strict=True):
        for column, panel in zip(figure.columns, line, strict=True):
            panel.grid(alpha=0.3)
            if by_row:
                places = -np.arange(len(part))
                panel.errorbar(part[column], places, xerr=part.get(f"{column}_sd"), fmt="o")
                panel.set_yticks(places, part["row"] if panel is line[0] else [""] * len(part))
                panel.set(xlabel=titles[column], ylim=(0.5 - len(part), 0.5))
            else:
                for name, own in part.groupby("row", sort=False):
                    _series(panel, own, figure, column, names.index(name))
                if figure.x and figure.by:
                    _name_points(panel, part[[figure.x, column]], part[figure.by])
                panel.set(xlabel=titles.get(figure.x or "", ""), ylabel=titles[column])
            if part[column].isna().to_numpy().all():
                panel.text(0.5, 0.5, "undefined", ha="center", transform=panel.transAxes)
        heading = f"Scored on {reference}." * bool(reference)
        heading += " Bars are one standard deviation." * (max(part["repeats"]) > 1)
        line[0].set_title(textwrap.fill(heading, 60), loc="left", fontsize=8)
        if not by_row:
            line[-1].legend()
    return drawn


def _series(panel: Any, own: pd.DataFrame, figure: spec.Figure, column: str, number: int) -> None:
    across, colour = own[figure.x or figure.by].tolist(), f"C{number}"
    spread = {"yerr": own.get(f"{column}_sd"), "xerr": own.get(f"{figure.x}_sd")}
    panel.errorbar(across, own[column], **spread, fmt="none", color=colour, elinewidth=0.7)
    name = f" {own['row'].iloc[0]}"  # Matplotlib hides a label that starts "_".
    style = "osD^v<>"[number % 7] + ("" if figure.by in ("class", "fold", "seed") else "-")
    panel.plot(across, own[column], style, color=colour, label=name)
    if not figure.x:
        panel.tick_params("x", labelrotation=30)


def _name_points(panel: Any, points: Any, names: Any) -> None:
    """A name that would run into an earlier one is left out."""
    (left, right), (bottom, top) = panel.get_xlim(), panel.get_ylim()
    room, named = np.array([0.12 * (right - left), 0.05 * (top - bottom)]), []
    for point, name in zip(points.to_numpy(float), names, strict=True):
        if np.isfinite(point).all() and all((abs(point - other) > room).any() for other in named):
            panel.annotate(name, point, (4, 4), textcoords="offset points", fontsize=7)
            named.append(point)
