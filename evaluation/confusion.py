"""The confusion matrix, and every score that follows from it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

BOOTSTRAP_DRAWS = 1000


@dataclass(frozen=True)
class Confusion:
    """Counts shaped (..., reference, predicted). Scores keep any leading axes.

    A class that the reference lacks stays out of the means. Its recall, F1 and IoU are undefined
    (NaN). Predicting it gives it a precision of 0, and counts against the true class.
    """

    counts: np.ndarray

    @classmethod
    def of(cls, reference: np.ndarray, predicted: np.ndarray, classes: int) -> Confusion:
        """Count pairs of class indices, leaving out those where either is `classes` or more."""
        side = classes + 1
        pairs = np.minimum(np.ravel(reference), classes).astype(np.uint16) * np.uint16(side)
        pairs += np.minimum(np.ravel(predicted), classes).astype(np.uint16)
        return cls(np.bincount(pairs, minlength=side**2).reshape(side, side)[:-1, :-1])

    def __add__(self, other: Confusion) -> Confusion:
        return Confusion(self.counts + other.counts)

    @property
    def correct(self) -> np.ndarray:
        return np.diagonal(self.counts, axis1=-2, axis2=-1)

    @property
    def support(self) -> np.ndarray:
        return self.counts.sum(-1)

    @property
    def predicted(self) -> np.ndarray:
        return self.counts.sum(-2)

    @property
    def precision(self) -> np.ndarray:
        return _ratio(self.correct, self.predicted)

    @property
    def recall(self) -> np.ndarray:
        return _ratio(self.correct, self.support)

    @property
    def f1(self) -> np.ndarray:
        scores = _ratio(2 * self.correct, self.support + self.predicted)
        return np.where(self.support > 0, scores, np.nan)

    @property
    def iou(self) -> np.ndarray:
        return self.f1 / (2 - self.f1)

    @property
    def oa(self) -> np.ndarray:
        return _ratio(self.correct.sum(-1), self.support.sum(-1))

    @property
    def aa(self) -> np.ndarray:
        return _mean_defined(self.recall)

    @property
    def macro_f1(self) -> np.ndarray:
        return _mean_defined(self.f1)

    @property
    def miou(self) -> np.ndarray:
        return _mean_defined(self.iou)

    @property
    def kappa(self) -> np.ndarray:
        total = self.support.sum(-1, keepdims=True)
        chance = (_ratio(self.support, total) * _ratio(self.predicted, total)).sum(-1)
        return _ratio(self.oa - chance, 1 - chance)


def block_interval(
    blocks: np.ndarray, score: Callable[[np.ndarray], np.ndarray], seed: int = 0
) -> tuple[float, float] | None:
    """A 95% bootstrap interval over spatial blocks, or None with fewer than two.

    `blocks` holds additive counts with one leading row per block. `score` takes their sums, with
    one leading row per draw.
    """
    if len(blocks) < 2:
        return None
    chances = np.full(len(blocks), 1 / len(blocks))
    picks = np.random.default_rng(seed).multinomial(len(blocks), chances, BOOTSTRAP_DRAWS)
    scores = score(np.tensordot(picks.astype(float), blocks, 1))
    scores = scores[np.isfinite(scores)]
    if not scores.size:
        return None
    low, high = np.percentile(scores, [2.5, 97.5])
    return float(low), float(high)


def widened(interval: tuple[float, float], value: float, blocks: int) -> tuple[float, float]:
    """A bootstrap interval from few blocks is too narrow, as a normal one is beside Student's.

    This corrects that of a score, or of a difference between two, and keeps it within -1 to 1.
    """
    from scipy.special import ndtri, stdtrit

    freedom = blocks - 1
    factor = np.sqrt(blocks / freedom) * stdtrit(freedom, 0.975) / ndtri(0.975)
    low, high = np.clip(value + factor * (np.array(interval) - value), -1, 1).tolist()
    return low, high


def _ratio(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.where(denominator != 0, numerator / denominator, np.nan)


def _mean_defined(scores: np.ndarray) -> np.ndarray:
    return _ratio(np.nansum(scores, -1), np.isfinite(scores).sum(-1))
