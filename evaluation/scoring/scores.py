"""The result of `cube evaluate`."""

from collections.abc import Iterator
from operator import attrgetter
from typing import Any

import numpy as np
from pydantic import BaseModel, Field
from rich.console import RenderableType

from ...cube.common.console import Report, table
from ...cube.legend import Legend
from ..boundary import boundary_f1
from ..confusion import Confusion, block_interval
from .tally import Tally

SCORES = {"oa": "OA", "aa": "AA", "kappa": "Kappa", "macro_f1": "Macro F1", "miou": "mIoU"}

_WIDEST_TABLE = 9  # A larger matrix is left to --json and --report.

Interval = tuple[float, float] | None
Rows = tuple[list[str], list[list[Any]]]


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

    @staticmethod
    def fields_of(matrix: Confusion) -> dict[str, Any]:
        scores = {name: float(getattr(matrix, name)) for name in SCORES}
        return scores | {"pixels": int(matrix.counts.sum()), "confusion": matrix.counts.tolist()}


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
    """Labelled pixels that the map leaves blank; they are in no score."""
    zones: dict[str, Summary]
    strata: dict[str, dict[str, Summary]]
    baseline: dict[str, Difference]
    by_block: dict[str, list[list[int]]] = Field(exclude=True)
    """Each block's matrix, by its row and column."""

    @classmethod
    def of(cls, tally: Tally, legend: Legend, zone_names: list[str], **about: Any) -> "Evaluation":
        blocks = np.stack([tally.blocks[key] for key in sorted(tally.blocks)])
        both = Confusion(blocks.sum(0))
        matrix = Confusion(both.counts[0])
        strata: dict[str, dict[str, Summary]] = {}
        for (kind, name), counts in sorted(
            tally.groups.items(), key=lambda g: (len(g[0][1]), g[0])
        ):
            if counts.any():
                strata.setdefault(kind, {})[name] = Summary(**Summary.fields_of(Confusion(counts)))
        zones = strata.pop("zone", {})

        def interval(name: str, weights: tuple[int, ...]) -> Interval:
            chosen, score = blocks[:, : len(weights)], attrgetter(name)
            return block_interval(chosen, lambda sums: score(Confusion(sums)) @ weights)

        edges = boundary_f1(tally.boundary)
        return cls(
            **Summary.fields_of(matrix) | about,
            classes={
                name: ClassScores(
                    **{key: getattr(matrix, key)[k] for key in ClassScores.model_fields}
                )
                for k, name in enumerate(legend.names)
            },
            boundary_f1=edges,
            boundary_iou=edges / (2 - edges),
            blocks=len(blocks),
            by_block={f"{r},{c}": tally.blocks[r, c][0].tolist() for r, c in sorted(tally.blocks)},
            intervals={name: interval(name, (1,)) for name in SCORES},
            unmapped=tally.unmapped,
            zones={name: zones[name] for name in zone_names if name in zones},
            strata=strata,
            baseline={
                name: Difference(
                    difference=getattr(both, name) @ (1, -1), interval=interval(name, (1, -1))
                )
                for name in (SCORES if len(both.counts) > 1 else ())
            },
        )

    @property
    def headline(self) -> str:
        where = (
            "all labelled land, training blocks included"
            if self.subset == "all"
            else f"the {self.subset} blocks"
        )
        unit = "cells of its own grid" if self.native else "pixels"
        extent = f"{self.pixels:,} {unit} in {self.blocks} blocks"
        return f"Agreement with {' + '.join(self.against)} on {where}: {extent}"

    def tables(self) -> dict[str, Rows]:
        overall = [
            [title, getattr(self, n), _span(self.intervals[n])] for n, title in SCORES.items()
        ]
        overall += [["Boundary F1", self.boundary_f1, ""], ["Boundary IoU", self.boundary_iou, ""]]
        names = list(self.classes)
        result: dict[str, Rows] = {
            "Scores": (["Score", "Value", "95% interval"], overall),
            "Classes": (
                ["Class", "Precision", "Recall", "F1", "IoU", "Pixels"],
                [[name, *scores.model_dump().values()] for name, scores in self.classes.items()],
            ),
            "Confusion matrix": (
                ["Reference \\ map", *names],
                [[name, *row] for name, row in zip(names, self.confusion, strict=True)],
            ),
        }
        for kind, groups in ({"zone": self.zones} | self.strata).items():
            if rows := [[name, s.oa, s.macro_f1, s.miou, s.pixels] for name, s in groups.items()]:
                result[f"By {kind}"] = [kind.capitalize(), "OA", "Macro F1", "mIoU", "Pixels"], rows
        if rows := [[SCORES[n], d.difference, _span(d.interval)] for n, d in self.baseline.items()]:
            result["Against the baseline"] = ["Map minus baseline", "Value", "95% interval"], rows
        return result

    def lines(self) -> Iterator[RenderableType]:
        yield self.headline
        for columns, rows in self.tables().values():
            if len(columns) <= _WIDEST_TABLE:
                yield ""
                yield table(columns, rows)
        if self.unmapped:
            yield f"{self.unmapped:,} labelled pixels are unmapped, and count in no score."


def _span(interval: Interval) -> str:
    return "{:.3f} to {:.3f}".format(*interval) if interval else "undefined"
