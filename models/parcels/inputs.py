"""From a parcel table to padded, standardised batches."""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
import torch
from pydantic import BaseModel, ConfigDict
from torch import Tensor

from ...cube.common.errors import CubeError
from ...cube.indices import INDICES
from ...cube.parcels.columns import DEVIATION, OPTICAL, POLARISATIONS, measures
from ...cube.parcels.season import Season
from ...cube.parcels.table import ParcelTable, Series

NEVER = 1e6
"""The day of a padding step: later than any cut-off, so that no model ever reads it."""

_OFTEN_EMPTY = 0.1

PARCEL_INDICES = ("NDVI", "LSWI", "NDRE", "GNDVI", "NDTI")
"""Each is added where the table has its bands."""


class SensorSteps(NamedTuple):
    """One sensor's observations of a batch of parcels, in order of date."""

    values: Tensor
    """(parcel, step, feature), standardised, with zero for what is missing."""
    days: Tensor
    """(parcel, step), counted from 1 January of the season."""
    cloud: Tensor

    def of(self, parcels: Tensor) -> SensorSteps:
        """For some of the parcels."""
        return SensorSteps(*(part[parcels] for part in self))

    def seen(self, cutoffs: Tensor) -> Tensor:
        """(parcel, cut-off, step): whether the step is dated on or before the cut-off."""
        return self.days[:, None, :] <= cutoffs[:, :, None]


type Batch = dict[str, SensorSteps]


class Features(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    indices: bool = True
    deviations: bool = True
    backscatter: Literal["db", "log1p"] = "db"


class SensorFeatures(BaseModel):
    """One sensor's features, and their statistics over the training parcels."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    columns: tuple[str, ...]
    centre: tuple[float, ...]
    scale: tuple[float, ...]
    optional: tuple[str, ...] = ()
    """The columns that were often empty in training, and that a table may therefore lack."""

    @classmethod
    def fit(cls, series: Series, columns: tuple[str, ...], features: Features) -> SensorFeatures:
        """A band's standard deviation within parcels is scaled like the band, and not centred."""
        values = np.ma.masked_invalid(_features(series, columns, features))
        centre = values.mean(0, float).filled(0)
        scale = values.std(0, float).filled(0)
        for position, name in enumerate(columns):
            band = name.removesuffix(DEVIATION)
            if band != name and band in columns:
                centre[position] = 0
                scale[position] = scale[columns.index(band)]
        scale = np.where(scale > 1e-6, scale, 1)
        empty_shares = zip(series.columns, np.isnan(series.values).mean(0), strict=True)
        optional = tuple(name for name, share in empty_shares if share >= _OFTEN_EMPTY)
        return cls(columns=columns, centre=tuple(centre), scale=tuple(scale), optional=optional)


class Inputs(BaseModel):
    """What a run reads from a table: reflectance from 0 to 1, and backscatter in dB."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    features: Features
    streams: dict[str, SensorFeatures]
    first_day: float
    last_day: float
    cloud: bool = False
    """Whether the model reads the `cloud` column."""

    @classmethod
    def fit(
        cls, table: ParcelTable, season: Season, features: Features, *, cloud: bool = False
    ) -> Inputs:
        """The columns to read, with their statistics over these training parcels."""
        streams = {}
        for sensor, series in table.series.items():
            if len(series.dates):
                columns = _columns_to_read(table, sensor, features)
                streams[sensor] = SensorFeatures.fit(series, columns, features)
        first, last = season.days(table.dates[[0, -1]]).tolist()
        return cls(features=features, streams=streams, first_day=first, last_day=last, cloud=cloud)

    @property
    def bands(self) -> dict[str, list[str]]:
        """The band means that are read of each sensor."""
        bands = {}
        for sensor, stream in self.streams.items():
            measured = [name for name in stream.columns if name not in PARCEL_INDICES]
            bands[sensor] = [name for name in measured if not name.endswith(DEVIATION)] or measured
        return bands

    def encode(self, table: ParcelTable, season: Season) -> Encoded:
        """Refuses a table that has a sensor without all the columns that training had."""
        ragged = {}
        for sensor, stream in self.streams.items():
            series = table.series.get(sensor) or Series.empty(stream.columns)
            held = (*series.columns, *PARCEL_INDICES)
            lacking = [name for name in stream.columns if name not in held]
            if self.cloud and sensor == OPTICAL and len(series.dates) and not series.has_cloud:
                lacking.append("cloud")
            if lacking:
                raise CubeError(
                    f"{table.source} lacks {', '.join(lacking)} for {sensor}, which this run was "
                    "trained on. Add the columns, or train on a table without them."
                )
            values = _features(series, stream.columns, self.features)
            values -= np.array(stream.centre, np.float32)
            values /= np.array(stream.scale, np.float32)
            cloud = np.nan_to_num(series.cloud) if self.cloud else np.zeros_like(series.cloud)
            # One last row stands for every padding step.
            ragged[sensor] = _Ragged(
                np.searchsorted(series.parcel, np.arange(len(table) + 1)),
                np.pad(np.nan_to_num(values, copy=False), ((0, 1), (0, 0))),
                np.append(season.days(series.dates), np.float32(NEVER)),
                np.append(cloud, 0).astype(np.float32),
            )
        return Encoded(len(table), ragged)


class _Ragged(NamedTuple):
    offsets: np.ndarray
    values: np.ndarray
    days: np.ndarray
    cloud: np.ndarray


@dataclass(frozen=True)
class Encoded:
    """A table's standardised observations, ready to be cut into batches."""

    parcels: int
    ragged: dict[str, _Ragged]

    def batch(self, rows: np.ndarray, device: torch.device) -> Batch:
        """These parcels, each sensor's padded to its longest series."""
        batch = {}
        for sensor, (offsets, *parts) in self.ragged.items():
            starts = offsets[rows, None]
            ends = offsets[rows + 1, None]
            at = starts + np.arange(max(1, (ends - starts).max()))
            at = np.where(at < ends, at, -1)
            batch[sensor] = SensorSteps(*(torch.from_numpy(part[at]).to(device) for part in parts))
        return batch


def _columns_to_read(table: ParcelTable, sensor: str, features: Features) -> tuple[str, ...]:
    columns = list(measures(sensor))
    # The orbits share one encoder, so they get the columns that all of them have.
    for name, series in table.series.items():
        if (name == OPTICAL) == (sensor == OPTICAL):
            columns = [column for column in columns if column in series.columns]
    if not features.deviations:
        columns = [column for column in columns if not column.endswith(DEVIATION)]
    if features.indices:
        columns += [name for name in PARCEL_INDICES if set(INDICES[name].bands) <= set(columns)]
    if not columns:
        raise CubeError(f"{table.source}: give every {sensor} row the same band means.")
    return tuple(columns)


def _features(series: Series, columns: tuple[str, ...], features: Features) -> np.ndarray:
    measured = series.by_column

    def feature(name: str) -> np.ndarray:
        if name in PARCEL_INDICES:
            return _index(name, measured)
        band = name.removesuffix(DEVIATION)
        if features.backscatter == "log1p" and band in POLARISATIONS and band in measured:
            power = 10 ** (measured[band] / 10)
            # A standard deviation carries over by the transform's slope at the mean.
            slope = power / (1 + power) * (math.log(10) / 10)
            return np.log1p(power) if name == band else measured[name] * slope
        return measured[name]

    return np.stack([feature(name) for name in columns], axis=1)


def _index(name: str, measured: dict[str, np.ndarray]) -> np.ndarray:
    """Reflectance below zero counts as zero, and so does the index of black ground."""
    bands = {band: np.maximum(measured[band], 0) for band in INDICES[name].bands}
    values = INDICES[name](bands)
    values[np.isnan(values) & ~np.isnan(sum(bands.values()))] = 0
    return values
