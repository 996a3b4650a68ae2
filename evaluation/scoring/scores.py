"""The result of `cube evaluate`."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from pydantic import BaseModel, Field
from rich.console import RenderableType

from ...cube.common.console import Report, table
from ...cube.legend import Legend
from ..areas.results import abridged_table
from ..boundary import boundary_f1
from ..confusion import Confusion, block_interval, widened
from ..map_and_cube import OUT_OF_DATE
from ..quality import DoubtfulLand
from .counting import ScoreCounts

SCORES = {"oa": "OA", "aa": "AA", "kappa": "Kappa", "macro_f1": "Macro F1", "miou": "mIoU"}
CROSS_VALIDATION = "cross-validation"
UNTRAINED = "untrained"
"""Two subsets besides a split's, for runs that trained on every label: those labels, each held out
in turn; and other labels, less the pixels that trained."""

_MOST_PRINTED_CLASSES = 8  # A larger matrix is left to --json, --out and --report.
# No error among n pixels still allows for three, at 95%.
_UNSEEN_ERRORS = 3

type Interval = tuple[float, float] | None


class ClassScores(BaseModel):
    precision: float
    recall: float
    f1: float
    iou: float
    support: int


class Summary(BaseModel):
    oa: float
    aa: float
    kappa: float
    macro_f1: float
    miou: float
    pixels: int
    confusion: list[list[int]]
    """Rows are the reference, and columns the map."""

    @classmethod
    def of_matrix(cls, counts: np.ndarray) -> Summary:
        """From a confusion matrix whose rows are the reference."""
        matrix = Confusion(counts)
        scores = {name: float(getattr(matrix, name)) for name in SCORES}
        return Summary(**scores, pixels=int(counts.sum()), confusion=counts.tolist())


class Difference(BaseModel):
    """The map's score minus the baseline's, with an interval from the same blocks for both."""

    difference: float
    interval: Interval


class Evaluation(Summary, Report):
    """Undefined scores are NaN here, and null in JSON."""

    against: tuple[str, ...]
    subset: str
    native: bool
    classes: dict[str, ClassScores]
    boundary_f1: float
    boundary_iou: float
    blocks: int
    intervals: dict[str, Interval]
    unmapped: int
    """Labelled pixels that the map or the baseline leaves blank; they are in no score."""
    left_out: dict[str, int]
    """All the labelled pixels of the subset that are in no score, by the reason."""
    min_crop_cover: float | None = None
    zones: dict[str, Summary]
    strata: dict[str, dict[str, Summary]]
    baseline: dict[str, Difference]
    quality: DoubtfulLand | None = None
    out_of_date: bool | None = None
    caveat: str = ""
    by_block: dict[str, list[list[int]]] = Field(exclude=True)
    """Each block's matrix, by its row and column."""

    @classmethod
    def of(
        cls, counts: ScoreCounts, legend: Legend, zone_names: list[str], **about: Any
    ) -> Evaluation:
        """From the sums of all tiles. `about` holds the fields that counts do not give."""
        keys = sorted(counts.blocks)
        blocks = np.stack([counts.blocks[key] for key in keys])
        matrix = Confusion(blocks[:, 0].sum(0))
        edges = boundary_f1(counts.boundary)
        nothing = Summary.of_matrix(np.zeros_like(matrix.counts))
        zones = dict.fromkeys(zone_names, nothing)
        for zone, zone_counts in counts.zones.items():
            zones[zone_names[zone]] = Summary.of_matrix(zone_counts)
        return cls(
            **vars(Summary.of_matrix(matrix.counts)),
            **about,
            classes=dict(zip(legend.names, class_scores(matrix), strict=True)),
            boundary_f1=edges,
            boundary_iou=edges / (2 - edges),
            blocks=len(blocks),
            by_block={"{},{}".format(*key): counts.blocks[key][0].tolist() for key in keys},
            intervals={name: score_interval(blocks[:, 0], name) for name in SCORES},
            unmapped=counts.left_out["unmapped"] + counts.left_out["unmapped_by_baseline"],
            left_out=dict(sorted((+counts.left_out).items())),
            zones=zones,
            strata=_strata(counts),
            baseline={name: _difference(blocks, name) for name in SCORES if blocks.shape[1] > 1},
        )

    @property
    def headline(self) -> str:
        labels = " + ".join(self.against)
        unit = "cells of its own grid" if self.native else "pixels"
        extent = f"{self.pixels:,} {unit} in {self.blocks} blocks"
        if self.subset == CROSS_VALIDATION:
            return f"Spatial cross-validation of the run, which trained on all its labels: {extent}"
        places = {
            "all": "all labelled land, training blocks included",
            UNTRAINED: "the labelled land that did not train the map",
        }
        where = places.get(self.subset, f"the {self.subset} blocks")
        return f"Agreement with {labels} on {where}: {extent}"

    def lines(self) -> Iterator[RenderableType]:
        yield self.headline
        yield ""
        overall = [
            [title, getattr(self, name), interval_text(self.intervals[name])]
            for name, title in SCORES.items()
        ]
        if not np.isnan(self.boundary_f1):
            overall.append(["Boundary F1", self.boundary_f1, ""])
            overall.append(["Boundary IoU", self.boundary_iou, ""])
        yield table(["Score", "Value", "95% interval"], overall)
        yield ""
        rows = ([name, *vars(scores).values()] for name, scores in self.classes.items())
        yield table(["Class", "Precision", "Recall", "F1", "IoU", "Pixels"], rows)
        if len(self.classes) <= _MOST_PRINTED_CLASSES:
            yield ""
            rows = ([name, *row] for name, row in zip(self.classes, self.confusion, strict=True))
            yield table(["Reference \\ map", *self.classes], rows)
        for kind, groups in ({"zone": self.zones} | self.strata).items():
            if groups:
                yield ""
                columns = [kind.capitalize(), "OA", "Macro F1", "mIoU", "Pixels"]
                yield from abridged_table(columns, summary_rows(groups), names=1)
        if self.baseline:
            yield ""
            yield table(["Map minus baseline", "Value", "95% interval"], self.baseline_rows(SCORES))
        yield from self.omissions()
        if self.caveat:
            yield self.caveat
        if self.quality:
            yield self.quality.sentence
        if self.out_of_date:
            yield OUT_OF_DATE

    def baseline_rows(self, titles: dict[str, str]) -> Iterator[list[object]]:
        """For a table: each score's title, difference and interval."""
        for name, each in self.baseline.items():
            yield [titles[name], each.difference, interval_text(each.interval)]

    def omissions(self) -> Iterator[str]:
        """A sentence for each kind of labelled pixel that was left out."""
        reasons = {
            "unmapped": "are unmapped",
            "unmapped_by_baseline": "are unmapped in the baseline",
            "low_crop_cover": f"lie in patches with under {100 * (self.min_crop_cover or 0):g}% "
            "crops, or few labels",
            "training": "trained the model",
        }
        total = self.pixels + sum(self.left_out.values())
        for reason, pixels in self.left_out.items():
            share = f"{pixels / total:.1%}"
            yield f"{pixels:,} labelled pixels ({share}) {reasons[reason]}, and count in no score."


def class_scores(matrix: Confusion) -> list[ClassScores]:
    """In the order of the legend."""
    columns = {name: getattr(matrix, name) for name in ClassScores.model_fields}
    return [
        ClassScores(**dict(zip(columns, values, strict=True)))
        for values in zip(*columns.values(), strict=True)
    ]


def summary_rows(groups: dict[str, Summary]) -> Iterator[list[object]]:
    """For a table: each zone's or stratum's name, OA, macro F1, mIoU and pixels."""
    for name, scores in groups.items():
        yield [name, scores.oa, scores.macro_f1, scores.miou, scores.pixels]


def interval_text(interval: Interval) -> str:
    """As `0.850 to 0.953`."""
    return "{:.3f} to {:.3f}".format(*interval) if interval else "undefined"


def _strata(counts: ScoreCounts) -> dict[str, dict[str, Summary]]:
    strata: dict[str, dict[str, Summary]] = {}
    # Shorter names first puts numbers in order.
    for kind, name in sorted(counts.strata, key=lambda stratum: (len(stratum[1]), stratum)):
        if counts.strata[kind, name].any():
            strata.setdefault(kind, {})[name] = Summary.of_matrix(counts.strata[kind, name])
    return strata


def score_interval(blocks: np.ndarray, name: str) -> Interval:
    """From each block's matrix. Resampling finds no error that the labels do not show, so the low
    end also allows for a few."""

    def score(sums: np.ndarray) -> np.ndarray:
        return getattr(Confusion(sums), name)

    interval = _widened_interval(blocks, score)
    if interval is None:
        return None
    counts = blocks.sum(0)
    errors = np.roll(np.diag(counts.sum(1) / counts.sum()), 1, axis=1)
    low = min(interval[0], float(score(counts + _UNSEEN_ERRORS * errors)))
    return (low if name == "kappa" else max(low, 0)), interval[1]


def _difference(blocks: np.ndarray, name: str) -> Difference:
    def difference(sums: np.ndarray) -> np.ndarray:
        return getattr(Confusion(sums), name) @ (1, -1)

    return Difference(
        difference=float(difference(blocks.sum(0))), interval=_widened_interval(blocks, difference)
    )


def _widened_interval(blocks: np.ndarray, score: Callable[[np.ndarray], np.ndarray]) -> Interval:
    interval = block_interval(blocks, score)
    return widened(interval, float(score(blocks.sum(0))), len(blocks)) if interval else None
