"""Checking a table's values against physics: their fill, units and offset."""

import numpy as np
import pandas as pd

from .. import physics
from ..common.errors import CubeError
from .columns import OPTICAL_BANDS, POLARISATIONS, thinned

_LARGEST_COUNT = 65535
_FEWEST_ROWS_A_DATE = 10


def fills(name: str, values: np.ndarray) -> np.ndarray:
    """The positions of what stands for a missing value, such as -9999, scaled or not."""
    suspects = np.flatnonzero(~_is_possible(name, values) & ~np.isnan(values))
    values = values[suspects].astype(float)
    is_fill = ~physics.is_measured(values)
    if name.startswith(OPTICAL_BANDS):
        counts = np.round(values / physics.COUNT)
        saturated = (counts > 0) & (counts <= _LARGEST_COUNT)
        is_fill |= ~physics.is_measured(counts) | saturated
    return suspects[is_fill]


def check_units(name: str, values: np.ndarray, dates: np.ndarray, source: object) -> None:
    """Refuse a column that cannot be reflectance, decibels or a cloudy share."""
    known = ~np.isnan(values)
    if name in POLARISATIONS:
        _check_decibels(name, values[known], dates[known], source)
    impossible = np.sort(values[known & ~_is_possible(name, values)])
    if not impossible.size:
        return
    typical = impossible[len(impossible) // 2]
    if name == "cloud":
        cause = ". Give the cloudy share of the parcel, from 0 to 1"
    elif name.startswith(POLARISATIONS):
        cause = ", which is not backscatter in dB. Leave missing values empty"
    elif 0 < typical < _LARGEST_COUNT:
        cause = (
            ", so it looks like raw counts. Give reflectance from 0 to 1: divide counts by 10000, "
            "after taking off any offset of 1000"
        )
    else:
        cause = ", which is not reflectance. Leave missing values empty"
    raise CubeError(f"{source}: {name} holds {typical:g}{cause}.")


def check_no_offset(bands: dict[str, np.ndarray], dates: np.ndarray, source: object) -> None:
    """Refuse reflectance that plainly carries Sentinel-2's offset, on all dates or since 2022.

    It is not taken off unasked, or a parcel's values would depend on the table's other rows.
    """
    since = thinned(dates) >= np.datetime64(physics.FIRST_DAY_WITH_OFFSET)
    counts = {name: thinned(values) / physics.COUNT for name, values in bands.items()}

    def evidence(rows: np.ndarray) -> physics.OffsetEvidence:
        return physics.offset_evidence({name: each[rows] for name, each in counts.items()})

    def has_offset(rows: np.ndarray) -> bool:
        return bool(physics.settle_offset(evidence(rows), stated=0)[0])

    sign = "seems to carry Sentinel-2's offset of 0.1: even leaves are not dark in the red band"
    halves = {"since": since, "before": ~since}
    partly_clean = any(evidence(rows).offset == 0 for rows in halves.values())
    if has_offset(np.ones_like(since)) and not partly_clean:
        raise CubeError(
            f"The reflectance in {source} {sign}. Take it off with --offset 1000, or give "
            "--offset 0 if the values are right."
        )
    for when, rows in halves.items():
        if has_offset(rows):
            raise CubeError(
                f"The reflectance in {source} {when} {physics.FIRST_DAY_WITH_OFFSET} {sign}. "
                "Subtract 0.1 on those dates, or give --offset 0 if the values are right."
            )


def _is_possible(name: str, values: np.ndarray) -> np.ndarray:
    if name == "cloud":
        return (values >= 0) & (values <= 1)
    if name.startswith(POLARISATIONS):
        return physics.is_possible_backscatter(values)
    return physics.is_possible_reflectance(values)


def _check_decibels(name: str, values: np.ndarray, dates: np.ndarray, source: object) -> None:
    """The whole column, and each date that has no negative value: fields lie below 0 dB."""
    by_date = pd.Series(values).groupby(dates).agg(["min", "size"])
    suspects = by_date.index[(by_date["min"] >= 0) & (by_date["size"] >= _FEWEST_ROWS_A_DATE)]
    samples = [values[dates == day] for day in np.asarray(suspects)[:1]]
    for sample in (thinned(values), *samples):
        if sample.any() and not physics.is_in_decibels(sample, f"{name} in {source}"):
            raise CubeError(
                f"{source}: {name} holds values near {np.median(sample):g}, so it looks like "
                "linear power. Give backscatter in dB: 10 * log10(power)."
            )
