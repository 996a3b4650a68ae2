"""Upper confidence bounds on the share of accepted parcels that are wrong."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import bdtr, betaincinv, stdtrit


def clopper_pearson(errors: ArrayLike, accepted: ArrayLike, alpha: float) -> np.ndarray:
    """The exact one-sided bound for independent parcels. Counts may be fractions."""
    errors = np.asarray(errors, float)
    right = np.subtract(accepted, errors, dtype=float)
    return np.where(right > 0, betaincinv(errors + 1, np.maximum(right, 1e-9), 1 - alpha), 1.0)


def cluster_bound(
    errors: np.ndarray, accepted: np.ndarray, alpha: float, copies: float = 1
) -> np.ndarray:
    """Korn and Graubard's bound, from counts shaped (..., block).

    It is Clopper-Pearson on an effective sample: smaller by the design effect, and again for
    having estimated that effect from few blocks. `copies` asks what a sample that many times as
    large would give.
    """
    wrong = copies * errors.sum(-1)
    total = copies * accepted.sum(-1)
    # Blocks with nothing accepted say nothing of how errors cluster.
    blocks = copies * np.count_nonzero(accepted, axis=-1)
    with np.errstate(invalid="ignore", divide="ignore"):
        risk = wrong / total
        spread = copies * ((errors - risk[..., None] * accepted) ** 2).sum(-1)
        effect = np.fmax(spread * blocks / (blocks - 1) / (total * risk * (1 - risk)), 1)
        shrink = (stdtrit(total - 1, 1 - alpha) / stdtrit(blocks - 1, 1 - alpha)) ** 2 / effect
    shrink = np.where(blocks > 1, shrink, 0)
    return clopper_pearson(wrong * shrink, total * shrink, alpha)


def errors_allowed(parcels: int, risk: float, alpha: float) -> np.ndarray:
    """For 0 to `parcels` acceptances, the most errors that Clopper-Pearson passes; -1 if none."""
    accepted = np.arange(parcels + 1)
    passes = np.full(parcels + 1, -1)
    fails = accepted.copy()
    while (fails - passes > 1).any():
        undecided = fails - passes > 1
        middle = (passes + fails) // 2
        passing = bdtr(np.maximum(middle, 0), accepted, risk) <= alpha
        passes = np.where(undecided & passing, middle, passes)
        fails = np.where(undecided & ~passing, middle, fails)
    return passes
