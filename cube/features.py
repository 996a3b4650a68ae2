"""The sixteen features, derived from stored counts by one set of formulas for NumPy and torch."""

import math
import sys
from typing import Any, Literal

import numpy as np

from .sensors import NODATA, S1, S2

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
    shape = (*optical.shape[:-3], len(CHANNELS), *optical.shape[-2:])
    out = xp.empty(shape, dtype=xp.float32, device=optical.device)
    # One image at a time stays in a processor's cache; torch would rather have them all.
    for image in np.ndindex(shape[:-3]) if xp is np else [...]:
        _derive(optical[image], sar[image], sar_ratio, out[image])
    return out


def _derive(optical: Any, sar: Any, sar_ratio: SarRatio, out: Any) -> None:
    """In place: fresh memory would cost more than the arithmetic."""
    xp = _library(out)
    blue, green, red, red_edge, nir, swir1, _, *derived = xp.moveaxis(out, -3, 0)
    ndvi, evi, lswi, gcvi, ndre, vv, vh, difference, quotient = derived
    physical(optical, S2.scale, out[..., : len(S2.bands), :, :])
    physical(sar, S1.scale, out[..., OPTICAL_CHANNELS : OPTICAL_CHANNELS + len(S1.bands), :, :])
    spare = xp.empty_like(nir)

    def divide(numerator: Any, denominator: Any, low: float, high: float, out: Any) -> None:
        zero = (denominator < _SMALLEST_DENOMINATOR) & (denominator > -_SMALLEST_DENOMINATOR)
        xp.add(denominator, _EPSILON, out=spare)
        spare[zero] = math.nan
        xp.clip(xp.divide(numerator, spare, out=out), low, high, out=out)

    for index, band in ((ndvi, red), (lswi, swir1), (ndre, red_edge)):
        divide(xp.subtract(nir, band, out=index), xp.add(nir, band, out=spare), -1, 1, index)
    divide(nir, green, 0, 31, gcvi)
    gcvi -= 1
    # EVI = 2.5 (nir - red) / (nir + 6 red - 7.5 blue + 1)
    xp.multiply(red, 6, out=spare)
    spare -= xp.multiply(blue, 7.5, out=evi)
    spare += nir
    spare += 1
    divide(xp.subtract(nir, red, out=evi), spare, -1, 1, evi)
    evi *= 2.5
    xp.subtract(vv, vh, out=difference)
    if sar_ratio == "linear":
        xp.multiply(difference, math.log(10) / 10, out=quotient)
        xp.exp(xp.clip(quotient, -50, math.log(100), out=quotient), out=quotient)
    else:
        divide(vv, vh, -10, 10, quotient)


def physical(counts: Any, scale: float, out: Any = None) -> Any:
    """Stored counts as float32 reflectance or decibels."""
    xp = _library(counts)
    values = xp.empty_like(counts, dtype=xp.float32) if out is None else out
    values[...] = counts
    values *= scale
    if xp is not np or counts.min(initial=0) == NODATA:
        values[counts == NODATA] = math.nan
    return values


def _library(array: Any) -> Any:
    """Torch for a tensor, without importing it here."""
    torch = sys.modules.get("torch")
    return torch if torch and isinstance(array, torch.Tensor) else np
