"""From trials to a table: means, spreads and paired intervals, one reference at a time."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from ...evaluation.confusion import Confusion, block_interval, widened
from ...evaluation.scoring.scores import SCORES
from .spec import Settings, TableSpec
from .subject import Subject
from .trials import CONFUSION, WHOLE, PlannedRow, Repeat, SliceScores, Trial, TrialResult

# What follows a column's name in the CSV file.
_STATISTICS = (
    *("", "_sd", "_low", "_high"),
    *("_difference", "_difference_low", "_difference_high", "_could_be_chance"),
)


class _Scored(NamedTuple):
    result: TrialResult
    scores: SliceScores


type Repeats = dict[Repeat, _Scored]
"""One slice of one row, in each repeat."""


def summary(table: TableSpec, rows: Sequence[PlannedRow], subject: Subject) -> pd.DataFrame:
    """A line for each row and slice.

    Rows keep the study's order within their reference, and each is compared with the first row of
    that reference alone.
    """
    lines = []
    for reference, group in _by_reference(rows).items():
        lines += [line | {"reference": reference} for line in _lines(table, group, subject)]
    frame = pd.DataFrame(lines)
    columns = ["row", table.by, "reference", "repeats"]
    for column in table.columns:
        columns += [column + statistic for statistic in _STATISTICS]
    if any(f"{column}_difference" in frame for column in table.columns):
        columns.append("baseline")
    return frame.filter([column for column in columns if column])


def _lines(table: TableSpec, group: Sequence[PlannedRow], subject: Subject) -> Iterator[Settings]:
    """Of rows that share a reference."""
    sliced = [_sliced(row, table.by) for row in group]
    costs = [subject.cost(row, table.columns) for row in group]
    names = dict.fromkeys(name for slices in sliced for name in slices) or [WHOLE]
    for name in names:
        for row, slices, cost in zip(group, sliced, costs, strict=True):
            repeats = slices.get(name, {})
            if not repeats and not cost:
                continue
            is_compared = bool(table.compare) and row is not group[0]
            line = {"row": row.name, table.by: name, "repeats": len(repeats)}
            line["baseline"] = group[0].name if is_compared else None
            for column in table.columns:
                line |= {column: cost[column]} if column in cost else _spread(column, repeats)
                if column in table.intervals:
                    line |= _interval(column, line[column], column, repeats)
                if column in table.compare and is_compared:
                    line |= _difference(column, repeats, sliced[0].get(name, {}))
            yield line


def _by_reference(rows: Sequence[PlannedRow]) -> dict[str, list[PlannedRow]]:
    groups: dict[tuple[str, frozenset[str]], list[PlannedRow]] = {}
    for row in rows:
        identities = frozenset(trial.result.identity for trial in row.scored)
        groups.setdefault((_reference_name(row), identities), []).append(row)
    named: dict[str, list[PlannedRow]] = {}
    for (name, _), group in groups.items():
        if name in named:
            name += f", as covered by {group[0].name}"
        named[name] = group
    return named


def _reference_name(row: PlannedRow) -> str:
    if not row.scored:
        return ""
    name = row.scored[0].result.reference
    folds = sorted({trial.repeat.fold for trial in row.scored if trial.repeat.fold is not None})
    if folds:
        noun = "folds" if len(folds) > 1 else "fold"
        name += f", test {noun} {', '.join(map(str, folds))}"
    return name


def _sliced(row: PlannedRow, by: str) -> dict[str, Repeats]:
    found: dict[str, Repeats] = {}
    for trial in row.scored:
        for name, scores in _slices(trial, by).items():
            found.setdefault(name, {})[trial.repeat] = _Scored(trial.result, scores)
    return found


def _slices(trial: Trial, by: str) -> dict[str, SliceScores]:
    if by in Repeat._fields:
        return {str(getattr(trial.repeat, by)): trial.result.whole}
    return trial.result.slices.get(by, {})


def _values(column: str, repeats: Repeats) -> pd.Series:
    return pd.Series([each.scores.values.get(column) for each in repeats.values()], dtype=float)


def _spread(column: str, repeats: Repeats) -> Settings:
    values = _values(column, repeats)
    return {column: values.mean(), f"{column}_sd": values.std()}


def _difference(column: str, repeats: Repeats, baseline: Repeats) -> Settings:
    """Over the repeats that both rows have, scored on the same labels."""
    own = {
        repeat: each
        for repeat, each in repeats.items()
        if repeat in baseline and baseline[repeat].result.identity == each.result.identity
    }
    other = {repeat: baseline[repeat] for repeat in own}
    name = f"{column}_difference"
    difference = (_values(column, own) - _values(column, other)).mean()
    found: Settings = {name: difference} | _interval(name, difference, column, own, other)
    if pd.notna(found[name]):
        # With no interval, chance cannot be ruled out.
        is_clear = found.get(f"{name}_low", 0) > 0 or found.get(f"{name}_high", 0) < 0
        found[f"{column}_could_be_chance"] = not is_clear
    return found


def _interval(name: str, value: float, column: str, *rows: Repeats) -> Settings:
    """Around `value`, which is one row's mean, or the first's less the second's.

    Each draw resamples the spatial blocks and the repeats, and gives both rows the same ones.
    """
    kind = CONFUSION if column in SCORES else column
    blocks = _by_block(kind, rows)
    if blocks is None:
        return {}

    def score(sums: np.ndarray) -> np.ndarray:
        """`sums` is shaped (draw, row, repeat, ...)."""
        if kind == CONFUSION:
            scores = getattr(Confusion(sums), column)
        else:
            scores = sums[..., 1] / sums[..., 0]
        by_repeat = scores[:, 0] - scores[:, 1] if len(rows) > 1 else scores[:, 0]
        picks = np.random.default_rng(1).integers(by_repeat.shape[1], size=by_repeat.shape)
        drawn = np.take_along_axis(by_repeat, picks, 1)
        return np.nansum(drawn, 1) / np.isfinite(drawn).sum(1)

    with np.errstate(invalid="ignore", divide="ignore"):
        low, high = block_interval(blocks, score) or (np.nan, np.nan)
    if kind == CONFUSION and len(blocks) > 1:
        low, high = widened((low, high), value, len(blocks))
    return {f"{name}_low": low, f"{name}_high": high}


def _by_block(kind: str, rows: Sequence[Repeats]) -> np.ndarray | None:
    """The sums of one kind, shaped (block, row, repeat, ...). None if some repeat has none."""
    scored = [each for row in rows for each in row.values()]
    if not scored or any(kind not in each.scores.blocks for each in scored):
        return None
    keys = np.unique(np.concatenate([each.result.block_keys for each in scored]))
    widest = np.max([each.scores.blocks[kind].shape[1:] for each in scored], axis=0)
    blocks = np.zeros((len(keys), len(scored), *widest))
    for at, (result, scores) in enumerate(scored):
        sums = scores.blocks[kind]
        blocks[np.searchsorted(keys, result.block_keys), at, *map(slice, sums.shape[1:])] = sums
    return blocks.reshape(len(keys), len(rows), -1, *widest)
