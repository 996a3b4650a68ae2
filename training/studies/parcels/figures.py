"""Figures of single decisions. Each shows the first repeat of its rows."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from ....evaluation.parcels.probability import ECE_BINS
from ....evaluation.parcels.replay import Replay
from ....evaluation.parcels.scores import Replayed
from ..display import grid
from ..trials import PlannedRow, MissingRequirement
from .scoring import lead_times, replay_of
from .subject import TableSubject

RIGHT, WRONG = "#7fd1c7", "#c1121f"


def paired(entries: list[PlannedRow]) -> tuple[str, Replayed, str, Replay]:
    """The first row that is measured over another, and that other: their names and replays."""
    for entry in entries:
        if entry.scored and entry.gain_over:
            played = replay_of(entry.scored[0])
            assert played.other
            return entry.name, played, entry.gain_over, played.other
    raise MissingRequirement("It needs a row with `gain_over`.")


def lead_time(_: TableSubject, entries: list[PlannedRow]) -> Figure:
    name, played, other_name, other = paired(entries)
    own, wrong = played.scorer.result, played.scorer.wrong
    lead = lead_times(own, other)
    both = np.isfinite(lead)
    titles = [
        f"Gain over {other_name}, where both accept",
        f"By whether {name} was right",
        "Who accepts",
    ]
    figure, ((spread, by_truth, states),) = grid(1, titles, (4.2, 3.4))
    if both.any():
        months, counts = np.unique(np.round(lead[both] / 30.4).astype(int), return_counts=True)
        spread.bar_label(spread.bar([f"{month:+}" if month else "0" for month in months], counts))
        spread.set(xlabel="Months sooner", ylabel="Parcels")
        for label, chosen, colour in (
            ("right", both & ~wrong, RIGHT),
            ("wrong", both & wrong, WRONG),
        ):
            mean = lead[chosen].mean() if chosen.any() else 0
            bar = by_truth.bar(f"{label}\n{chosen.sum():,} parcels", mean, color=colour)
            by_truth.bar_label(bar, [f"{mean:.1f}" if chosen.any() else "none"])
        by_truth.set(ylabel="Mean gain, days")
    else:
        _nothing(spread, by_truth)
    counts = np.bincount(2 * ~own.accepted + ~other.accepted, minlength=4)
    who = ["both", f"only\n{name}", f"only\n{other_name}", "neither"]
    bars = states.bar(range(len(who)), 100 * counts / len(lead), tick_label=who)
    states.bar_label(bars, fmt="%.1f")
    states.set(ylabel="Parcels, %")
    for panel in figure.axes:
        panel.margins(y=0.12)
    return figure


def reliability(_: TableSubject, entries: list[PlannedRow]) -> Figure:
    """At the first checkpoint with observations and at the last; one line of panels a reference."""
    by_reference: dict[str, list[tuple[str, Replayed]]] = {}
    for entry in entries:
        trial = entry.scored[0]
        by_reference.setdefault(trial.result.reference, []).append((entry.name, replay_of(trial)))
    figure, axes = grid(len(by_reference), ["", ""], (4.6, 3.8))
    for line, (reference, rows) in zip(axes, by_reference.items(), strict=True):
        days, start = rows[0][1].scorer.result.checkpoints, rows[0][1].parcels.dates[0].item()
        first = min(at for at, day in enumerate(days) if day >= start or day == days[-1])
        for panel, at in zip(line, (first, len(days) - 1), strict=True):
            panel.plot([0, 1], [0, 1], color="grey", linestyle=":")
            for name, played in rows:
                probabilities = played.scorer.result.probabilities[:, at]
                confidence = probabilities.max(1)
                hit = probabilities.argmax(1) == played.scorer.labels
                bins = np.minimum(confidence * ECE_BINS, ECE_BINS - 1).astype(int)
                members = [bins == each for each in np.unique(bins)]
                x, y, count = np.array(
                    [(confidence[m].mean(), hit[m].mean(), m.sum()) for m in members]
                ).T
                (drawn,) = panel.plot(x, y, label=f" {name}")
                panel.scatter(x, y, 8 + 300 * count / count.sum(), color=drawn.get_color())
            panel.set(xlabel="Confidence", ylabel="Share right")
            panel.set_title(f"{days[at]:%d %B}\n{reference}", fontsize=9)
            panel.legend()
    return figure


def accepted_errors(_: TableSubject, entries: list[PlannedRow]) -> Figure:
    name, played, other_name, other = paired(entries)
    scorer, own = played.scorer, played.scorer.result
    rescued, classes = own.accepted & ~other.accepted, scorer.classes
    titles = ["All decisions", f"Accepted only by {name}, by class", "The same, by date"]
    figure, (axes,) = grid(1, titles, (4.4, max(3, 0.25 * len(classes))))
    both = np.concatenate([own.accepted_class, other.accepted_class])
    wrong = both != np.tile(scorer.labels, 2)
    rows = np.repeat([0, 1], len(scorer.labels))
    _stacked(axes[0], [name, other_name], rows[both >= 0], wrong[both >= 0])
    _stacked(axes[1], classes, scorer.called[rescued], scorer.wrong[rescued])
    days = [f"{day:%d %b}" for day in own.checkpoints]
    _stacked(axes[2], days, own.first[rescued], scorer.wrong[rescued])
    return figure


def _stacked(panel: Any, names: Any, groups: np.ndarray, wrong: np.ndarray) -> None:
    right, errors = (np.bincount(groups[m], minlength=len(names)) for m in (~wrong, wrong))
    panel.barh(names, right, color=RIGHT, label="accepted, right")
    bars = panel.barh(names, errors, left=right, color=WRONG, label="accepted, wrong")
    totals = right + errors
    panel.bar_label(
        bars, [f" {e:,} wrong of {n:,}" * bool(n) for e, n in zip(errors, totals, strict=True)]
    )
    panel.set(xlabel="Parcels", xlim=(0, 1.8 * max(totals.max(), 1)))
    panel.invert_yaxis()
    panel.legend()
    if not totals.any():
        _nothing(panel)


def _nothing(*panels: Any) -> None:
    for panel in panels:
        panel.text(0.5, 0.5, "No such parcel", ha="center", transform=panel.transAxes)
        panel.set(xticks=[], yticks=[])
