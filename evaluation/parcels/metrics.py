"""Scores of classes, probabilities and decisions, each with a block-bootstrap interval."""

from collections.abc import Callable

import numpy as np
from pydantic import BaseModel

from ..confusion import Confusion, block_interval
from .bounds import clopper_pearson
from .probability import ProbabilitySums, block_sums
from .replay import Replay

# Pooling blocks keeps them independent, and bounds the bootstrap's cost.
_MOST_BLOCKS = 250
_ONE_TAIL = 0.025


class BootstrapScore(BaseModel):
    value: float | None
    interval: tuple[float, float] | None

    @classmethod
    def of(cls, blocks: np.ndarray, score: Callable[[np.ndarray], np.ndarray]) -> BootstrapScore:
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
    """Scores a replayed season against labels."""

    def __init__(
        self, result: Replay, labels: np.ndarray, blocks: np.ndarray, classes: tuple[str, ...]
    ) -> None:
        self.result = result
        self.labels = labels
        self.classes = classes
        self.blocks = blocks % _MOST_BLOCKS
        self.called = result.accepted_class
        self.wrong = self.called != labels

    def sums(self, values: np.ndarray, among: np.ndarray | None = None) -> np.ndarray:
        """(block, 2): the number of parcels that are `among`, and the sum of their values."""
        among = np.ones(len(values), bool) if among is None else among
        return block_sums(self.blocks, among, np.where(among, values, 0))

    def mean(self, values: np.ndarray, among: np.ndarray | None = None) -> BootstrapScore:
        return BootstrapScore.of(self.sums(values, among), _mean)

    def share(self, hits: np.ndarray, among: np.ndarray | None = None) -> BootstrapScore:
        """With no hit, or no miss, every draw is alike, so the interval is Clopper-Pearson's."""
        score = self.mean(hits, among)
        if score.value not in (0, 1):
            return score
        parcels = len(hits) if among is None else among.sum()
        width = float(clopper_pearson(0, parcels, _ONE_TAIL))
        interval = (1 - width, 1) if score.value else (0, width)
        return BootstrapScore(value=score.value, interval=interval)

    def confusions(self, stage: int) -> np.ndarray:
        """Each block's matrix at a stage. The last row is for crops that the run does not know."""
        predicted = self.result.probabilities[:, stage].argmax(1)
        side = len(self.classes) + 1
        counts = np.zeros((self.blocks.max() + 1, side, side), int)
        np.add.at(counts, (self.blocks, self.labels, predicted), 1)
        return counts

    def stage(self, stage: int) -> StageScores:
        """The scores at a checkpoint, or after the last of them, as of the date."""
        accepted = self.result.accepted & (self.result.first <= stage)
        counts = self.confusions(stage)
        quality = ProbabilitySums.of(self.result.probabilities[:, stage], self.labels, self.blocks)
        return StageScores(
            macro_f1=BootstrapScore.of(counts, lambda sums: Confusion(sums).macro_f1),
            oa=BootstrapScore.of(counts, lambda sums: Confusion(sums).oa),
            kappa=BootstrapScore.of(counts, lambda sums: Confusion(sums).kappa),
            ece=BootstrapScore.of(quality.ece, _calibration_error),
            nll=BootstrapScore.of(quality.nll, _mean),
            brier=BootstrapScore.of(quality.brier, _mean),
            coverage=self.share(accepted),
            risk=self.share(self.wrong, accepted),
            classes={
                name: self._of_class(position, counts, accepted)
                for position, name in enumerate(self.classes)
            },
        )

    def mcac(self) -> BootstrapScore:
        """Mean cumulative accepted coverage."""
        return self.mean(share_of_season(self.result))

    def gains(self, other: Replay) -> dict[str, tuple[np.ndarray, np.ndarray | None]]:
        """Each gain over another run: a value a parcel, and the parcels that it is the mean of."""
        own = self.result
        days_sooner = lead_times(own, other)
        both = own.accepted & other.accepted
        rescued = own.accepted & ~other.accepted
        return {
            "mcac_gain": (share_of_season(own) - share_of_season(other), None),
            "lead_time_gain": (days_sooner, both),
            "earlier": (days_sooner > 0, both),
            "same": (days_sooner == 0, both),
            "later": (days_sooner < 0, both),
            "rescued": (rescued, None),
            "rescued_risk": (self.wrong, rescued),
            "unresolved": (~own.accepted & ~other.accepted, None),
        }

    def against(self, other: Replay) -> Comparison:
        """The gains that `evaluate --against` reports."""
        gains = self.gains(other)
        return Comparison(**{name: self.mean(*gains[name]) for name in Comparison.model_fields})

    def _of_class(
        self, position: int, counts: np.ndarray, accepted: np.ndarray
    ) -> ParcelClassScores:
        is_it = self.labels == position
        hits = counts[:, position, position]
        totals = counts[:, position].sum(1) + counts[:, :, position].sum(1)
        if not is_it.any():
            totals = np.zeros_like(totals)  # F1 is undefined for a class with no labels.
        return ParcelClassScores(
            parcels=is_it.sum(),
            f1=BootstrapScore.of(np.column_stack([totals, 2 * hits]), _mean),
            coverage=self.share(accepted, is_it),
            risk=self.share(self.wrong, accepted & (self.called == position)),
        )


def lead_times(own: Replay, other: Replay) -> np.ndarray:
    """How many days sooner each parcel is called; NaN unless both runs call it."""
    return (other.accepted_on - own.accepted_on) / np.timedelta64(1, "D")


def share_of_season(result: Replay) -> np.ndarray:
    """The share of checkpoints at which each parcel stands accepted. Its mean is the MCAC."""
    return np.where(result.accepted, 1 - result.first / len(result.checkpoints), 0)


def _mean(sums: np.ndarray) -> np.ndarray:
    return sums[:, 1] / sums[:, 0]


def _calibration_error(sums: np.ndarray) -> np.ndarray:
    return np.abs(sums[:, 1:]).sum(1) / sums[:, 0]
