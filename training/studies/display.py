"""A summary as text for a reader, or as a chart."""

import textwrap
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from pydantic import BaseModel

from ...cube.console import cell_text
from . import spec


class Shown(BaseModel):
    caption: str
    header: list[str]
    cells: list[list[str]]


def shown(table: spec.Table, frame: pd.DataFrame, titles: Mapping[str, str]) -> Iterator[Shown]:
    """One table for each reference, so that rows scored on different ones never stand together."""
    if table.measure:
        cells = [[cell_text(value) for value in line] for line in frame.to_numpy(object).tolist()]
        yield Shown(caption="", header=list(frame), cells=cells)
        return
    for reference, part in frame.groupby("reference", sort=False):
        text = part.filter(["row", table.by]).rename(columns=str.capitalize)
        caption = _caption(str(reference), part)
        for column in table.columns:
            if part[column].notna().to_numpy().any() or len(table.columns) == 1:
                text[titles[column]] = [_cell(line, column) for _, line in part.iterrows()]
        for column in table.columns:
            if (name := f"{column}_difference") in part and part[name].notna().to_numpy().any():
                text[f"Δ {titles[column]}"] = [
                    _cell(line, name, "+") if pd.notna(line["baseline"]) else ""
                    for _, line in part.iterrows()
                ]
        if table.by and text.shape[1] == 3 and not text.duplicated(list(text)[:2]).any():
            row, by, value = text
            wide = text.pivot(index=row, columns=by, values=value).fillna("")
            text = wide.loc[text[row].unique(), text[by].unique()].reset_index()
        yield Shown(caption=caption, header=list(text), cells=text.to_numpy().tolist())


def _caption(reference: str, part: pd.DataFrame) -> str:
    sentences = [f"Scored on {reference}."] if reference else []
    fewest, most = part["repeats"].min(), part["repeats"].max()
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
    digits = 0 if column in ("parameters", "pixels", "parcels") else 1 if abs(value) >= 10 else 3
    style = f"{sign},.{digits}f"
    text = f"{value:{style}}"
    if pd.notna(spread) and (digits or spread):
        text += f" ± {spread:{style}}"
    return text + (f" [{low:{style}}, {high:{style}}]" if pd.notna(low) else "")


def grid(rows: int, titles: Sequence[str], size: tuple[float, float]) -> tuple[Figure, Any]:
    """Panels of `size` inches under a row of titles. Without pyplot, no window opens."""
    figure = Figure(figsize=(size[0] * len(titles), size[1] * rows + 0.6), layout="constrained")
    axes = figure.subplots(rows, len(titles), squeeze=False)
    for each, title in zip(axes[0], titles, strict=True):
        each.set_title(title, fontsize=11)
    return figure, axes


def map_grid(rows: int, titles: Sequence[str], side: float) -> tuple[Figure, Any]:
    figure, axes = grid(rows, titles, (side, side))
    for each in axes.flat:
        each.set(xticks=[], yticks=[])
    return figure, axes


def gather_keys(figure: Figure) -> None:
    """Replace the panels' own keys with one under the figure."""
    entries = {}
    for panel in figure.axes:
        if key := panel.get_legend():
            names = (text.get_text() for text in key.get_texts())
            entries |= dict(zip(names, key.legend_handles, strict=True))
            key.remove()
    if entries:
        room = figure.get_figwidth() / (0.6 + 0.08 * max(map(len, entries)))
        columns = max(1, min(int(room), len(entries)))
        figure.legend(
            [*entries.values()],
            [*entries],
            loc="outside lower center",
            ncols=columns,
            frameon=False,
        )


def chart(figure: spec.Figure, frame: pd.DataFrame, titles: Mapping[str, str]) -> Figure:
    """Each column against `x`, against the slices of `by`, or else by row. Bars are one standard
    deviation, and each reference has its own panels."""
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
                panel.set(xlabel=titles.get(figure.x or "", ""), ylabel=titles[column])
            if part[column].isna().to_numpy().all():
                panel.text(0.5, 0.5, "undefined", ha="center", transform=panel.transAxes)
        heading = textwrap.fill(f"Scored on {reference}", 60) if reference else ""
        line[0].set_title(heading, loc="left", fontsize=8)
        if not by_row:
            line[-1].legend()
    return drawn


def _series(panel: Any, own: pd.DataFrame, figure: spec.Figure, column: str, number: int) -> None:
    across = own[figure.x or figure.by].tolist()
    panel.errorbar(
        across,
        own[column],
        yerr=own.get(f"{column}_sd"),
        xerr=own.get(f"{figure.x}_sd"),
        marker="osD^v<>"[number % 7],
        color=f"C{number}",
        elinewidth=0.7,
        label=f" {own['row'].iloc[0]}",  # Matplotlib hides a label that starts "_".
    )
    if not figure.x:
        panel.tick_params("x", labelrotation=30)
    elif figure.by:
        for place, names in own.groupby([figure.x, column])[figure.by]:
            panel.annotate(names.iloc[0], place, (4, 4), textcoords="offset points", fontsize=7)
