"""Scores of classes, probabilities and decisions, each with a block-bootstrap interval."""

from collections.abc import Callable

import numpy as np
from pydantic import BaseModel

from ..confusion import Confusion, block_interval
from .probability import Quality, block_sums
from .replay import Replay

# Pooling blocks keeps them independent, and bounds the bootstrap's cost.
_MOST_BLOCKS = 250


class BootstrapScore(BaseModel):
    value: float | None
    interval: tuple[float, float] | None

    @classmethod
    def of(cls, blocks: np.ndarray, score: Callable[[np.ndarray], np.ndarray]) -> "BootstrapScore":
        """From additive counts with a row for each block, and a score of their sums."""
        with np.errstate(invalid="ignore", divide="ignore"):
            value = float(score(blocks.sum(0, keepdims=True))[0])
            if not np.isfinite(value):
                return cls(value=None, interval=None)
            return cls(value=value, interval=block_interval(blocks, score))

    def __str__(self) -> str:
        if self.value is None:
            return "undefined"
        interval = " [{:.3f}, {:.3f}]".format(*self.interval) if self.interval else ""
        return f"{self.value:.3f}{interval}"


class ParcelClassScores(BaseModel):
    parcels: int
    f1: BootstrapScore
    coverage: BootstrapScore
    """Of the parcels that are this class."""
    risk: BootstrapScore
    """Of the parcels accepted as this class."""


class StageScores(BaseModel):
    macro_f1: BootstrapScore
    oa: BootstrapScore
    kappa: BootstrapScore
    ece: BootstrapScore
    nll: BootstrapScore
    brier: BootstrapScore
    coverage: BootstrapScore
    """Accepted by this checkpoint."""
    risk: BootstrapScore
    classes: dict[str, ParcelClassScores]


class Comparison(BaseModel):
    mcac_gain: BootstrapScore
    lead_time_gain: BootstrapScore
    """Days sooner, over the parcels that both runs accept."""
    earlier: BootstrapScore
    later: BootstrapScore
    rescued: BootstrapScore
    """The share of all parcels that only this run accepts, rightly or not."""
    rescued_risk: BootstrapScore


class ParcelScorer:
    def __init__(
        self, result: Replay, labels: np.ndarray, blocks: np.ndarray, classes: tuple[str, ...]
    ) -> None:
        self.result, self.labels, self.classes = result, labels, classes
        self.blocks = blocks % _MOST_BLOCKS
        self.called = result.accepted_class
        self.wrong = self.called != labels

    def mean(self, values: np.ndarray, among: np.ndarray | None = None) -> BootstrapScore:
        among = np.ones(len(values), bool) if among is None else among
        return BootstrapScore.of(block_sums(self.blocks, among, np.where(among, values, 0)), _mean)

    def confusions(self, at: int) -> np.ndarray:
        """Each block's matrix at a stage. The last row is for crops that the run does not know."""
        predicted, side = self.result.probabilities[:, at].argmax(1), len(self.classes) + 1
        members = (self.blocks == block for block in range(self.blocks.max() + 1))
        return np.stack([Confusion.of(self.labels[m], predicted[m], side).counts for m in members])

    def stage(self, at: int) -> StageScores:
        probabilities = self.result.probabilities[:, at]
        accepted = self.result.accepted & (self.result.first <= at)
        counts = self.confusions(at)
        quality = Quality.of(probabilities, self.labels, self.blocks)

        def of_class(index: int) -> ParcelClassScores:
            is_it = self.labels == index
            one_against_rest = [Confusion(counts).correct, counts.sum(-1) + counts.sum(-2)]
            hits, totals = (part[:, index] for part in one_against_rest)
            f1 = BootstrapScore.of(np.column_stack([totals * is_it.any(), 2 * hits]), _mean)
            risk = self.mean(self.wrong, accepted & (self.called == index))
            return ParcelClassScores(
                parcels=is_it.sum(), f1=f1, coverage=self.mean(accepted, is_it), risk=risk
            )

        return StageScores(
            macro_f1=BootstrapScore.of(counts, lambda sums: Confusion(sums).macro_f1),
            oa=BootstrapScore.of(counts, lambda sums: Confusion(sums).oa),
            kappa=BootstrapScore.of(counts, lambda sums: Confusion(sums).kappa),
            ece=BootstrapScore.of(
                quality.ece, lambda sums: np.abs(sums[:, 1:]).sum(1) / sums[:, 0]
            ),
            nll=BootstrapScore.of(quality.nll, _mean),
            brier=BootstrapScore.of(quality.brier, _mean),
            coverage=self.mean(accepted),
            risk=self.mean(self.wrong, accepted),
            classes={name: of_class(index) for index, name in enumerate(self.classes)},
        )

    def mcac(self) -> BootstrapScore:
        return self.mean(share_of_season(self.result))

    def against(self, other: Replay) -> Comparison:
        both = self.result.accepted & other.accepted
        rescued = self.result.accepted & ~other.accepted
        gain = (other.accepted_on - self.result.accepted_on) / np.timedelta64(1, "D")
        return Comparison(
            mcac_gain=self.mean(share_of_season(self.result) - share_of_season(other)),
            lead_time_gain=self.mean(gain, both),
            earlier=self.mean(gain > 0, both),
            later=self.mean(gain < 0, both),
            rescued=self.mean(rescued),
            rescued_risk=self.mean(self.wrong, rescued),
        )


def _mean(sums: np.ndarray) -> np.ndarray:
    return sums[:, 1] / sums[:, 0]


def share_of_season(result: Replay) -> np.ndarray:
    """The share of checkpoints at which each parcel stands accepted. Its mean is the MCAC."""
    return np.where(result.accepted, 1 - result.first / len(result.checkpoints), 0)
