"""How values become colours. `paint` takes (band, y, x) and gives RGBA, clear where unobserved."""

from dataclasses import dataclass

import numpy as np

from ..legend import NO_LABEL
from .drawing import palette, stretched


@dataclass(frozen=True)
class Classes:
    """A name and a colour for each pixel value."""

    names: tuple[str, ...]
    colours: tuple[str, ...]

    def paint(self, values: np.ndarray) -> np.ndarray:
        return _rgba(palette(self.colours)[values[0]], values[0] != NO_LABEL)


@dataclass(frozen=True)
class Scale:
    """A colour ramp from `low` to `high`."""

    label: str
    low: float
    high: float
    colormap: str = "viridis"

    def paint(self, values: np.ndarray) -> np.ndarray:
        from matplotlib import colormaps

        position = (values[0] - self.low) / (self.high - self.low)
        return colormaps[self.colormap](position, bytes=True)


@dataclass(frozen=True)
class Rgb:
    """Three bands as red, green and blue."""

    ceilings: dict[str, float]
    """The reflectance at which the red, green and blue bands are brightest."""

    @property
    def label(self) -> str:
        bands = zip(("Red", "green", "blue"), self.ceilings.items(), strict=True)
        parts = (f"{colour} {band} (0 to {ceiling:g})" for colour, (band, ceiling) in bands)
        return f"{', '.join(parts)}, in reflectance"

    def paint(self, values: np.ndarray) -> np.ndarray:
        return _rgba(stretched(values, self.ceilings), ~np.isnan(values.sum(0)))


Style = Classes | Scale | Rgb

DIFFERENCES = Classes(("agrees", "differs"), ("#d9e4dd", "#c1121f"))
QUALITY = Classes(
    ("good", "few observations", "unlike anything in training"), ("#e9efe9", "#fdae61", "#54278f")
)
"""The values of MAP.quality.tif."""


def _rgba(colours: np.ndarray, opaque: np.ndarray) -> np.ndarray:
    return np.dstack([colours, opaque * np.uint8(255)])
