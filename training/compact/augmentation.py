"""Changes to series, shaped (pixel, period, channel) in physical units with NaN in gaps."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from ...cube.features import sensor_of
from ...cube.indices import INDICES
from ...cube.sensors import SENSORS
from ...models.pixel_encoder import channel_groups, fill_gaps, is_observed, quantity_of

_CLOUD_REFLECTANCE = 0.5
_THICKEST_HAZE = 0.2


@dataclass(frozen=True)
class Augmentation:
    """How another field, year or sky would show the same crop. Draws on torch's generator."""

    shift_days: float = 8
    """The standard deviation of the shift of a whole series in time."""
    gain: float = 0.07
    """The same for the logarithm of a factor on all its reflectances."""
    date_gain: float = 0.03
    band_gain: float = 0.02
    decibels: float = 0.6
    """The same for an offset on its backscatter, and for another on each date."""
    haze: float = 0.1
    """The share of optical periods under thin cloud that the mask missed."""
    lost: float = 0.15
    """The mean share of optical periods lost one by one. Radar loses a third of that."""
    lost_run: float = 0.3
    """The share of series that lose a run of up to 60% of their optical periods."""
    lost_sensor: float = 0.1
    """The share that lose a whole sensor, where there is another."""
    cut_short: float = 0.15
    """The share whose late periods are hidden."""

    def __call__(self, series: Tensor, channels: Sequence[str], period_days: float) -> Tensor:
        varied = self.vary(series, channels, period_days)
        return self.hide(varied, channels)

    def vary(self, series: Tensor, channels: Sequence[str], period_days: float) -> Tensor:
        """Shifted in time and scaled, with the same gaps.

        Here and in `hide`, axes may follow the channels. Those are a patch, which shares one draw.
        """
        count, periods = series.shape[:2]
        device = series.device

        def normal(*shape: int) -> Tensor:
            return torch.randn(count, *shape, device=device)

        def bands_of(quantity: str) -> Tensor:
            return torch.tensor([quantity_of(name) == quantity for name in channels], device=device)

        times = torch.arange(periods, device=device)
        sources = (times + normal(1) * self.shift_days / period_days).clamp(0, periods - 1)
        shift = (1 - (sources[..., None] - times).abs()).clamp_min(0)
        varied = (shift @ fill_gaps(series).flatten(2)).view(count, periods, len(channels), -1)

        gains = self.gain * normal(1, 1) + self.date_gain * normal(periods, 1)
        gains = gains + self.band_gain * normal(1, len(channels))
        draws = torch.rand(count, periods, 1, device=device)
        opacity = _THICKEST_HAZE * (1 - draws / max(self.haze, 1e-9)).clamp_min(0) ** 2
        decibels = self.decibels * (normal(1, 1) + normal(periods, 1))
        factors = torch.where(bands_of("reflectance"), gains.exp() * (1 - opacity), 1)
        offsets = bands_of("reflectance") * opacity * _CLOUD_REFLECTANCE
        offsets = offsets + bands_of("backscatter") * decibels
        varied.mul_(factors[..., None]).add_(offsets[..., None])

        bands = dict(zip(channels, varied.unbind(2), strict=True))
        optical = {name for name in channels if quantity_of(name) == "reflectance"}
        for name, values in bands.items():
            if name in INDICES and optical.issuperset(INDICES[name].bands):
                values.copy_(INDICES[name](bands))
        return varied.view(series.shape).add_(series * 0)  # Which puts the gaps back.

    def hide(self, series: Tensor, channels: Sequence[str]) -> Tensor:
        """With more gaps. A series that would be left with nothing stays as it was."""
        members = channel_groups(channels)
        count, periods = series.shape[:2]
        times = torch.arange(periods)

        def uniform(length: int = 1) -> Tensor:
            return torch.rand(count, length)

        late = (times > uniform() * (periods - 1)) & (uniform() < self.cut_short)
        dropped_group = torch.randint(len(members), (count, 1))
        dropping = uniform() < (self.lost_sensor if len(members) > 1 else 0)
        hidden = torch.empty(count, periods, len(channels), dtype=torch.bool)
        for number, group in enumerate(members):
            if SENSORS[sensor_of(channels[group[0]])].quantity == "reflectance":
                length = 0.5 + uniform() * 0.6 * periods
                start = uniform() * (periods - length + 1) - 0.5
                lost = (times >= start) & (times < start + length) & (uniform() < self.lost_run)
                lost |= uniform(periods) < 2 * self.lost * uniform()
            else:
                lost = uniform(periods) < self.lost / 3
            lost |= late | (dropping & (dropped_group == number))
            hidden[..., group] = lost[..., None]

        hidden = hidden.to(series.device)
        observed = is_observed(series).reshape(*hidden.shape, -1).any(3)
        hidden &= (observed & ~hidden).flatten(1).any(1)[:, None, None]
        gaps = torch.where(hidden, math.nan, 0).view(*hidden.shape, *[1] * (series.ndim - 3))
        return series + gaps
