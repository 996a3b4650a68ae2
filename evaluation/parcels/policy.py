"""First accept and lock, and the rules that choose its thresholds."""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from .bounds import clopper_pearson, cluster_bound, errors_allowed
from .probability import block_sums

Rule = Literal["cluster", "cluster-sequence", "single-threshold", "four-bin"]

GRID = np.arange(50, 100) / 100
BINS = 4
NEVER = -1
# How many times larger a sample might be: in steps of 5%, up to a thousand.
_GROWTH = 1.05 ** np.arange(1, 143)


class Sample(NamedTuple):
    """Labelled parcels. Arrays are shaped (parcel, checkpoint), but for `blocks`."""

    confidence: np.ndarray
    wrong: np.ndarray
    bins: np.ndarray
    blocks: np.ndarray
    like: np.ndarray | bool = True
    """False where a call would be only provisional, and so counts for nothing."""

    @property
    def counted(self) -> np.ndarray:
        return np.broadcast_to(self.like, self.wrong.shape)

    def accepted(self, first: np.ndarray) -> np.ndarray:
        """Which parcels are accepted, given the checkpoints of their first calls."""
        return (first != NEVER) & locked(self.counted, first)


@dataclass(frozen=True)
class Choice:
    thresholds: tuple[float, ...]
    """One for each quality bin."""
    accepted: int
    errors: int
    bound: float


def first_acceptance(confidence: np.ndarray, thresholds: np.ndarray | float) -> np.ndarray:
    """The first checkpoint at which each parcel's confidence meets its threshold, or NEVER."""
    met = confidence >= thresholds
    return np.where(met.any(1), met.argmax(1), NEVER) if met.size else np.full(len(met), NEVER)


def locked(values: np.ndarray, first: np.ndarray) -> np.ndarray:
    """Each parcel's value at its first acceptance. It means nothing where that is NEVER."""
    return values[np.arange(len(first)), first]


def choose(sample: Sample, rule: Rule, risk: float, alpha: float) -> Choice | None:
    """The policy that accepts most among those whose bound is within `risk`, if there is one."""
    if rule == "four-bin":
        return search_bins(sample, risk, alpha)
    errors, accepted = _counts(sample)
    bounds, valid = _test(errors, accepted, rule, risk, alpha)
    if not valid.any():
        return None
    errors = errors.sum(1)
    accepted = accepted.sum(1)
    best = max(np.flatnonzero(valid), key=lambda at: (accepted[at], -bounds[at], at))
    thresholds = (float(GRID[best]),) * BINS
    return Choice(thresholds, int(accepted[best]), int(errors[best]), float(bounds[best]))


def risk_by_checkpoint(sample: Sample, policy: Choice) -> tuple[float, ...]:
    """The share wrong among the parcels that are accepted by each checkpoint."""
    first = first_acceptance(sample.confidence, np.array(policy.thresholds)[sample.bins])
    called_by = first[:, None] <= np.arange(sample.wrong.shape[1])
    accepted = called_by & sample.accepted(first)[:, None]
    errors = accepted & locked(sample.wrong, first)[:, None]
    return tuple((errors.sum(0) / accepted.sum(0).clip(min=1)).tolist())


def more_labels_needed(sample: Sample, rule: Rule, risk: float, alpha: float) -> int | None:
    """About how many more parcels, in new blocks like these, would let a threshold pass.

    None if no threshold's errors are far enough below `risk` for more labels to help.
    """
    errors, accepted = _counts(sample)
    for copies in _GROWTH:
        if _test(errors, accepted, rule, risk, alpha, copies)[1].any():
            return math.ceil((copies - 1) * len(sample.blocks))
    return None


def fewest_acceptances(rule: Rule, risk: float, alpha: float) -> int:
    """How many acceptances it takes to pass with no error among them and no clustering."""
    return math.ceil(math.log(alpha / _family(rule)) / math.log1p(-risk))


def _family(rule: Rule) -> int:
    return {"four-bin": len(GRID) ** BINS, "cluster-sequence": 1}.get(rule, len(GRID))


def _counts(sample: Sample) -> tuple[np.ndarray, np.ndarray]:
    """Errors and acceptances, shaped (threshold, block), with one threshold for all bins."""
    firsts = [first_acceptance(sample.confidence, threshold) for threshold in GRID]
    accepted = [sample.accepted(first) for first in firsts]
    errors = np.array([locked(sample.wrong, first) for first in firsts]) & accepted
    return block_sums(sample.blocks, *errors).T, block_sums(sample.blocks, *accepted).T


def _test(
    errors: np.ndarray,
    accepted: np.ndarray,
    rule: Rule,
    risk: float,
    alpha: float,
    copies: float = 1,
) -> tuple[np.ndarray, np.ndarray]:
    """Each threshold's bound, and whether the rule passes it."""
    alpha /= _family(rule)
    if not rule.startswith("cluster"):
        bounds = clopper_pearson(copies * errors.sum(1), copies * accepted.sum(1), alpha)
        return bounds, bounds <= risk
    bounds = cluster_bound(errors, accepted, alpha, copies)
    if rule == "cluster":
        return bounds, bounds <= risk
    # Descend until the first failure. The start is chosen without labels: the highest threshold
    # with acceptances enough to pass at half the target risk.
    ample = cluster_bound(accepted * risk / 2, accepted, alpha, copies) <= risk
    tested = np.arange(len(GRID)) <= np.flatnonzero(ample).max(initial=-1)
    unbroken = np.logical_and.accumulate(((bounds <= risk) | ~tested)[::-1])[::-1]
    return bounds, tested & unbroken


def search_bins(
    sample: Sample, risk: float, alpha: float, grid: np.ndarray = GRID
) -> Choice | None:
    """The best of all policies with a threshold for each bin, by Bonferroni over all of them.

    Policies form a grid with an axis for each bin. A parcel is still waiting under the policies
    whose thresholds all exceed its best confidence so far in their bins: all those beyond one
    corner. So marking corners and summing along every axis counts for all policies at once.
    """
    parcels, checkpoints = sample.confidence.shape
    met = np.searchsorted(grid, sample.confidence, side="right")
    corners = np.zeros((checkpoints + 1, BINS, parcels), int)
    corners[1:] = (np.eye(BINS, dtype=int)[sample.bins] * met[..., None]).transpose(1, 2, 0)
    corners = np.maximum.accumulate(corners).transpose(1, 0, 2)
    errors, unaccepted = np.zeros((2, *[len(grid) + 1] * BINS), np.int32)
    np.add.at(unaccepted, tuple(corners[:, -1]), 1)
    for counts, calls in ((errors, sample.wrong & sample.counted), (unaccepted, ~sample.counted)):
        # A checkpoint calls the parcels that were waiting before it, less those waiting after it.
        np.add.at(counts, tuple(corners[:, :-1][:, calls.T]), 1)
        np.add.at(counts, tuple(corners[:, 1:][:, calls.T]), -1)
        for axis in range(BINS):
            np.cumsum(counts, axis, out=counts)
    policies = (slice(len(grid)),) * BINS
    errors = errors[policies]
    accepted = parcels - unaccepted[policies]
    alpha /= len(grid) ** BINS
    accepted[errors > errors_allowed(parcels, risk, alpha).astype(np.int32)[accepted]] = 0
    most = int(accepted.max())
    if not most:
        return None
    # Of equal policies take the last, whose thresholds are strictest.
    ties = np.argwhere(accepted == most)[::-1]
    best = ties[errors[tuple(ties.T)].argmin()]
    wrong = int(errors[tuple(best)])
    return Choice(
        tuple(grid[best].tolist()), most, wrong, float(clopper_pearson(wrong, most, alpha))
    )
