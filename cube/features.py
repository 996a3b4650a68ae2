"""Features: a cube's bands and indices in physical units, derived from its stored counts."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np

from .common.errors import CubeError, unknown
from .indices import DECIBEL_QUOTIENT, INDICES, Index, array_library
from .sensors import NODATA, SENSORS, Bands, default_bands

SarRatio = Literal["linear", "db-quotient"]


@dataclass(frozen=True)
class FeatureSet:
    """Which channels to derive from which stored bands. Calling it derives them."""

    bands: Bands
    """For every sensor, the bands that its array of counts holds."""
    channels: tuple[str, ...]
    sar_ratio: SarRatio = "linear"

    @classmethod
    def of(
        cls,
        bands: Bands | None = None,
        channels: Sequence[str] | None = None,
        sar_ratio: SarRatio = "linear",
    ) -> FeatureSet:
        """The named channels, in any letter case; by default, all that the bands offer.

        A sensor that `bands` does not name has its default bands.
        """
        bands = default_bands() | dict(bands or {})
        if channels is None:
            return cls(bands, offered_channels(bands), sar_ratio)
        names = dict.fromkeys(channel_name(channel) for channel in channels)
        held = {band for own in bands.values() for band in own}
        for name in names:
            missing = [band for band in needed_bands(name) if band not in held]
            if missing:
                raise CubeError(
                    f"The channel {name} needs the band {missing[0]}, which the cube lacks. "
                    "Build the cube with --bands all."
                )
        return cls(bands, tuple(names), sar_ratio)

    def __call__(self, *counts: Any, out: Any = None) -> Any:
        """From each sensor's counts, shaped (..., band, y, x), to float32 (..., channel, y, x).

        Unobserved values are NaN. So is an index whose denominator is zero.
        """
        xp = array_library(counts[0])
        *leading, _, height, width = counts[0].shape
        shape = (*leading, len(self.channels), height, width)
        if out is None:
            out = xp.empty(shape, dtype=xp.float32, device=counts[0].device)
        # One image at a time stays in a processor's cache; torch would rather have them all.
        for image in np.ndindex(*leading) if xp is np else [...]:
            self._derive([each[image] for each in counts], out[image])
        return out

    def positions(self, sensor: str) -> list[int]:
        """Where one sensor's bands and indices are among the channels."""
        return [at for at, name in enumerate(self.channels) if sensor_of(name) == sensor]

    @cached_property
    def _indices(self) -> dict[str, Index]:
        """Looked up once, so that an index of the user's own travels to workers with the set."""
        indices = {name: INDICES[name] for name in self.channels if name in INDICES}
        if self.sar_ratio == "db-quotient" and "VV_over_VH" in indices:
            indices["VV_over_VH"] = DECIBEL_QUOTIENT
        return indices

    def __post_init__(self) -> None:
        _ = self._indices

    def _derive(self, counts: list[Any], out: Any) -> None:
        planes = {name: out[..., at, :, :] for at, name in enumerate(self.channels)}
        wanted = set(self.channels).union(*(index.bands for index in self._indices.values()))
        values = {}
        for sensor, own in zip(SENSORS.values(), counts, strict=True):
            for at, band in enumerate(self.bands[sensor.name]):
                if band in wanted:
                    values[band] = physical(own[..., at, :, :], sensor.scale, planes.get(band))
        xp = array_library(out)
        for name, index in self._indices.items():
            if xp is np:
                index(values, out=planes[name])
            else:  # `torch.compile` cannot follow `out=` into a strided view.
                planes[name].copy_(index(values))


def offered_channels(bands: Bands) -> tuple[str, ...]:
    """Each sensor's bands, followed by the indices that they allow."""
    held = {band for own in bands.values() for band in own}
    allowed = [
        name for name, index in INDICES.items() if index.by_default and held >= set(index.bands)
    ]
    channels: list[str] = []
    for sensor in SENSORS:
        channels += bands.get(sensor, ())
        channels += [name for name in allowed if sensor_of(name) == sensor]
    return tuple(channels)


def channel_name(text: str) -> str:
    """A band's or an index's own spelling."""
    known = [band for sensor in SENSORS.values() for band in sensor.all_bands] + list(INDICES)
    for name in known:
        if name.casefold() == text.strip().casefold():
            return name
    raise unknown("channel", text, known)


def needed_bands(channel: str) -> tuple[str, ...]:
    """The stored bands from which a channel is derived."""
    return INDICES[channel].bands if channel in INDICES else (channel,)


def sensor_of(channel: str) -> str:
    """The sensor of a band, or of an index's first band."""
    band = needed_bands(channel)[0]
    for name, sensor in SENSORS.items():
        if band in sensor.all_bands:
            return name
    raise CubeError(
        f"The channel {channel} is no band or index of cropcube's. If it is an index of your own, "
        "add it with `cube.register_index` first."
    )


def physical(counts: Any, scale: float, out: Any = None) -> Any:
    """Stored counts as float32 reflectance or decibels."""
    xp = array_library(counts)
    values = xp.empty_like(counts, dtype=xp.float32) if out is None else out
    values[...] = counts
    values *= scale
    if xp is not np or counts.min(initial=0) == NODATA:
        values[counts == NODATA] = math.nan
    return values


CHANNELS = offered_channels(default_bands())
"""Those of a default cube, which are the papers' sixteen."""
