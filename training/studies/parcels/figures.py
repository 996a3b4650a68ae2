"""Figures of single decisions. Each shows the first repeat of its rows."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure

from ....cube.legend import class_colours
from ....cube.plotting.drawing import fitted, panel_grid, wrapped
from ....evaluation.parcels.metrics import lead_times
from ....evaluation.parcels.probability import ECE_BINS
from ....evaluation.parcels.replay import Replay
from ....evaluation.parcels.scores import Replayed
from ..trials import MissingRequirement, PlannedRow, Trial
from .subject import TableSubject

RIGHT = "#7fd1c7"
WRONG = "#c1121f"
ACCEPTED_KEY = {"accepted, right": RIGHT, "accepted, wrong": WRONG}

_DAYS_A_MONTH = 30.4
_PANEL_INCHES = (4.4, 3.6)
_NAME_CHARACTERS = 24
_LINE_INCHES = 0.17


class RowPair(NamedTuple):
    """A row, and the other over which its gains are measured."""

    name: str
    played: Replayed
    other_name: str
    other: Replay
    trial: Trial

    @classmethod
    def first_among(cls, rows: list[PlannedRow], subject: TableSubject) -> RowPair:
        """The first row that has results and a `gain_over`."""
        for row in rows:
            if row.scored and row.gain_over:
                played = subject.worker.replay(row.scored[0])
                assert played.other
                return cls(row.name, played, row.gain_over, played.other, row.scored[0])
        raise MissingRequirement("It needs a row with `gain_over`.")


def lead_time(subject: TableSubject, rows: list[PlannedRow]) -> Figure:
    """How much sooner a row accepts than another, and which parcels each accepts."""
    name, played, other_name, other, _ = RowPair.first_among(rows, subject)
    own = played.scorer.result
    lead = lead_times(own, other)
    both = np.isfinite(lead)
    titles = [
        f"Gain over {other_name}, where both accept",
        f"By whether {name} was right",
        "Who accepts",
    ]
    figure, ((histogram, by_truth, accepting),) = panel_grid(1, titles, _PANEL_INCHES)
    if both.any():
        _draw_months_sooner(histogram, lead[both])
        _draw_mean_gains(by_truth, lead[both], played.scorer.wrong[both])
    else:
        _say_empty(histogram, by_truth)
    counts = np.bincount(2 * ~own.accepted + ~other.accepted, minlength=4)
    who = ["both", *(f"only\n{fitted(each, 1)}" for each in (name, other_name)), "neither"]
    bars = accepting.bar(range(len(who)), 100 * counts / len(lead), tick_label=who)
    accepting.bar_label(bars, fmt="%.1f")
    accepting.set(ylabel="Parcels, %")
    for panel in figure.axes:
        panel.margins(y=0.12)
    return figure


def reliability(subject: TableSubject, rows: list[PlannedRow]) -> Figure:
    """At the first checkpoint with observations and at the last, for each reference."""
    by_reference: dict[str, dict[str, Replayed]] = {}
    for row in rows:
        trial = row.scored[0]
        by_reference.setdefault(trial.result.reference, {})[row.name] = subject.worker.replay(trial)
    colours = class_colours(row.name for row in rows)
    figure, axes = panel_grid(len(by_reference), ["", ""], _PANEL_INCHES)
    for panels, (reference, replays) in zip(axes, by_reference.items(), strict=True):
        example = next(iter(replays.values()))
        days = example.scorer.result.checkpoints
        last = len(days) - 1
        first = min(last, sum(day < example.parcels.dates[0].item() for day in days))
        for panel, at in zip(panels, (first, last), strict=True):
            panel.plot([0, 1], [0, 1], color="grey", linestyle=":")
            for name, played in replays.items():
                probabilities = played.scorer.result.probabilities[:, at]
                _draw_reliability(panel, probabilities, played.scorer.labels, colours[name])
            panel.set(xlabel="Confidence", ylabel="Share right")
            title = fitted(f"{days[at]:%d %B}\n{reference}", _PANEL_INCHES[0])
            panel.set_title(title, fontsize=9)
    figure.add_key(list(colours), list(colours.values()))
    return figure


def accepted_errors(subject: TableSubject, rows: list[PlannedRow]) -> Figure:
    """The wrong acceptances of two rows, and those among the parcels that only one accepts."""
    name, played, other_name, other, _ = RowPair.first_among(rows, subject)
    scorer = played.scorer
    own = scorer.result
    titles = ["All decisions", f"Accepted only by {name}, by class", "The same, by date"]
    lines = max(len(wrapped(each, _NAME_CHARACTERS).splitlines()) for each in scorer.classes)
    height = max(3, len(scorer.classes) * (lines + 0.5) * _LINE_INCHES)
    figure, ((overall, by_class, by_date),) = panel_grid(1, titles, (_PANEL_INCHES[0], height))

    called = np.stack([own.accepted_class, other.accepted_class])
    accepted = np.stack([own.accepted, other.accepted])
    which_row, _parcel = np.nonzero(accepted)
    _draw_right_and_wrong(
        overall, [name, other_name], which_row, (called != scorer.labels)[accepted]
    )
    rescued = own.accepted & ~other.accepted
    _draw_right_and_wrong(by_class, scorer.classes, scorer.called[rescued], scorer.wrong[rescued])
    days = [f"{day:%d %b}" for day in own.checkpoints]
    _draw_right_and_wrong(by_date, days, own.first[rescued], scorer.wrong[rescued])
    figure.add_key(list(ACCEPTED_KEY), list(ACCEPTED_KEY.values()))
    return figure


def _draw_months_sooner(panel: Any, lead: np.ndarray) -> None:
    months, counts = np.unique(np.round(lead / _DAYS_A_MONTH).astype(int), return_counts=True)
    panel.bar_label(panel.bar([f"{month:+}" if month else "0" for month in months], counts))
    panel.set(xlabel="Months sooner", ylabel="Parcels")


def _draw_mean_gains(panel: Any, lead: np.ndarray, wrong: np.ndarray) -> None:
    for label, gains, colour in (("right", lead[~wrong], RIGHT), ("wrong", lead[wrong], WRONG)):
        mean = gains.mean() if gains.size else 0
        bar = panel.bar(f"{label}\n{gains.size:,} parcels", mean, color=colour)
        panel.bar_label(bar, [f"{mean:.1f}" if gains.size else "none"])
    panel.set(ylabel="Mean gain, days")


def _draw_reliability(
    panel: Any, probabilities: np.ndarray, labels: np.ndarray, colour: str
) -> None:
    confidence = probabilities.max(1)
    right = probabilities.argmax(1) == labels
    bins = np.minimum(confidence * ECE_BINS, ECE_BINS - 1).astype(int)
    _, members, counts = np.unique(bins, return_inverse=True, return_counts=True)
    mean_confidence = np.bincount(members, confidence) / counts
    share_right = np.bincount(members, right) / counts
    panel.plot(mean_confidence, share_right, color=colour)
    panel.scatter(mean_confidence, share_right, 8 + 300 * counts / counts.sum(), color=colour)


def _draw_right_and_wrong(
    panel: Any, names: Sequence[str], groups: np.ndarray, wrong: np.ndarray
) -> None:
    """A bar for each name. `groups` gives each parcel's position among the names."""
    totals = np.bincount(groups, minlength=len(names))
    errors = np.bincount(groups[wrong], minlength=len(names))
    places = range(len(names))
    panel.barh(places, totals - errors, color=RIGHT)
    bars = panel.barh(places, errors, left=totals - errors, color=WRONG)
    counts = zip(errors, totals, strict=True)
    panel.bar_label(
        bars, [f" {bad:,} wrong of {total:,}" if total else "" for bad, total in counts]
    )
    panel.set_yticks(places, [wrapped(name, _NAME_CHARACTERS) for name in names])
    panel.set(xlabel="Parcels", xlim=(0, 1.8 * max(totals.max(), 1)), ylim=(len(names) - 0.5, -0.5))
    if not totals.any():
        _say_empty(panel)


def _say_empty(*panels: Any) -> None:
    for panel in panels:
        panel.text(0.5, 0.5, "No such parcel", ha="center", transform=panel.transAxes)
        panel.set(xticks=[], yticks=[])
