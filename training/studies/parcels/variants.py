"""Changed copies of a table: GCAT's alignments (section 2.4) and degradations (section 2.7)."""

from dataclasses import replace
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd

from ....cube.common.tables import write_table
from ....cube.parcels.columns import DEVIATION, OPTICAL
from ....cube.parcels.season import Season
from ....cube.parcels.table import ParcelTable, Series

ALIGNMENTS = ("nearest-date", "15-day-grid", "30-day-composite")
Degradation = Literal["drop-optical", "optical-outage", "thin-optical", "sar-noise"]

_DAY = np.timedelta64(1, "D")


def aligned(table: ParcelTable, kind: str, season: Season) -> ParcelTable:
    """No value is dated before a checkpoint and made of an observation after it."""
    checkpoints, series = np.array(season.checkpoints, "M8[D]"), {}
    for sensor, own in table.series.items():
        if kind == "30-day-composite":
            series[sensor] = _composited(own, _next_on_grid(own.dates, checkpoints[0], 30))
        elif kind == "15-day-grid":
            first, last = _next_on_grid(table.dates[[0, -1]], checkpoints[0], 15)
            days = np.arange(first, last + _DAY, 15 * _DAY)
            parcels, dates = np.repeat(np.arange(len(table)), len(days)), np.tile(days, len(table))
            series[sensor] = _sampled(own, parcels, dates, dates)
        elif sensor == OPTICAL or (optical := table.series.get(OPTICAL)) is None:
            series[sensor] = own
        else:
            limits = np.append(checkpoints, table.dates[-1])
            latest = limits[np.searchsorted(checkpoints, optical.dates)]
            series[sensor] = _sampled(own, optical.parcel, optical.dates, latest)
    return replace(table, series=series)


def degraded(
    table: ParcelTable, kind: Degradation, amount: float, season: Season, seed: int
) -> ParcelTable:
    """`amount` is a share, a number of days, or a deviation in those of each band."""
    random, series = np.random.default_rng(seed), dict(table.series)
    for sensor, own in table.series.items():
        if (sensor == OPTICAL) == (kind == "sar-noise"):
            continue
        days = season.days(own.dates)
        if kind == "sar-noise":
            bands = [name.removesuffix(DEVIATION) for name in own.columns]
            of_band = [
                own.columns.index(b) if b in own.columns else at for at, b in enumerate(bands)
            ]
            noise = (
                amount * np.nanstd(own.values, 0)[of_band] * random.normal(size=own.values.shape)
            )
            series[sensor] = replace(own, values=own.values + noise.astype(np.float32))
        elif kind == "drop-optical":
            series[sensor] = own.where(random.random(len(days)) >= amount)
        elif kind == "optical-outage":
            first, last = days.min(), season.days(season.checkpoints)[-1]
            starts = random.uniform(first, max(first, last - amount), len(table))[own.parcel]
            series[sensor] = own.where((days < starts) | (days >= starts + amount))
        else:
            series[sensor] = own.where(_thinned(own.parcel, days, amount))
    return replace(table, series=series)


def write(table: ParcelTable, path: Path) -> None:
    """A parcel left with no observation keeps an empty row, so that it is still scored."""
    observations = pd.concat(
        pd.DataFrame(own.values, own.parcel, pd.Index(own.columns)).assign(
            date=own.dates, sensor=sensor, cloud=own.cloud
        )
        for sensor, own in table.series.items()
    )
    write_table(table.parcels.join(observations), path)


def _next_on_grid(dates: np.ndarray, anchor: np.datetime64, days: int) -> np.ndarray:
    return dates + np.mod(anchor - dates, days * _DAY)


def _composited(series: Series, ends: np.ndarray) -> Series:
    """The mean of each window, dated by its last day."""
    rows = pd.DataFrame(np.column_stack([series.values, series.cloud]))
    means = rows.groupby([series.parcel, ends]).mean()
    parcel, dates = (means.index.get_level_values(level).to_numpy() for level in (0, 1))
    values = means.to_numpy(np.float32)
    return Series(series.columns, parcel, dates.astype("M8[D]"), values[:, :-1], values[:, -1])


def _sampled(series: Series, parcels: np.ndarray, dates: np.ndarray, latest: np.ndarray) -> Series:
    """For each parcel and date, the nearest observation that is no later than `latest`."""

    def keys(parcel: np.ndarray, day: np.ndarray) -> np.ndarray:
        return parcel.astype(np.int64) << 24 | day.view(int)

    after = np.searchsorted(keys(series.parcel, series.dates), keys(parcels, dates), side="right")
    near = np.stack([after - 1, after]).clip(0, len(series.dates) - 1)
    usable = (series.parcel[near] == parcels) & (series.dates[near] <= latest)
    gaps = np.where(usable, np.abs(series.dates[near] - dates) / _DAY, np.inf)
    found, chosen = usable.any(0), np.take_along_axis(near, gaps.argmin(0)[None], 0)[0]
    return replace(series.where(chosen[found]), dates=dates[found])


def _thinned(parcels: np.ndarray, days: np.ndarray, spacing: float) -> np.ndarray:
    """Keeps each observation that comes at least `spacing` days after the last one kept."""
    keep, last = np.zeros(len(days), bool), np.full(parcels.max() + 1, -np.inf)
    for day in np.unique(days):
        rows = np.flatnonzero(days == day)
        rows = rows[day - last[parcels[rows]] >= spacing]
        keep[rows], last[parcels[rows]] = True, day
    return keep
