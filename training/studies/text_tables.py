"""A summary as text for a reader."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import pandas as pd
from pydantic import BaseModel

from ...cube.common.console import cell_text
from .spec import TableSpec

_CHANCE_MARK = "†"
# By how a column's name starts. Scores have three.
_DECIMALS = {
    "parameters": 0,
    "pixels": 0,
    "parcels": 0,
    "training_": 1,
    "inference_": 1,
    "lead_": 1,
}
_ABBREVIATIONS = {
    "OA": "overall accuracy",
    "AA": "average accuracy, the mean of the classes' recalls",
    "F1": "the harmonic mean of precision and recall",
    "IoU": "intersection over union",
    "mIoU": "the mean of the classes' intersections over union",
    "ECE": "expected calibration error",
    "NLL": "negative log-likelihood",
    "MCAC": "mean cumulative accepted coverage",
    "GFLOPs": "billions of floating-point operations",
}


class TextTable(BaseModel):
    caption: str = ""
    header: list[str]
    cells: list[list[str]]
    names: int = 1
    """How many columns say what a row is."""
    footnote: str = ""


def text_tables(
    table: TableSpec, frame: pd.DataFrame, headings: Mapping[str, str]
) -> Iterator[TextTable]:
    """One table for each reference, so that rows scored on different ones never stand together."""
    if table.measure:
        cells = [list(map(cell_text, line)) for line in frame.to_numpy(object).tolist()]
        yield TextTable(header=list(frame), cells=cells)
        return
    for reference, part in frame.groupby("reference", sort=False):
        text = _as_text(table, part, headings)
        names = 2 if table.by else 1
        has_one_score = text.shape[1] == names + 1
        if table.by and has_one_score and not text.duplicated(list(text)[:names]).any():
            text = _slices_across(text)
            names = 1
        yield TextTable(
            caption=_caption(str(reference), part),
            header=list(text),
            cells=text.to_numpy().tolist(),
            names=names,
            footnote=_chance_footnote(table, part, headings),
        )


def spelled_out(headings: Iterable[str]) -> str:
    """A sentence for each abbreviation in these headings."""
    words = set(re.findall(r"\w+", " ".join(headings)))
    used = {short: long for short, long in _ABBREVIATIONS.items() if short in words}
    return " ".join(f"{short} is {long}." for short, long in used.items())


def _as_text(table: TableSpec, part: pd.DataFrame, headings: Mapping[str, str]) -> pd.DataFrame:
    text = part.filter(["row", table.by]).rename(columns=str.capitalize)
    lines = part.to_dict("records")
    for column in table.columns:
        if _has_values(part, column) or len(table.columns) == 1:
            text[headings[column]] = [_cell(line, column) for line in lines]
    for column in table.columns:
        if _has_values(part, f"{column}_difference"):
            text[f"Δ {headings[column]}"] = [_difference_cell(line, column) for line in lines]
    return text


def _slices_across(text: pd.DataFrame) -> pd.DataFrame:
    row, by, score = text
    wide = text.pivot(index=row, columns=by, values=score).fillna("")
    return wide.loc[text[row].unique(), text[by].unique()].reset_index()


def _has_values(part: pd.DataFrame, column: str) -> bool:
    return column in part and bool(part[column].notna().to_numpy().any())


def _caption(reference: str, part: pd.DataFrame) -> str:
    sentences = [f"Scored on {reference}."] if reference else []
    fewest = min(part["repeats"])
    most = max(part["repeats"])
    if most > 1:
        count = most if fewest == most else f"{fewest} to {most}"
        sentences.append(f"Mean ± standard deviation of {count} repeats.")
    elif most:
        sentences.append("One repeat, so no spread.")
    if _has_values(part, "baseline"):
        baseline = part["baseline"].dropna().iloc[0]
        sentences.append(f"Δ is the score minus that of {baseline}, with a paired 95% interval.")
    return " ".join(sentences)


def _chance_footnote(table: TableSpec, part: pd.DataFrame, headings: Mapping[str, str]) -> str:
    """Which differences could be chance."""
    compared = [column for column in table.columns if _has_values(part, f"{column}_difference")]
    if not compared:
        return ""
    doubts = []
    for column in compared:
        rows = [line["row"] for line in part.to_dict("records") if _could_be_chance(line, column)]
        if rows:
            doubts.append(f"in {headings[column]} for {', '.join(dict.fromkeys(rows))}")
    footnote = "No interval includes zero, so these differences are unlikely to be chance."
    if doubts:
        footnote = (
            f"{_CHANCE_MARK} This difference could be chance, since no interval rules out zero: "
            f"{'; '.join(doubts)}."
        )
    if max(part["repeats"]) == 1:
        footnote += " With one repeat, the intervals leave out the luck of training."
    return footnote


def _could_be_chance(line: Any, column: str) -> bool:
    flag = line.get(f"{column}_could_be_chance")
    return bool(pd.notna(flag) and flag)


def _difference_cell(line: Any, column: str) -> str:
    if pd.isna(line["baseline"]):
        return ""
    text = _cell(line, f"{column}_difference", sign="+")
    return f"{text} {_CHANCE_MARK}" if _could_be_chance(line, column) else text


def _cell(line: Any, column: str, sign: str = "") -> str:
    if pd.isna(line[column]):
        return "undefined"
    decimals = next((count for start, count in _DECIMALS.items() if column.startswith(start)), 3)
    style = f"{sign},.{decimals}f"
    text = f"{line[column]:{style}}"
    spread = line.get(f"{column}_sd")
    if pd.notna(spread) and (decimals or spread):
        text += f" ± {spread:{style}}"
    if pd.notna(line.get(f"{column}_low")):
        text += f" [{line[f'{column}_low']:{style}}, {line[f'{column}_high']:{style}}]"
    return text
