"""A temporal encoder for one pixel's series.

A series is shaped (pixels, periods, channels), in physical units, with NaN in its gaps.
"""

import math
from collections.abc import Sequence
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


def quantity_of(channel: str) -> str | None:
    """What a band measures; None for any other channel."""
    sensor = SENSORS[_sensor(channel)]
    return sensor.quantity if channel in sensor.all_bands else None


def root_offset(channel: str) -> float:
    """What is added to a skewed channel before its root is taken; zero for the others."""
    if quantity_of(channel) == "reflectance":
        return _DARKEST_REFLECTANCE
    return 1.0 if channel in _RATIO_INDICES else 0.0
