"""Whether a parcel is like those of a calibration, judged on its own observations alone."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from itertools import chain
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel, ConfigDict

from ...cube.parcels.columns import OPTICAL
from ...cube.parcels.table import ParcelTable, Series

# A combination of bands that is rarer in the sample says too little of its own errors.
_USUAL_SHARE = 0.1
_FEWEST_PARCELS = 10
_SPARSE_QUANTILE = 0.1
_SPARSE_SHARE = 0.5
"""A parcel needs this share of the observations that the sample's sparse parcels have."""
_CORE_QUANTILE = 0.9
_EDGE_QUANTILE = 0.95
_MARGIN = 1.15
"""Clouds give real samples long tails, so the edge is a margin beyond a lower quantile."""
# Differences this small are noise, however alike the sample's parcels are.
_REFLECTANCE_STEP = 0.002
_DECIBEL_STEP = 0.1


@dataclass(frozen=True)
class Signatures:
    """What each parcel has shown by each stage. Arrays are shaped (parcel, stage, band)."""

    bands: tuple[str, ...]
    sensors: tuple[str, ...]
    """Of each band."""
    counts: np.ndarray
    lowest: np.ndarray
    """Clouds do not move it, so it shows an offset or a scale best."""
    mean: np.ndarray

    @classmethod
    def of(
        cls, table: ParcelTable, bands: Mapping[str, Sequence[str]], days: Sequence[date]
    ) -> Signatures:
        """For these bands of each sensor, up to each of the days, which must be in order."""
        ends = np.array(days, "M8[D]")
        sensors = []
        summaries = []
        for sensor, names in bands.items():
            step = _REFLECTANCE_STEP if sensor == OPTICAL else _DECIBEL_STEP
            series = table.series.get(sensor) or Series.empty(tuple(names))
            counts, lowest, mean = _summarise(series, names, len(table), ends)
            summaries.append((counts, lowest / step, mean / step))
            sensors += [sensor] * len(names)
        arrays = (np.concatenate(parts, axis=2) for parts in zip(*summaries, strict=True))
        return cls(tuple(chain.from_iterable(bands.values())), tuple(sensors), *arrays)

    def __getitem__(self, index: object) -> Signatures:
        arrays = (self.counts, self.lowest, self.mean)
        return Signatures(self.bands, self.sensors, *(array[index] for array in arrays))  # pyright: ignore

    def recent_mean(self, stage: int) -> np.ndarray:
        """(parcel, band): the mean since the stage before; NaN with no observation since."""
        counts = self.counts[:, stage]
        sums = self.mean[:, stage] * counts
        if stage:
            counts = counts - self.counts[:, stage - 1]
            sums -= self.mean[:, stage - 1] * self.counts[:, stage - 1]
        return sums / np.where(counts > 0, counts, np.nan)

    def have_sensors(self, sensors: Sequence[str]) -> np.ndarray:
        """Whether each parcel has been seen by all of these sensors, and by no other."""
        agree = np.ones(self.counts.shape[:-1], bool)
        for sensor in set(self.sensors):
            seen = self.counts[..., np.array(self.sensors) == sensor].any(-1)
            agree &= seen == (sensor in sensors)
        return agree


class SampleCore(NamedTuple):
    centre: np.ndarray
    whitening: np.ndarray
    members: np.ndarray
    """Which of the values gave it."""


def sample_core(values: np.ndarray) -> SampleCore:
    """The centre and spread of a sample's core, so that outliers do not stretch it."""
    distances = _distances(values, *_centre_and_whitening(values))
    core = distances <= np.quantile(distances, _CORE_QUANTILE)
    return SampleCore(*_centre_and_whitening(values[core]), core)


class Ellipsoid(BaseModel):
    """The values within a Mahalanobis distance that holds nearly all of a sample."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    centre: list[float]
    whitening: list[list[float]]
    radius: float

    @classmethod
    def around(cls, values: np.ndarray) -> Ellipsoid:
        """The ellipsoid of a sample."""
        centre, whitening, core = sample_core(values)
        distances = _distances(values, centre, whitening)
        # A parcel that shaped the ellipsoid seems nearer than a new one would. This undoes that.
        leverage = np.minimum(distances[core] ** 2 / core.sum(), 0.99)
        distances[core] /= np.sqrt(1 - leverage)
        radius = _MARGIN * max(float(np.quantile(distances, _EDGE_QUANTILE)), 1)
        return cls(centre=centre.tolist(), whitening=whitening.tolist(), radius=radius)

    def holds(self, values: np.ndarray) -> np.ndarray:
        return _distances(values, np.array(self.centre), np.array(self.whitening)) <= self.radius


class Profile(BaseModel):
    """One usual kind of parcel in a sample, at one checkpoint."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    fewest_observations: list[int]
    """Of each band that the run reads; zero for those that these parcels lack."""
    lowest: Ellipsoid
    mean: Ellipsoid

    def has_bands(self, stage: Signatures) -> np.ndarray:
        """Which parcels have been seen in exactly this profile's bands."""
        return ((stage.counts > 0) == self._bands).all(1)

    def holds(self, stage: Signatures) -> np.ndarray:
        """Which parcels have its bands, often enough and with values like its own."""
        like = self.has_bands(stage) & (stage.counts >= self.fewest_observations).all(1)
        own = stage[like]
        usual_lowest = self.lowest.holds(own.lowest[:, self._bands])
        like[like] = usual_lowest & self.mean.holds(own.mean[:, self._bands])
        return like

    @property
    def _bands(self) -> np.ndarray:
        return np.array(self.fewest_observations) > 0


def usual_profiles(stage: Signatures) -> list[Profile]:
    """A profile for each combination of bands that is usual in a sample. No label plays a part."""
    observed = stage[stage.counts.any(1)]
    combinations, sizes = np.unique(observed.counts > 0, axis=0, return_counts=True)
    profiles = []
    for bands in combinations[sizes >= max(_USUAL_SHARE * sizes.sum(), _FEWEST_PARCELS)]:
        own = observed[((observed.counts > 0) == bands).all(1)]
        sparse = np.quantile(own.counts, _SPARSE_QUANTILE, axis=0)
        profile = Profile(
            fewest_observations=[math.ceil(_SPARSE_SHARE * count) for count in sparse],
            lowest=Ellipsoid.around(own.lowest[:, bands]),
            mean=Ellipsoid.around(own.mean[:, bands]),
        )
        profiles.append(profile)
    return profiles


def _summarise(
    series: Series, names: Sequence[str], parcels: int, ends: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Counts, lowest values and means: first between two days, and then up to each."""
    stages = len(ends) + 1  # The last takes what is dated after every day.
    groups = series.parcel * stages + np.searchsorted(ends, series.dates)
    starts = np.flatnonzero(np.diff(groups, prepend=-1))
    values = series.values[:, [series.columns.index(name) for name in names]]
    measured = ~np.isnan(values)

    def accumulated(operation: np.ufunc, rows: np.ndarray, empty: float) -> np.ndarray:
        between = np.full((parcels * stages, len(names)), empty, np.float32)
        between[groups[starts]] = operation.reduceat(rows, starts, dtype=np.float32)
        return operation.accumulate(between.reshape(parcels, stages, -1), axis=1)[:, :-1]

    counts = accumulated(np.add, measured, 0)
    sums = accumulated(np.add, np.where(measured, values, 0), 0)
    return counts, accumulated(np.fmin, values, np.nan), sums / counts.clip(min=1)


def _centre_and_whitening(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    centre = values.mean(0, dtype=float)
    covariance = (values - centre).T @ (values - centre) / len(values) + np.eye(len(centre))
    whitening = np.linalg.inv(np.linalg.cholesky(covariance)).T
    return centre.round(3), whitening.round(6)


def _distances(values: np.ndarray, centre: np.ndarray, whitening: np.ndarray) -> np.ndarray:
    return np.linalg.norm((values - centre) @ whitening, axis=1)
