"""A parcel table in memory: one row of attributes a parcel, and one ragged series a sensor."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import pandas as pd

from ..physics import Radiometry
from .columns import OPTICAL, SENSORS, thinned

_MOSTLY_CLEAR = 0.5


class DatedRows(Protocol):
    """A table, before or after its rows are sorted into series."""

    @property
    def source(self) -> Path: ...

    @property
    def dates(self) -> Any: ...


@dataclass(frozen=True)
class Series:
    """One sensor's observations, sorted by parcel and then by date."""

    columns: tuple[str, ...]
    parcel: np.ndarray
    """Each observation's row in the table's parcels."""
    dates: np.ndarray
    values: np.ndarray
    cloud: np.ndarray
    """The cloudy share of the parcel; NaN where the table does not say."""

    @classmethod
    def empty(cls, columns: tuple[str, ...]) -> Series:
        """Of a sensor that a table lacks."""
        values = np.empty((0, len(columns)), np.float32)
        return cls(columns, np.empty(0, int), np.empty(0, "M8[D]"), values, np.empty(0, np.float32))

    @property
    def has_cloud(self) -> bool:
        return not np.isnan(self.cloud).all()

    @property
    def by_column(self) -> dict[str, np.ndarray]:
        return dict(zip(self.columns, self.values.T, strict=True))

    def with_columns(self, names: Sequence[str]) -> Series:
        """With empty columns for those of `names` that it lacks."""
        lacking = tuple(name for name in names if name not in self.columns)
        if not lacking:
            return self
        values = np.pad(self.values, ((0, 0), (0, len(lacking))), constant_values=np.nan)
        return replace(self, columns=self.columns + lacking, values=values)

    def where(self, keep: np.ndarray) -> Series:
        """The observations that `keep` indexes."""
        parts = (self.parcel, self.dates, self.values, self.cloud)
        return Series(self.columns, *(part[keep] for part in parts))


@dataclass(frozen=True)
class ParcelTable:
    source: Path
    parcels: pd.DataFrame
    """`id`, `lon` and `lat`, and any of `label`, `declared`, `block` and `fold`, sorted by id."""
    series: dict[str, Series]

    @classmethod
    def joined(cls, tables: Sequence[ParcelTable]) -> ParcelTable:
        """The tables' parcels, one table after another. Columns that one lacks are empty there."""
        starts = np.cumsum([0, *map(len, tables)])
        pieces: dict[str, list[Series]] = {sensor: [] for sensor in SENSORS}
        for table, start in zip(tables, starts, strict=False):
            for sensor, own in table.series.items():
                pieces[sensor].append(replace(own, parcel=own.parcel + start))
        series = {sensor: _concatenated(own) for sensor, own in pieces.items() if own}
        parcels = pd.concat([table.parcels for table in tables], ignore_index=True)
        return cls(tables[0].source, parcels, series)

    def __len__(self) -> int:
        return len(self.parcels)

    @cached_property
    def dates(self) -> np.ndarray:
        """The distinct dates of observation, in order."""
        each = [np.unique(series.dates) for series in self.series.values()]
        return np.unique(np.concatenate([np.empty(0, "M8[D]"), *each]))

    def select(self, keep: np.ndarray) -> ParcelTable:
        """The parcels where `keep` is true."""
        keep = np.asarray(keep, bool)
        renumbered = np.cumsum(keep) - 1
        kept = self.observing(keep).series
        series = {name: replace(own, parcel=renumbered[own.parcel]) for name, own in kept.items()}
        return ParcelTable(self.source, self.parcels.loc[keep].reset_index(drop=True), series)

    def observing(self, keep: np.ndarray) -> ParcelTable:
        """Every parcel, with observations only where `keep` is true."""
        series = {name: own.where(keep[own.parcel]) for name, own in self.series.items()}
        return replace(self, series=series)

    def between(self, first: date, last: date) -> ParcelTable:
        """Every parcel, with its observations of these days. A sensor left with none is dropped."""
        series = {}
        for name, own in self.series.items():
            keep = (own.dates >= np.datetime64(first)) & (own.dates <= np.datetime64(last))
            if keep.any():
                series[name] = own if keep.all() else own.where(keep)
        return replace(self, series=series)

    def only(self, sensors: Collection[str]) -> ParcelTable:
        """Every parcel, with its observations by these sensors."""
        series = {name: own for name, own in self.series.items() if name in sensors}
        return replace(self, series=series)

    def shifted(self, days: int) -> ParcelTable:
        """With every observation dated this much later."""
        shift = np.timedelta64(days, "D")
        series = {name: replace(own, dates=own.dates + shift) for name, own in self.series.items()}
        return replace(self, series=series)

    def observations(self, by: date) -> np.ndarray:
        """How many observations each parcel has by a date."""
        seen = [own.parcel[own.dates <= np.datetime64(by)] for own in self.series.values()]
        return np.bincount(np.concatenate([np.empty(0, int), *seen]), minlength=len(self))

    def usable_optical_dates(self, by: date) -> np.ndarray:
        """How many mostly clear optical observations each parcel has by a date."""
        series = self.series.get(OPTICAL)
        if series is None:
            return np.zeros(len(self), int)
        usable = (series.dates <= np.datetime64(by)) & ~(series.cloud > _MOSTLY_CLEAR)
        return np.bincount(series.parcel[usable], minlength=len(self))

    def radiometry(self) -> Radiometry:
        """A few figures that show the units and offset of the values."""
        values = {}
        for series in self.series.values():
            values |= {name: thinned(column) for name, column in series.by_column.items()}
        return Radiometry.of(values)


def id_order(ids: pd.Index) -> np.ndarray:
    """Sorts ids so that whole numbers come alike from CSV, as text, and from Parquet."""
    text = ids.astype(str)
    keys = pd.DataFrame({"length": text.str.len(), "id": text})
    return keys.sort_values(["length", "id"]).index.to_numpy()


def _concatenated(pieces: list[Series]) -> Series:
    if len(pieces) == 1:
        return pieces[0]
    values = pd.concat([pd.DataFrame(piece.by_column) for piece in pieces])
    return Series(
        tuple(values.columns),
        np.concatenate([piece.parcel for piece in pieces]),
        np.concatenate([piece.dates for piece in pieces]),
        values.to_numpy(np.float32),
        np.concatenate([piece.cloud for piece in pieces]),
    )
