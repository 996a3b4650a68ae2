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
    checkpoints = np.array(season.checkpoints, "M8[D]")
    optical = table.series.get(OPTICAL)
    series = dict(table.series)
    for sensor, own in table.series.items():
        if kind == "30-day-composite":
            series[sensor] = _composited(own, _next_on_grid(own.dates, checkpoints[0], 30))
        elif kind == "15-day-grid":
            first, last = _next_on_grid(table.dates[[0, -1]], checkpoints[0], 15)
            days = np.arange(first, last + _DAY, 15 * _DAY)
            parcels = np.repeat(np.arange(len(table)), len(days))
            dates = np.tile(days, len(table))
            series[sensor] = _sampled(own, parcels, dates, dates)
        elif sensor != OPTICAL and optical is not None:
            limits = np.append(checkpoints, table.dates[-1])
            latest = limits[np.searchsorted(checkpoints, optical.dates)]
            series[sensor] = _sampled(own, optical.parcel, optical.dates, latest)
    return replace(table, series=series)


def degraded(
    table: ParcelTable, kind: Degradation, amount: float, season: Season, seed: int
) -> ParcelTable:
    """`amount` is a share, a number of days, or a number of each band's standard deviations."""
    random = np.random.default_rng(seed)
    series = dict(table.series)
    if kind == "sar-noise":
        for sensor, own in table.series.items():
            if sensor != OPTICAL:
                series[sensor] = _noisy(own, amount, random)
    elif OPTICAL in series:
        optical = series[OPTICAL]
        days = season.days(optical.dates)
        if kind == "drop-optical":
            keep = random.random(len(days)) >= amount
        elif kind == "optical-outage":
            latest_start = max(days.min(), season.days(season.checkpoints)[-1] - amount)
            starts = random.uniform(days.min(), latest_start, len(table))[optical.parcel]
            keep = (days < starts) | (days >= starts + amount)
        else:
            keep = _thinned(optical.parcel, days, amount)
        series[OPTICAL] = optical.where(keep)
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


def _noisy(series: Series, amount: float, random: np.random.Generator) -> Series:
    """A column such as VV_std gets as much noise as its band."""
    spreads = dict(zip(series.columns, np.nanstd(series.values, 0), strict=True))
    scales = [spreads.get(name.removesuffix(DEVIATION), spreads[name]) for name in series.columns]
    noise = amount * np.array(scales) * random.normal(size=series.values.shape)
    return replace(series, values=series.values + noise.astype(np.float32))


def _next_on_grid(dates: np.ndarray, anchor: np.datetime64, days: int) -> np.ndarray:
    return dates + np.mod(anchor - dates, days * _DAY)


def _composited(series: Series, ends: np.ndarray) -> Series:
    """The mean of each window, dated by its last day."""
    rows = pd.DataFrame(np.column_stack([series.values, series.cloud]))
    means = rows.groupby([series.parcel, ends]).mean()
    parcel = means.index.get_level_values(0).to_numpy()
    dates = means.index.get_level_values(1).to_numpy()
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
    found = usable.any(0)
    chosen = np.take_along_axis(near, gaps.argmin(0)[None], 0)[0]
    return replace(series.where(chosen[found]), dates=dates[found])


def _thinned(parcels: np.ndarray, days: np.ndarray, spacing: float) -> np.ndarray:
    """Keeps each observation that comes at least `spacing` days after the last one kept."""
    keep = np.zeros(len(days), bool)
    last = np.full(parcels.max() + 1, -np.inf)
    for day in np.unique(days):
        rows = np.flatnonzero(days == day)
        rows = rows[day - last[parcels[rows]] >= spacing]
        keep[rows] = True
        last[parcels[rows]] = day
    return keep
