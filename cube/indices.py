"""The table of indices. Each formula serves NumPy arrays and torch tensors alike."""

import math
import operator
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from .common.errors import CubeError, unknown
from .sensors import S2, SENSORS

_EPSILON = 1e-6
_SMALLEST_DENOMINATOR = S2.scale / 2  # Zero, at the stored precision.


@dataclass(frozen=True)
class Index:
    bands: tuple[str, ...]
    formula: Callable[..., Any]
    """Takes the bands in that order, as reflectance or decibels."""
    limits: tuple[float, float] = (-math.inf, math.inf)
    by_default: bool = True
    """Whether a cube's features hold it unasked. A recipe may choose any index."""

    def __call__(self, bands: Mapping[str, Any], out: Any = None) -> Any:
        """The clipped index, from arrays by band name."""
        values = self.formula(*(bands[name] for name in self.bands))
        return array_library(values).clip(values, *self.limits, out=out)


def array_library(array: Any) -> Any:
    """Torch for a tensor, without importing it here; otherwise NumPy."""
    torch = sys.modules.get("torch")
    return torch if torch and isinstance(array, torch.Tensor) else np


def ratio(numerator: Any, denominator: Any) -> Any:
    """NaN where the denominator is zero."""
    guarded = denominator + _EPSILON
    guarded[abs(denominator) < _SMALLEST_DENOMINATOR] = math.nan
    return array_library(guarded).divide(numerator, guarded, out=guarded)


def normalised_difference(first: Any, second: Any) -> Any:
    return ratio(first - second, first + second)


def _enhanced_vegetation(nir: Any, red: Any, blue: Any) -> Any:
    return 2.5 * ratio(nir - red, 6 * red - 7.5 * blue + nir + 1)


def _green_chlorophyll(nir: Any, green: Any) -> Any:
    return ratio(nir, green) - 1


def _power_ratio(vv: Any, vh: Any) -> Any:
    xp = array_library(vv)
    return xp.exp(xp.clip((vv - vh) * (math.log(10) / 10), -50, 50))


INDICES = {
    "NDVI": Index(("B08", "B04"), normalised_difference, (-1, 1)),
    "EVI": Index(("B08", "B04", "B02"), _enhanced_vegetation, (-2.5, 2.5)),
    "LSWI": Index(("B08", "B11"), normalised_difference, (-1, 1)),
    "GCVI": Index(("B08", "B03"), _green_chlorophyll, (-1, 30)),
    "NDRE": Index(("B08", "B05"), normalised_difference, (-1, 1)),
    "GNDVI": Index(("B08", "B03"), normalised_difference, (-1, 1), by_default=False),
    "NDTI": Index(("B11", "B12"), normalised_difference, (-1, 1), by_default=False),
    "VV_minus_VH": Index(("VV", "VH"), operator.sub),
    "VV_over_VH": Index(("VV", "VH"), _power_ratio, (0, 100)),
}
_BUILT_IN = frozenset(INDICES)
DECIBEL_QUOTIENT = Index(("VV", "VH"), ratio, (-10, 10))
"""What STLRNet means by VV_over_VH."""


def register_index(name: str, index: Index) -> None:
    """Add an index, which every cube that has its bands then offers."""
    known_bands = {band for sensor in SENSORS.values() for band in sensor.all_bands}
    if name in known_bands or name in _BUILT_IN:
        raise CubeError(f"There is already a band or an index named {name}. Choose another name.")
    for band in index.bands:
        if band not in known_bands:
            raise unknown("band", band, known_bands)
    INDICES[name] = index
