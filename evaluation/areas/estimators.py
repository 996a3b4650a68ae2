"""Stratified estimates of area and accuracy (Olofsson et al. 2014, equations 1 to 11)."""

from dataclasses import dataclass

import numpy as np
from pydantic import BaseModel

_Z = 1.96


class Estimate(BaseModel):
    value: float
    margin: float
    """Half of the 95% interval."""
    interval: tuple[float, float]

    @classmethod
    def of(cls, value: float, variance: float, most: float) -> "Estimate":
        margin = _Z * np.sqrt(variance)
        low, high = np.clip([value - margin, value + margin], 0, most)
        return cls(value=value, margin=margin, interval=(low, high))


@dataclass(frozen=True)
class StratifiedSample:
    hectares: np.ndarray
    """Of each stratum, which is a class of the map."""
    mapped: np.ndarray
    """Each point's class on the map."""
    reference: np.ndarray

    def area(self, chosen: np.ndarray) -> Estimate:
        """The area of the land that the chosen points stand for."""
        return Estimate.of(*self._total(chosen), self.hectares.sum())

    def area_within(self, inside: np.ndarray, hectares: np.ndarray, label: int) -> Estimate:
        """In a zone with these mapped `hectares`: the class's, plus the net error of its points."""
        error = inside * ((self.reference == label).astype(int) - (self.mapped == label))
        net, variance = self._total(error)
        # A zone has few errors, and none seen is not none there: allow one more in each stratum.
        strata = np.flatnonzero(hectares)
        variance += np.square(self.hectares[strata] / np.bincount(self.mapped)[strata]).sum()
        mapped = hectares[label] if label < len(hectares) else 0
        return Estimate.of(np.clip(mapped + net, 0, hectares.sum()), variance, hectares.sum())

    def overall_accuracy(self) -> Estimate:
        return self._ratio(self.mapped == self.reference, np.ones(len(self.mapped), bool))

    def users_accuracy(self, label: int) -> Estimate:
        return self._ratio((self.mapped == label) & (self.reference == label), self.mapped == label)

    def producers_accuracy(self, label: int) -> Estimate:
        return self._ratio(
            (self.mapped == label) & (self.reference == label), self.reference == label
        )

    def _total(self, values: np.ndarray) -> tuple[float, float]:
        """The estimated sum of a value over all hectares, and that estimate's variance."""
        total = variance = 0.0
        for stratum in np.flatnonzero(self.hectares):
            own = values[self.mapped == stratum].astype(float)
            total += self.hectares[stratum] * own.mean()
            variance += self.hectares[stratum] ** 2 * own.var(ddof=min(1, len(own) - 1)) / len(own)
        return total, variance

    def _ratio(self, part: np.ndarray, whole: np.ndarray) -> Estimate:
        """Linearised, which gives the paper's variance for each of the three accuracies."""
        denominator = self._total(whole)[0]
        if not denominator:
            return Estimate.of(np.nan, np.nan, 1)
        ratio = self._total(part)[0] / denominator
        return Estimate.of(ratio, self._total(part - ratio * whole)[1] / denominator**2, 1)
