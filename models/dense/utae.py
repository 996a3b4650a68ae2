"""U-TAE, from Garnot and Landrieu 2021, "Panoptic Segmentation of Satellite Image Time Series with
Convolutional Temporal Attention Networks"."""

from typing import Annotated

import torch
from pydantic import Field, validate_call
from torch import Tensor, nn

from .layout import InputLayout
from .network import DenseNetwork, Dropout, Outputs, Width, WindowSide
from .parts.convolution import Residual, upsampled
from .parts.timeline import Timeline

_GROUP = 8  # Bottleneck channels for each attention head: 16 heads at the published width.
_VALUE = 16
_KEY = 4


class UTAE(DenseNetwork):
    @validate_call
    def __init__(
        self,
        classes: int,
        layout: InputLayout,
        *,
        width: Annotated[Width, Field(multiple_of=4)] = 64,
        dropout: Dropout = 0.2,
        window: WindowSide = 128,
    ) -> None:
        super().__init__(classes, layout)
        self.window = window
        half = width // 2
        deep = 2 * width
        self.encoder = nn.ModuleList(
            [
                nn.Sequential(_encoding(len(layout.channels), width), _encoding(width, width)),
                *(_down(width, outputs) for outputs in (width, width, deep)),
            ]
        )
        self.attention = LightweightAttention(deep, dropout, layout)
        self.decoder = nn.ModuleList(
            Up(inputs, width, outputs)
            for inputs, outputs in [(deep, width), (width, half), (half, half)]
        )
        self.head = nn.Sequential(_decoding(half, half), nn.Conv2d(half, classes, 3, padding=1))

    def run(self, images: Tensor, timeline: Timeline) -> Outputs:
        scales = []
        for stage in self.encoder:
            images = stage(images)
            scales.append(images)
        maps, weights = self.attention(timeline.tokens(scales.pop()), timeline)
        for up, factor in zip(self.decoder, (2, 4, 8), strict=True):
            maps = up(maps, _attended(scales.pop(), weights, factor, timeline))
        return Outputs(self.head(maps), attention=weights.mean(2))


class LightweightAttention(nn.Module):
    """L-TAE: each head has one learned query, and pools its own group of channels over time."""

    dates: Tensor

    def __init__(self, width: int, dropout: float, layout: InputLayout) -> None:
        super().__init__()
        heads = width // _GROUP
        self.norm = nn.GroupNorm(heads, width)
        self.values = nn.Linear(width, heads * _VALUE)
        self.keys = nn.Linear(heads * _VALUE, heads * _KEY)
        self.queries = nn.Parameter(torch.randn(heads, _KEY) * (2 / _KEY) ** 0.5)
        self.dropout = nn.Dropout(dropout / 2)
        self.merge = nn.Sequential(
            nn.Linear(heads * _VALUE, width),
            nn.BatchNorm1d(width),
            nn.ReLU(),
            nn.Dropout(dropout),
            nn.Unflatten(1, (width, 1, 1)),
            nn.GroupNorm(heads, width),
            nn.Flatten(),
        )
        self.register_buffer("dates", _sinusoids(layout).repeat(1, heads), persistent=False)

    def forward(self, tokens: Tensor, timeline: Timeline) -> tuple[Tensor, Tensor]:
        """The pooled map, and weights shaped (batch, time, heads, y, x)."""
        # OpenVINO has no group norm for vectors, so each is normalised as an image of one pixel.
        normed = self.norm(tokens.flatten(0, 3)[..., None, None]).reshape(tokens.shape)
        values = self.values(normed) + self.dates[timeline.slots]
        scores = (self.keys(values).unflatten(-1, (-1, _KEY)) * self.queries).sum(-1) / _KEY**0.5
        weights = self.dropout(timeline.softmax(scores.transpose(3, 4))).transpose(3, 4)
        pooled = (values.unflatten(-1, (-1, _VALUE)) * weights[..., None]).sum(3)
        merged = self.merge(pooled.flatten(3).flatten(0, 2)).unflatten(0, tokens.shape[:3])
        return merged.permute(0, 3, 1, 2), weights.permute(0, 3, 4, 1, 2)


class Up(nn.Module):
    def __init__(self, inputs: int, skip: int, outputs: int) -> None:
        super().__init__()
        self.up = nn.Sequential(
            nn.ConvTranspose2d(inputs, outputs, 4, 2, 1), nn.BatchNorm2d(outputs), nn.ReLU()
        )
        self.skip = _decoding(skip, skip, kernel=1)
        self.merge = nn.Sequential(
            _decoding(outputs + skip, outputs), Residual(*_decoding(outputs, outputs))
        )

    def forward(self, maps: Tensor, skip: Tensor) -> Tensor:
        return self.merge(torch.cat([self.up(maps), self.skip(skip)], 1))


def _attended(maps: Tensor, weights: Tensor, factor: int, timeline: Timeline) -> Tensor:
    """Packed maps summed over time, each group of channels with the weights of its head."""
    fine = upsampled(timeline.pack(weights), factor).permute(0, 2, 3, 1)
    groups = maps.permute(0, 2, 3, 1).unflatten(-1, (fine.shape[-1], -1))
    return timeline.unpack((groups * fine[..., None]).flatten(3)).sum(1).permute(0, 3, 1, 2)


def _sinusoids(layout: InputLayout) -> Tensor:
    """For each slot, the encoding of its period's middle in days since the season began."""
    if layout.by_calendar:
        days = ((torch.tensor(layout.slot_months) - layout.months[0]) % 12 + 0.5) * 365 / 12
    else:
        days = torch.tensor([0, *layout.days])
    angles = days[:, None] / 1000 ** (torch.arange(0, _VALUE, 2) / _VALUE)
    return torch.stack([angles.sin(), angles.cos()], -1).flatten(1)


def _encoding(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, padding=1)
    return nn.Sequential(convolution, nn.GroupNorm(4, outputs), nn.ReLU())


def _down(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(
        _encoding(inputs, inputs, kernel=4, stride=2),
        _encoding(inputs, outputs),
        Residual(*_encoding(outputs, outputs)),
    )


def _decoding(inputs: int, outputs: int, kernel: int = 3) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU())
