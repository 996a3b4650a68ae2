"""From trials to a table: means, spreads and paired intervals, one reference at a time."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from ...evaluation.confusion import Confusion, block_interval
from ...evaluation.scoring.scores import SCORES
from .spec import Settings, Table
from .subject import Subject
from .trials import CONFUSION, Entry, Repeat, Result, Scores, Trial

Repeats = dict[Repeat, tuple[Result, Scores]]
"""One slice of one row, in each repeat."""


def summary(table: Table, entries: Sequence[Entry], subject: Subject) -> pd.DataFrame:
    """A line for each row and slice. Rows keep the study's order within their reference, and each
    is compared with the first row of that reference alone."""
    lines = []
    for reference, group in _by_reference(entries).items():
        sliced = [_sliced(entry, table.by) for entry in group]
        costs = [subject.cost(entry, table.columns) for entry in group]
        for name in dict.fromkeys(name for each in sliced for name in each) or [""]:
            for at, (entry, cost) in enumerate(zip(group, costs, strict=True)):
                repeats, line = sliced[at].get(name, {}), {"row": entry.name}
                if not repeats and not cost:
                    continue
                line |= {table.by: name} if table.by else {}
                line |= {"reference": reference, "repeats": len(repeats)}
                for column in table.columns:
                    line |= {column: cost[column]} if column in cost else _spread(column, repeats)
                    if column in table.intervals:
                        line |= _interval(column, column, repeats)
                    if column in table.compare and at:
                        line |= _difference(column, repeats, sliced[0].get(name, {}))
                lines.append(line | {"baseline": group[0].name if at and table.compare else None})
    frame = pd.DataFrame(lines)
    ends = ("", "_sd", "_low", "_high", "_difference", "_difference_low", "_difference_high")
    figures = [column + end for column in table.columns for end in ends]
    compared = ["baseline"] * any(str(column).endswith("_difference") for column in frame)
    return frame.filter(["row", table.by, "reference", "repeats", *figures, *compared])


def _by_reference(entries: Sequence[Entry]) -> dict[str, list[Entry]]:
    groups: dict[tuple[str, frozenset[str]], list[Entry]] = {}
    for entry in entries:
        results = [trial.result for trial in entry.scored]
        folds = sorted({trial.repeat.fold for trial in entry.scored} - {None})  # pyright: ignore[reportArgumentType]
        name = results[0].reference if results else ""
        if folds:
            name += f", test fold{'s' * (len(folds) > 1)} {', '.join(map(str, folds))}"
        groups.setdefault((name, frozenset(each.identity for each in results)), []).append(entry)
    named: dict[str, list[Entry]] = {}
    for (name, _), group in groups.items():
        named[f"{name}, as covered by {group[0].name}" if name in named else name] = group
    return named


def _sliced(entry: Entry, by: str) -> dict[str, Repeats]:
    found: dict[str, Repeats] = {}
    for trial in entry.scored:
        for name, scores in _slices(trial, by):
            found.setdefault(name, {})[trial.repeat] = trial.result, scores
    return found


def _slices(trial: Trial, by: str) -> Iterator[tuple[str, Scores]]:
    if by in Repeat._fields:
        yield str(getattr(trial.repeat, by)), trial.result.slices[""][""]
    else:
        yield from trial.result.slices.get(by, {}).items()


def _values(column: str, repeats: Repeats) -> pd.Series:
    return pd.Series([scores.values.get(column) for _, scores in repeats.values()], dtype=float)


def _spread(column: str, repeats: Repeats) -> Settings:
    values = _values(column, repeats)
    return {column: values.mean(), f"{column}_sd": values.std()}


def _difference(column: str, repeats: Repeats, baseline: Repeats) -> Settings:
    """Over the repeats that both rows have, scored on the same labels."""
    shared = [
        repeat
        for repeat, (result, _) in repeats.items()
        if repeat in baseline and baseline[repeat][0].identity == result.identity
    ]
    own, other = ({repeat: each[repeat] for repeat in shared} for each in (repeats, baseline))
    name, gaps = f"{column}_difference", _values(column, own) - _values(column, other)
    return {name: gaps.mean()} | _interval(name, column, own, other)


def _interval(name: str, column: str, *rows: Repeats) -> Settings:
    """Of one row's mean, or of the first less the second. Each draw resamples the spatial blocks
    and the repeats, and gives both rows the same ones."""
    kind, cells = CONFUSION if column in SCORES else column, [[*row.values()] for row in rows]
    flat = [cell for row in cells for cell in row]
    if not flat or any(kind not in scores.blocks for _, scores in flat):
        return {}
    keys = np.unique(np.concatenate([result.block_keys for result, _ in flat]))
    widest = np.max([scores.blocks[kind].shape[1:] for _, scores in flat], axis=0)
    blocks = np.zeros((len(keys), len(rows), len(cells[0]), *widest))
    for row, repeat in np.ndindex(blocks.shape[1:3]):
        result, scores = cells[row][repeat]
        counts, places = scores.blocks[kind], np.searchsorted(keys, result.block_keys)
        blocks[places, row, repeat, *map(slice, counts.shape[1:])] = counts

    def score(sums: np.ndarray) -> np.ndarray:
        each = (
            getattr(Confusion(sums), column) if kind == CONFUSION else sums[..., 1] / sums[..., 0]
        )
        each = each[:, 0] - each[:, 1] if len(rows) > 1 else each[:, 0]
        picks = np.random.default_rng(1).integers(each.shape[1], size=each.shape)
        drawn = np.take_along_axis(each, picks, 1)
        return np.nansum(drawn, 1) / np.isfinite(drawn).sum(1)

    with np.errstate(invalid="ignore", divide="ignore"):
        low, high = block_interval(blocks, score) or (np.nan, np.nan)
    return {f"{name}_low": low, f"{name}_high": high}
