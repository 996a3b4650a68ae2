"""From a parcel table to padded, standardised batches."""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
import torch
from pydantic import BaseModel, ConfigDict
from torch import Tensor

from ...cube.common.errors import CubeError
from ...cube.parcels.columns import DEVIATION, OPTICAL, POLARISATIONS, measures
from ...cube.parcels.season import Season
from ...cube.parcels.table import ParcelTable, Series

NEVER = 1e6
"""The day of a padding step: later than any cut-off, so that no model ever reads it."""

# Normalised differences, each added where the table has both bands.
INDICES = {
    "NDVI": ("B08", "B04"),
    "LSWI": ("B08", "B11"),
    "NDRE": ("B08", "B05"),
    "GNDVI": ("B08", "B03"),
    "NDTI": ("B11", "B12"),
}


class Steps(NamedTuple):
    """One sensor's observations of a batch of parcels, in order of date."""

    values: Tensor
    """(parcel, step, feature), standardised, with zero for what is missing."""
    days: Tensor
    """(parcel, step), counted from 1 January of the season."""
    cloud: Tensor

    def seen(self, cutoffs: Tensor) -> Tensor:
        """(parcel, cut-off, step): whether the step is dated on or before the cut-off."""
        return self.days[:, None, :] <= cutoffs[:, :, None]


Batch = dict[str, Steps]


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
    ) -> "Inputs":
        streams = {}
        for sensor, series in table.series.items():
            # The orbits share one encoder, so they get the columns that all of them have.
            kin = [
                s for name, s in table.series.items() if (name == OPTICAL) == (sensor == OPTICAL)
            ]
            columns = [c for c in measures(sensor) if all(c in s.columns for s in kin)]
            columns = [c for c in columns if features.deviations or not c.endswith(DEVIATION)]
            if features.indices:
                columns += [name for name, pair in INDICES.items() if set(pair) <= set(columns)]
            if not columns:
                raise CubeError(f"{table.source}: give every {sensor} row the same band means.")
            values = np.ma.masked_invalid(_features(series, tuple(columns), features))
            centre, scale = values.mean(0, float).filled(0), values.std(0, float).filled(0)
            for position, name in enumerate(columns):
                if (band := name.removesuffix(DEVIATION)) != name and band in columns:
                    centre[position], scale[position] = 0, scale[columns.index(band)]
            scale = np.where(scale > 1e-6, scale, 1)
            streams[sensor] = SensorFeatures(
                columns=tuple(columns), centre=(*centre,), scale=(*scale,)
            )
        first, last = season.days(table.dates[[0, -1]]).tolist()
        return cls(features=features, streams=streams, first_day=first, last_day=last, cloud=cloud)

    def encode(self, table: ParcelTable, season: Season) -> "Encoded":
        ragged = {}
        for sensor, stream in self.streams.items():
            if (series := table.series.get(sensor)) is None:
                none = np.empty(0, int)
                values = np.empty((0, len(stream.columns)), np.float32)
                series = Series(stream.columns, none, none.view("M8[D]"), values, none)
            lacking = [c for c in stream.columns if c not in (*series.columns, *INDICES)]
            if self.cloud and sensor == OPTICAL and sensor in table.series and not series.has_cloud:
                lacking.append("cloud")
            if lacking:
                raise CubeError(
                    f"{table.source} lacks {', '.join(lacking)} for {sensor}, which this run was "
                    "trained on. Add the columns, or train on a table without them."
                )
            values = _features(series, stream.columns, self.features)
            values -= np.array(stream.centre, np.float32)
            values /= np.array(stream.scale, np.float32)
            # One last row stands for every padding step.
            ragged[sensor] = _Ragged(
                np.searchsorted(series.parcel, np.arange(len(table) + 1)),
                np.pad(np.nan_to_num(values, copy=False), ((0, 1), (0, 0))),
                np.append(season.days(series.dates), np.float32(NEVER)),
                np.nan_to_num(np.append(series.cloud, 0).astype(np.float32)) * self.cloud,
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
        batch = {}
        for sensor, (offsets, *parts) in self.ragged.items():
            starts, ends = offsets[rows, None], offsets[rows + 1, None]
            at = starts + np.arange(max(1, (ends - starts).max()))
            at = np.where(at < ends, at, -1)
            batch[sensor] = Steps(*(torch.from_numpy(part[at]).to(device) for part in parts))
        return batch


def _features(series: Series, columns: tuple[str, ...], features: Features) -> np.ndarray:
    have = dict(zip(series.columns, series.values.T, strict=True))
    linear = set(POLARISATIONS) & set(have) if features.backscatter == "log1p" else ()

    def feature(name: str) -> np.ndarray:
        if name in INDICES:
            high, low = (np.maximum(have[band], 0) for band in INDICES[name])
            return (high - low) / (high + low + 1e-6)
        if (band := name.removesuffix(DEVIATION)) in linear:
            power = 10 ** (have[band] / 10)
            # A deviation carries over by the transform's slope at the mean.
            slope = power / (1 + power) * (math.log(10) / 10)
            return np.log1p(power) if name == band else have[name] * slope
        return have[name]

    return np.stack([feature(name) for name in columns], axis=1)
