"""The columns of a parcel table, and the check that their values are in the right units."""

import numpy as np
import pandas as pd

from ..common.errors import CubeError
from ..common.tables import Kind

OPTICAL = "s2"
RADAR = ("s1a", "s1d", "s1")
SENSORS = (OPTICAL, *RADAR)

OPTICAL_BANDS = ("B02", "B03", "B04", "B05", "B06", "B07", "B08", "B8A", "B11", "B12")
POLARISATIONS = ("VV", "VH")
RADAR_BANDS = (*POLARISATIONS, "VV_minus_VH")
DEVIATION = "_std"

REFLECTANCE_RANGE = (-0.5, 6.6)  # A 16-bit count of 65535 is 6.55.
DECIBEL_RANGE = (-80.0, 60.0)


def measures(sensor: str) -> tuple[str, ...]:
    """The columns that a sensor's rows may fill: band means, then their deviations."""
    bands = OPTICAL_BANDS if sensor == OPTICAL else RADAR_BANDS
    return (*bands, *(band + DEVIATION for band in bands))


MEASURES = (*measures(OPTICAL), *measures("s1"), "cloud")
ATTRIBUTES = ("lon", "lat", "label", "declared", "block", "fold")
REQUIRED = ("id", "date", "sensor", "lon", "lat")
KINDS: dict[str, Kind] = {
    "id": "key",
    "date": "date",
    "sensor": "text",
    **dict.fromkeys((*MEASURES, "lon", "lat"), "number"),
    **dict.fromkeys(("label", "declared", "block", "fold"), "text"),
}


def check_units(name: str, values: np.ndarray, dates: np.ndarray, source: object) -> None:
    """Refuse a column that cannot be reflectance, decibels or a cloudy share."""
    known = ~np.isnan(values)
    values, dates = values[known], dates[known]
    low, high = DECIBEL_RANGE if name.startswith(POLARISATIONS) else REFLECTANCE_RANGE
    if name == "cloud":
        low, high = 0, 1
    outside = np.sort(values[(values < low) | (values > high)])
    typical = outside[len(outside) // 2] if outside.size else None
    if name in POLARISATIONS and (example := _linear_power(values, dates)) is not None:
        cause = (
            f"is never negative (such as {example:g}), so it looks like linear power. "
            "Give backscatter in dB: 10 * log10(power)"
        )
    elif typical is None:
        return
    elif name == "cloud":
        cause = f"holds {typical:g}. Give the cloudy share of the parcel, from 0 to 1"
    elif name.startswith("B") and 0 < typical < 65535:
        cause = (
            f"holds {typical:g}, so it looks like raw counts. Give reflectance from 0 to 1: "
            "divide counts by 10000, after taking off any offset of 1000"
        )
    else:
        units = "reflectance" if name.startswith("B") else "backscatter in dB"
        cause = f"holds {typical:g}, which is not {units}. Leave missing values empty"
    raise CubeError(f"{source}: {name} {cause}.")


def _linear_power(values: np.ndarray, dates: np.ndarray) -> float | None:
    """A typical value if the column, or a whole date of it, is not in dB: fields lie below 0 dB."""
    if np.mean(values >= 0) > 0.9:
        return float(np.median(values))
    by_date = pd.Series(values).groupby(dates).agg(["min", "size", "max"])
    suspects = by_date["max"][(by_date["min"] >= 0) & (by_date["size"] >= 10)].tolist()
    return suspects[0] if suspects else None
