"""Stratified estimates of area and accuracy, with intervals that hold for rare crops.

Values and standard errors are those of Olofsson et al. (2014), and of Stehman (2014) where the
strata are not the map's classes. Their interval, 1.96 standard errors either way, fails for a rare
crop: one point in a large stratum stands for much land, and a sample that holds no such error
claims to know that there is none. So each end of our intervals allows for part of one more point,
in the stratum where it would move the estimate furthest, and follows the estimate's skew.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel
from scipy.special import gammaincinv

_TAIL = 0.025
# A whole point gives the cautious Clopper-Pearson interval for one stratum. In simulation, half a
# point let the coverage of rare crops fall to 91%, and three quarters kept it at 95%.
_EXTRA_POINT = 0.75
_LEAST_SKEW = 1e-3
_BISECTIONS = 24


class Estimate(BaseModel):
    value: float
    interval: tuple[float, float]
    """The ends of the 95% interval, which need not lie evenly about the value."""
    margin: float
    """The distance to the farther end, so that value ± margin holds the whole interval."""
    standard_error: float


class Limits(NamedTuple):
    """Estimates as arrays, with the leading axes of the counts that they came from."""

    value: np.ndarray
    low: np.ndarray
    high: np.ndarray
    standard_error: np.ndarray

    def estimate(self) -> Estimate:
        """For a report. The arrays must hold one value each."""
        value, low, high, standard_error = map(float, self)
        margin = max(value - low, high - value)
        return Estimate(
            value=value, interval=(low, high), margin=margin, standard_error=standard_error
        )


@dataclass(frozen=True)
class Outcomes:
    """Sample points sorted into a few kinds, such as right and wrong."""

    hectares: np.ndarray
    """Of each stratum."""
    counts: np.ndarray
    """Shaped (..., stratum, kind)."""
    possible: np.ndarray
    """Whether a stratum can hold a kind at all, shaped (stratum, kind)."""

    def total(self, scores: np.ndarray) -> Limits:
        """The sum over all hectares of a score for each kind."""
        value, variance, _ = self._moments(self.counts, scores)
        low = -self._upper_end(-scores)
        return Limits(value, low, self._upper_end(scores), np.sqrt(variance))

    def share(self) -> Limits:
        """The land of the first kind as a share of the first two. A third kind is neither."""
        part = np.array([1.0, 0, 0])
        whole = np.array([1.0, 1, 0])
        whole_hectares = self._moments(self.counts, whole)[0]
        whole_hectares = np.where(whole_hectares > 0, whole_hectares, np.nan)
        value = self._moments(self.counts, part)[0] / whole_hectares

        def excess(share: np.ndarray) -> np.ndarray:
            """Scores whose total is zero if `share` is the truth."""
            return part - share[..., None, None] * whole

        def end(direction: int) -> np.ndarray:
            inside = value
            beyond = np.full_like(value, direction > 0)
            for _ in range(_BISECTIONS):
                middle = (inside + beyond) / 2
                plausible = self._upper_end(direction * excess(middle)) > 0
                inside = np.where(plausible, middle, inside)
                beyond = np.where(plausible, beyond, middle)
            return inside

        variance = self._moments(self.counts, excess(value))[1]
        return Limits(value, end(-1), end(1), np.sqrt(variance) / whole_hectares)

    def _upper_end(self, scores: np.ndarray) -> np.ndarray:
        points = self.counts.sum(-1, keepdims=True)
        means = (self.counts * scores).sum(-1, keepdims=True) / points
        gains = self.hectares[:, None] * (scores - means) / (points + _EXTRA_POINT)
        gains = np.where(self.possible, gains, -np.inf).reshape(*gains.shape[:-2], -1)
        furthest = (np.arange(gains.shape[-1]) == gains.argmax(-1)[..., None]) & (gains > 0)
        counts = self.counts + _EXTRA_POINT * furthest.reshape(self.counts.shape)
        return _upper_quantile(*self._moments(counts, scores))

    def _moments(self, counts: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, ...]:
        """The total, and its second and third central moments if the shares are Dirichlet."""
        points = counts.sum(-1)
        shares = counts / points[..., None]
        means = (shares * scores).sum(-1)
        residuals = scores - means[..., None]
        squares = shares * residuals**2
        variances = squares.sum(-1) / np.maximum(points - 1, 1)
        thirds = 2 * (squares * residuals).sum(-1) / points**2
        return means @ self.hectares, variances @ self.hectares**2, thirds @ self.hectares**3


def _upper_quantile(mean: np.ndarray, variance: np.ndarray, third: np.ndarray) -> np.ndarray:
    """Of the shifted gamma distribution that has these moments."""
    deviation = np.sqrt(variance)
    skew = third / np.where(deviation > 0, deviation, 1) ** 3
    shape = 4 / np.maximum(np.abs(skew), _LEAST_SKEW) ** 2
    quantile = gammaincinv(shape, np.where(skew < 0, _TAIL, 1 - _TAIL))
    return mean + deviation * np.abs(quantile - shape) / np.sqrt(shape)


@dataclass(frozen=True)
class StratifiedSample:
    hectares: np.ndarray
    """Of each stratum."""
    mapped: np.ndarray
    """Each point's class on the map."""
    reference: np.ndarray
    other_strata: np.ndarray | None = None
    """Each point's stratum, if the strata are not this map's classes."""

    def area(self, label: int) -> Estimate:
        """A class's true hectares on the whole map."""
        outcomes = self._outcomes(self.reference == label, self.reference != label)
        return self._as_area(outcomes.total(np.array([1.0, 0, 0])), self.hectares.sum())

    def area_within(self, inside: np.ndarray, mapped_hectares: np.ndarray, label: int) -> Estimate:
        """In a zone: the class's mapped hectares, plus the net error of the points `inside`."""
        omitted = inside & (self.reference == label) & (self.mapped != label)
        committed = inside & (self.reference != label) & (self.mapped == label)
        present = mapped_hectares > 0
        is_label = np.arange(len(present)) == label
        outcomes = self._outcomes(omitted, committed, present & ~is_label, present & is_label)
        net = outcomes.total(np.array([1.0, -1, 0]))
        mapped = mapped_hectares[is_label].sum()
        area = Limits(mapped + net.value, mapped + net.low, mapped + net.high, net.standard_error)
        return self._as_area(area, mapped_hectares.sum())

    def overall_accuracy(self) -> Estimate:
        """The share of the mapped land whose class is right."""
        right = self.mapped == self.reference
        return self._outcomes(right, ~right).share().estimate()

    def users_accuracy(self, label: int) -> Estimate:
        """The share of the land mapped as a class that truly is it."""
        mapped = self.mapped == label
        right = self.reference == label
        is_label = np.arange(len(self.hectares)) == label
        outcomes = self._outcomes(mapped & right, mapped & ~right, is_label, is_label)
        return outcomes.share().estimate()

    def producers_accuracy(self, label: int) -> Estimate:
        """The share of a class's true land that is mapped as it."""
        truly = self.reference == label
        right = self.mapped == label
        is_label = np.arange(len(self.hectares)) == label
        outcomes = self._outcomes(truly & right, truly & ~right, is_label, ~is_label)
        return outcomes.share().estimate()

    @cached_property
    def _strata(self) -> np.ndarray:
        return (self.mapped if self.other_strata is None else self.other_strata).astype(int)

    def _outcomes(
        self,
        first: np.ndarray,
        second: np.ndarray,
        first_in: np.ndarray | bool = True,
        second_in: np.ndarray | bool = True,
    ) -> Outcomes:
        """Points of a first kind, a second, and the rest; and which map classes can hold each."""
        kinds = np.select([first, second], [0, 1], 2)
        counts = np.bincount(3 * self._strata + kinds, minlength=3 * len(self.hectares))
        counts = counts.reshape(-1, 3)
        possible = np.ones(counts.shape, bool)
        if self.other_strata is None:
            possible[:, 0] = first_in
            possible[:, 1] = second_in
        possible[:, 2] = counts[:, 2] > 0
        kept = self.hectares > 0
        return Outcomes(self.hectares[kept], counts[kept], possible[kept])

    @staticmethod
    def _as_area(limits: Limits, most: float) -> Estimate:
        value, low, high = np.clip(limits[:3], 0, most)
        return Limits(value, low, high, limits.standard_error).estimate()
