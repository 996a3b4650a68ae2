"""A temporal encoder for one pixel's series, and the augmentations that it learns under.

A series is shaped (pixels, periods, channels), in physical units, with NaN in its gaps.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..cube.features import sensor_of
from ..cube.indices import INDICES
from ..cube.sensors import SENSORS

_MOST_STEPS = 12
_LIMIT = 6.0
"""Standard deviations at which a value is clipped."""
_DARKEST_REFLECTANCE = 0.01
_CLOUD_REFLECTANCE = 0.5
_THICKEST_HAZE = 0.2
_RATIO_INDICES = ("GCVI", "VV_over_VH")
SMALLEST_VARIANCE = 0.01
"""Whitening amplifies no combination of channels by more than the inverse root of this."""


class SeriesNormaliser(nn.Module):
    """Puts each channel on a common scale, and decorrelates the channels of each sensor.

    Bands move together, and crops differ in the small remainder, which whitening brings out.
    """

    offset: Tensor
    centre: Tensor
    scale: Tensor
    whitening: Tensor

    def __init__(self, channels: Sequence[str], groups: Sequence[str] | None = None) -> None:
        super().__init__()
        self.groups = channel_groups(channels, groups)
        offsets = torch.tensor([root_offset(name) for name in channels])
        self.register_buffer("offset", offsets, persistent=False)
        self.register_buffer("centre", torch.zeros(len(channels)))
        self.register_buffer("scale", torch.ones(len(channels)))
        self.register_buffer("whitening", torch.eye(len(channels)))

    @torch.no_grad()
    def adapt(self, series: Tensor, smallest_variance: float = SMALLEST_VARIANCE) -> None:
        """Take the statistics from training series."""
        rows = series.flatten(0, -2)
        values = unskewed(rows, self.offset)
        self.centre = values.nanmean(0).nan_to_num(0)
        deviation = (values - self.centre).square().nanmean(0).sqrt()
        # A channel that training never saw, or saw only constant, is ignored.
        self.scale = torch.where(deviation > 1e-4, 1 / deviation, 0)
        standardised = self(rows)[0]
        self.whitening = torch.zeros_like(self.whitening)
        for group in self.groups:
            own = standardised[:, group]
            own = own[own.any(1)].cpu().double()
            variances, axes = torch.linalg.eigh(own.T @ own / max(len(own), 1))
            matrix = axes * (variances + smallest_variance).rsqrt() @ axes.T
            positions = torch.tensor(group)
            self.whitening[positions[:, None], positions] = matrix.to(self.whitening)

    def forward(self, series: Tensor, pixels_last: bool = False) -> tuple[Tensor, Tensor]:
        """Standardised values with zero in gaps, not yet whitened; and one where observed.

        With `pixels_last`, an axis of pixels follows the channels.
        """
        shape = (-1, 1) if pixels_last else (-1,)
        observed = is_observed(series)
        values = unskewed(series, self.offset.view(shape))
        values = (values - self.centre.view(shape)) * self.scale.view(shape)
        values = torch.where(observed, values.clamp(-_LIMIT, _LIMIT), 0.0)
        return values, torch.where(observed, 1.0, 0.0)


class PixelEncoder(nn.Module):
    """From series to `features` numbers each: a temporal convolution and two dense layers.

    Parameters
    ----------
    channels
        The channels' names. Those that are no band or index are only standardised.
    periods
        The length of a series, whose periods are evenly spaced.
    groups
        For each channel, a name shared by those that are observed together. By default its sensor.
    width
        The channels of the convolution, and the number of features.
    hidden
        The size of the layer between those; four times the width by default.
    embedding
        The size of a layer that each period passes through first, or zero for none.
    dropout, noise
        In training: the share of features dropped, and the noise on whitened values.
    """

    kernel: Tensor
    first_channels: Tensor

    def __init__(
        self,
        channels: Sequence[str],
        periods: int,
        *,
        groups: Sequence[str] | None = None,
        width: int = 24,
        hidden: int | None = None,
        embedding: int = 0,
        dropout: float = 0.1,
        noise: float = 0.2,
    ) -> None:
        super().__init__()
        self.features = width
        self.noise = noise
        self.normaliser = SeriesNormaliser(channels, groups)
        self.register_buffer("kernel", _interpolation_kernel(periods), persistent=False)
        firsts = torch.tensor([group[0] for group in self.normaliser.groups])
        self.register_buffer("first_channels", firsts, persistent=False)

        size = len(channels) + len(firsts)
        self.embedding = nn.Linear(size, embedding) if embedding else None
        self.stride = math.ceil(periods / _MOST_STEPS)
        self.steps = math.ceil(periods / self.stride)
        self.convolution = nn.Linear((2 * self.stride + 1) * (embedding or size), width)
        self.dropout = nn.Dropout(dropout)
        self.hidden = nn.Linear((self.steps + 1) * width, hidden or 4 * width)
        self.output = nn.Linear(self.hidden.out_features, width)

    def adapt(self, series: Tensor, smallest_variance: float = SMALLEST_VARIANCE) -> None:
        """Take the normalisation from training series. Call it before training."""
        self.normaliser.adapt(series, smallest_variance)

    def forward(self, series: Tensor, visible: Tensor | None = None) -> Tensor:
        """`visible`, shaped (pixels, periods), is false in periods that have not come yet."""
        values, observed = self.normaliser(series)
        if visible is not None:
            values = values * visible[..., None]
            observed = observed * visible[..., None]
        values = _interpolated(values, observed, self.kernel) @ self.normaliser.whitening
        values = values.clamp(-_LIMIT, _LIMIT)
        if self.training and self.noise:
            values = values + self.noise * torch.randn_like(values)
        inputs = torch.cat([values, observed[..., self.first_channels]], 2)
        if visible is not None:
            # Their flags are -1, to tell them from cloud.
            blank = torch.cat(
                [torch.zeros_like(values[0, 0]), -torch.ones_like(self.first_channels)]
            )
            inputs = torch.where(visible[..., None], inputs, blank)
        if self.embedding is not None:
            inputs = self.embedding(inputs).relu()
        steps = self.convolution(self._windows(inputs)).relu()
        summary = self.dropout(torch.cat([steps.flatten(1), steps.amax(1)], 1))
        return self.output(self.hidden(summary).relu()).relu()

    def encode_images(self, images: Tensor) -> Tensor:
        """From (batch, periods, channels, y, x) to (batch, features, y, x), as in evaluation.

        The sums are those of `forward`. With pixels on the last axis, no image is transposed.
        """
        values, observed = self.normaliser(images.flatten(3), pixels_last=True)
        filled = _interpolated(values.flatten(2), observed.flatten(2), self.kernel).view_as(values)
        whitened = _products(self.normaliser.whitening.T, filled).clamp(-_LIMIT, _LIMIT)
        flags = [observed[:, :, group[0] : group[0] + 1] for group in self.normaliser.groups]
        inputs = torch.cat([whitened, *flags], 2)
        if self.embedding is not None:
            inputs = pixelwise(self.embedding, inputs).relu()
        periods = inputs.unbind(1)
        steps = [self._step(periods, step * self.stride) for step in range(self.steps)]
        summary = torch.cat([*steps, reduce(torch.maximum, steps)], 1)
        features = pixelwise(self.output, pixelwise(self.hidden, summary).relu()).relu()
        return features.unflatten(2, images.shape[3:])

    def _step(self, periods: Sequence[Tensor], centre: int) -> Tensor:
        """The convolution around one of the periods, each shaped (batch, size, pixels)."""
        first = max(centre - self.stride, 0)
        window = torch.cat(list(periods[first : centre + self.stride + 1]), 1)
        skipped = (first - centre + self.stride) * periods[0].shape[1]
        weight = self.convolution.weight.narrow(1, skipped, window.shape[1])
        return (_products(weight, window) + self.convolution.bias[:, None]).relu()

    def _windows(self, inputs: Tensor) -> Tensor:
        """Each step's periods side by side: on short series this beats `conv1d` severalfold."""
        padded = F.pad(inputs, (0, 0, self.stride, self.stride))
        length = (self.steps - 1) * self.stride + 1
        taps = range(2 * self.stride + 1)
        return torch.cat([padded[:, tap : tap + length : self.stride] for tap in taps], 2)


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

    def __call__(
        self,
        series: Tensor,
        channels: Sequence[str],
        period_days: float,
        groups: Sequence[str] | None = None,
    ) -> Tensor:
        varied = self.vary(series, channels, period_days)
        return self.hide(varied, channels, groups)

    def vary(self, series: Tensor, channels: Sequence[str], period_days: float) -> Tensor:
        """Shifted in time and scaled, with the same gaps.

        Here and in `hide`, axes may follow the channels. Those are a patch, which shares one draw.
        """
        count, periods = series.shape[:2]
        device = series.device

        def normal(*shape: int) -> Tensor:
            return torch.randn(count, *shape, device=device)

        def bands_of(quantity: str) -> Tensor:
            return torch.tensor([_quantity(name) == quantity for name in channels], device=device)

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
        optical = {name for name in channels if _quantity(name) == "reflectance"}
        for name, values in bands.items():
            if name in INDICES and optical.issuperset(INDICES[name].bands):
                values.copy_(INDICES[name](bands))
        return varied.view(series.shape).add_(series * 0)  # Which puts the gaps back.

    def hide(
        self, series: Tensor, channels: Sequence[str], groups: Sequence[str] | None = None
    ) -> Tensor:
        """With more gaps. A series that would be left with nothing stays as it was."""
        members = channel_groups(channels, groups)
        count, periods = series.shape[:2]
        times = torch.arange(periods)

        def uniform(length: int = 1) -> Tensor:
            return torch.rand(count, length)

        late = (times > uniform() * (periods - 1)) & (uniform() < self.cut_short)
        dropped_group = torch.randint(len(members), (count, 1))
        dropping = uniform() < (self.lost_sensor if len(members) > 1 else 0)
        hidden = torch.empty(count, periods, len(channels), dtype=torch.bool)
        for number, group in enumerate(members):
            if SENSORS[_sensor(channels[group[0]])].quantity == "reflectance":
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


def pixelwise(layer: nn.Linear | nn.Conv2d, values: Tensor) -> Tensor:
    """A dense layer or 1 x 1 convolution, applied to values shaped (..., channels, pixels)."""
    products = _products(layer.weight.flatten(1), values)
    return products if layer.bias is None else products + layer.bias[:, None]


def fill_gaps(series: Tensor) -> Tensor:
    """Gaps filled from the nearest periods; zero in a channel that was never observed.

    Axes may follow the channels.
    """
    values = series.flatten(2)
    kernel = _interpolation_kernel(series.shape[1]).to(series.device)
    filled = _interpolated(values.nan_to_num(0), is_observed(values).float(), kernel)
    return filled.reshape(series.shape)


def is_observed(values: Tensor) -> Tensor:
    """False for NaN. OpenVINO fuses this comparison with the arithmetic around it; not `isnan`."""
    return values == values


def channel_groups(channels: Sequence[str], groups: Sequence[str] | None = None) -> list[list[int]]:
    """The positions of the channels that are observed together: by default, each sensor's."""
    positions: dict[str, list[int]] = {}
    for position, name in enumerate(channels):
        positions.setdefault(groups[position] if groups else _sensor(name), []).append(position)
    return list(positions.values())


def _products(matrix: Tensor, values: Tensor) -> Tensor:
    """`matrix @ values`. Given a plain matrix, PyTorch would copy the values to transpose them."""
    return matrix.expand(*values.shape[:-2], -1, -1) @ values


def _interpolation_kernel(periods: int) -> Tensor:
    """Inverse squares of the distance in time, so that gaps fill by one product of matrices."""
    times = torch.arange(periods)
    return ((times[:, None] - times).abs() + 0.05) ** -2


def _interpolated(values: Tensor, observed: Tensor, kernel: Tensor) -> Tensor:
    """`values` are zero in gaps. A channel that was never observed stays zero."""
    return (kernel @ values) / (kernel @ observed).clamp_min(1e-6)


def unskewed(values: Tensor, offset: Tensor) -> Tensor:
    """Fourth roots of the channels that have an offset: as good as logarithms, and far faster."""
    return torch.where(offset > 0, (values + offset).clamp_min(0).sqrt().sqrt(), values)


def _sensor(channel: str) -> str:
    """That of a band, an index, or a name that starts with one, such as B04_std."""
    stem = channel if channel in INDICES else channel.partition("_")[0]
    known = stem in INDICES or any(stem in sensor.all_bands for sensor in SENSORS.values())
    return sensor_of(stem) if known else next(iter(SENSORS))


def _quantity(channel: str) -> str | None:
    """What a band measures; None for any other channel."""
    sensor = SENSORS[_sensor(channel)]
    return sensor.quantity if channel in sensor.all_bands else None


def root_offset(channel: str) -> float:
    """What is added to a skewed channel before its root is taken; zero for the others."""
    if _quantity(channel) == "reflectance":
        return _DARKEST_REFLECTANCE
    return 1.0 if channel in _RATIO_INDICES else 0.0
