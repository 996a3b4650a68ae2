"""Temperature scaling, and scores of the quality of probabilities."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax, softmax

ECE_BINS = 15
_TEMPERATURES = (0.1, 20.0)
_FLOOR = 1e-12


def fit_temperature(logits: np.ndarray, labels: np.ndarray) -> float:
    """The temperature with the least negative log-likelihood; one where nothing can be fitted."""
    known = labels < logits.shape[1]
    logits = logits[known].astype(float)
    labels = labels[known]
    # With no mistake in the sample, the likelihood would drive every confidence to one.
    if (logits.argmax(1) == labels).all():
        return 1.0

    def loss(log_temperature: float) -> float:
        scores = log_softmax(logits / np.exp(log_temperature), axis=1)
        return -scores[np.arange(len(labels)), labels].mean()

    best = minimize_scalar(loss, bounds=np.log(_TEMPERATURES), method="bounded")
    return float(np.exp(best.x))  # pyright: ignore[reportAttributeAccessIssue]


def fit_temperatures(
    logits: np.ndarray, labels: np.ndarray, observations: np.ndarray
) -> tuple[float, ...]:
    """One for each checkpoint, from the parcels that have been observed by then."""
    stages = zip(logits.swapaxes(0, 1), observations.T > 0, strict=True)
    return tuple(fit_temperature(own[seen], labels[seen]) for own, seen in stages)


def calibrated(logits: np.ndarray, temperatures: np.ndarray) -> np.ndarray:
    """Probabilities from logits shaped (parcel, checkpoint, class)."""
    return softmax(logits / np.asarray(temperatures)[..., None], axis=-1)


class ProbabilitySums(NamedTuple):
    """Sums over parcels, one row a block, from which each score follows by division."""

    ece: np.ndarray
    """(block, 1 + bin): the count, then each confidence bin's hits less its confidence."""
    nll: np.ndarray
    """(block, 2): the count and the sum."""
    brier: np.ndarray

    @classmethod
    def of(
        cls, probabilities: np.ndarray, labels: np.ndarray, blocks: np.ndarray
    ) -> ProbabilitySums:
        truth = labels[:, None] == np.arange(probabilities.shape[1])
        confidence = probabilities.max(1)
        hit = probabilities.argmax(1) == labels
        bins = np.minimum(confidence * ECE_BINS, ECE_BINS - 1).astype(int)
        gaps = np.eye(ECE_BINS)[bins] * (hit - confidence)[:, None]
        nll = -np.log(np.maximum((probabilities * truth).sum(1), _FLOOR))
        # A class that the model lacks has probability zero, and so adds one.
        brier = ((probabilities - truth) ** 2).sum(1) + ~truth.any(1)
        return cls(*(block_sums(blocks, np.ones(len(labels)), x) for x in (gaps, nll, brier)))


def block_sums(blocks: np.ndarray, *columns: np.ndarray) -> np.ndarray:
    """(block, column): the sums of per-parcel values."""
    values = np.column_stack(columns).astype(float)
    sums = np.zeros((blocks.max() + 1, values.shape[1]))
    np.add.at(sums, blocks, values)
    return sums
