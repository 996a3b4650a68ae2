"""The sixteen features, derived from stored counts by one set of formulas for NumPy and torch."""

import math
import sys
from typing import Any, Literal

import numpy as np

from .sensors import NODATA, S1, S2, Sensor

INDICES = ("NDVI", "EVI", "LSWI", "GCVI", "NDRE")
CHANNELS = (*S2.bands, *INDICES, *S1.bands, "VV_minus_VH", "VV_over_VH")
OPTICAL_CHANNELS = len(S2.bands) + len(INDICES)

SarRatio = Literal["linear", "db-quotient"]

_EPSILON = 1e-6
_SMALLEST_DENOMINATOR = S2.scale / 2  # Zero, at the stored precision.


def features(optical: Any, sar: Any, sar_ratio: SarRatio = "linear") -> Any:
    """From counts shaped (..., 7, y, x) and (..., 2, y, x) to float32 (..., 16, y, x).

    Unobserved values are NaN. So is an index whose denominator is zero; the others are clipped.
    """
    xp = _library(optical)
    blue, green, red, red_edge, nir, swir1, swir2 = _bands(optical, S2)
    vv, vh = _bands(sar, S1)

    def ratio(numerator: Any, denominator: Any, low: float, high: float) -> Any:
        usable = xp.where(abs(denominator) < _SMALLEST_DENOMINATOR, math.nan, denominator)
        return (numerator / (usable + _EPSILON)).clip(low, high)

    greenness, difference = nir - red, vv - vh
    if sar_ratio == "linear":
        quotient = xp.exp((difference * (math.log(10) / 10)).clip(None, math.log(100)))
    else:
        quotient = ratio(vv, vh, -10, 10)
    channels = [
        *(blue, green, red, red_edge, nir, swir1, swir2),
        ratio(greenness, nir + red, -1, 1),
        ratio(2.5 * greenness, nir + 6 * red - 7.5 * blue + 1, -2.5, 2.5),
        ratio(nir - swir1, nir + swir1, -1, 1),
        ratio(nir, green, 0, 31) - 1,
        ratio(nir - red_edge, nir + red_edge, -1, 1),
        *(vv, vh, difference, quotient),
    ]
    return xp.stack(channels, -3)


def physical(counts: Any, scale: float) -> Any:
    """Stored counts as float32 reflectance or decibels."""
    values = counts.astype(np.float32) if _library(counts) is np else counts.float()
    values *= scale
    values[counts == NODATA] = math.nan
    return values


def _bands(counts: Any, sensor: Sensor) -> list[Any]:
    return [physical(counts[..., band, :, :], sensor.scale) for band in range(len(sensor.bands))]


def _library(array: Any) -> Any:
    """Torch for a tensor, without importing it here. NumPy's functions dispatch to Dask."""
    torch = sys.modules.get("torch")
    return torch if torch and isinstance(array, torch.Tensor) else np
