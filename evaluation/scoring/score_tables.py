"""An evaluation as tables, for `cube evaluate --out`."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from ...cube.common.tables import write_tables
from ..confusion import Confusion
from ..result_files import has_shapes
from ..zones import WHOLE_MAP, Zones
from .scores import SCORES, Evaluation, Summary, class_scores

_ALL_CLASSES = "(all classes)"


def write_scores(scores: Evaluation, zones: Zones | None, path: Path) -> None:
    """A CSV file holds the first table: a row for each score, of each class and zone."""
    names = list(scores.classes)
    groups = {WHOLE_MAP: scores} | scores.zones
    every_score = pd.DataFrame(_every_score(scores, groups))
    every_score["scored_on"] = scores.subset
    if scores.caveat:
        every_score["caveat"] = scores.caveat
    tables = {
        "scores": every_score if zones else every_score.drop(columns="zone"),
        "classes": pd.DataFrame({"class": name, **vars(scores.classes[name])} for name in names),
        "confusion": _matrix(scores, names),
    }
    if zones:
        by_zone = pd.DataFrame(
            {"zone": name, **each.model_dump(exclude={"confusion"})}
            for name, each in scores.zones.items()
        )
        if has_shapes(path):
            tables = {"zones": zones.with_shapes(by_zone)} | tables
        else:
            tables["zones"] = by_zone
        tables["confusion by zone"] = pd.DataFrame(
            _zone_cells(scores, names), columns=pd.Index(["zone", "reference", "map", "pixels"])
        )
    notes = [f"{scores.headline}.", *scores.omissions(), scores.caveat]
    if scores.quality:
        notes.append(scores.quality.sentence)
    tables["notes"] = pd.DataFrame({"note": list(filter(None, notes))})
    write_tables(tables, path)


def _every_score(scores: Evaluation, groups: dict[str, Summary]) -> Iterator[dict[str, object]]:
    def row(zone: str, name: str, score: str, value: float, interval: object = None) -> dict:
        low, high = interval if isinstance(interval, tuple) else (np.nan, np.nan)
        return {
            "zone": zone,
            "class": name,
            "score": score,
            "value": value,
            "low": low,
            "high": high,
        }

    for zone, summary in groups.items():
        intervals = scores.intervals if summary is scores else {}
        for score in (*SCORES, "pixels"):
            yield row(zone, _ALL_CLASSES, score, getattr(summary, score), intervals.get(score))
        if summary.pixels:
            by_class = class_scores(Confusion(np.array(summary.confusion)))
            for name, each in zip(scores.classes, by_class, strict=True):
                yield from (row(zone, name, *pair) for pair in vars(each).items())
    for score in ("boundary_f1", "boundary_iou"):
        yield row(WHOLE_MAP, _ALL_CLASSES, score, getattr(scores, score))
    for score, each in scores.baseline.items():
        title = f"{score} minus the baseline's"
        yield row(WHOLE_MAP, _ALL_CLASSES, title, each.difference, each.interval)
    for kind, strata in scores.strata.items():
        for stratum, summary in strata.items():
            for score in (*SCORES, "pixels"):
                title = f"{score} ({kind}: {stratum})"
                yield row(WHOLE_MAP, _ALL_CLASSES, title, getattr(summary, score))


def _matrix(scores: Evaluation, names: list[str]) -> pd.DataFrame:
    matrix = pd.DataFrame(scores.confusion, columns=pd.Index(names))
    matrix.insert(0, "reference \\ map", np.array(names))
    return matrix


def _zone_cells(scores: Evaluation, names: list[str]) -> Iterator[tuple[str, str, str, int]]:
    for zone, summary in scores.zones.items():
        for row, column in np.argwhere(summary.confusion):
            yield zone, names[row], names[column], summary.confusion[row][column]
