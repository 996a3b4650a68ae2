"""`compact`: the pixel encoder of the default map model, on a parcel's ten-day series."""

import math

import torch
from torch import Tensor, nn

from ..pixel_encoder import PixelEncoder
from .blocks import Architecture
from .inputs import Batch, Inputs
from .whitened import SMALLEST_VARIANCE, WhitenedNetwork

_PERIOD_DAYS = 10
_CUTOFFS_A_STEP = 2
"""Each cut-off takes a pass of its own here, so training uses fewer."""


class CompactClassifier(WhitenedNetwork):
    grid: Tensor
    """The middle day of each period."""

    def __init__(self, inputs: Inputs, classes: int, architecture: Architecture) -> None:
        super().__init__(inputs)
        grid = torch.arange(inputs.first_day, inputs.last_day + _PERIOD_DAYS, _PERIOD_DAYS)
        self.register_buffer("grid", grid, persistent=False)
        channels = []
        groups = []
        for sensor, stream in inputs.streams.items():
            channels += stream.columns
            groups += [sensor] * len(stream.columns)
        width = 3 * architecture.width // 4
        self.encoder = PixelEncoder(
            channels,
            len(grid),
            groups=groups,
            width=width,
            embedding=architecture.width // 2,
            dropout=architecture.dropout,
        )
        self.classify = nn.Linear(self.encoder.features, classes)

    def adapt(self, batch: Batch) -> None:
        days = next(iter(batch.values())).days
        whole_season = self.gridded(batch, self.grid[-1].expand(len(days), 1))
        self.encoder.adapt(whole_season, SMALLEST_VARIANCE)

    def gridded(self, batch: Batch, cutoffs: Tensor) -> Tensor:
        """(parcel, cut-off, period, channel): each date is shared by its two nearest periods."""
        series = []
        for sensor in self.streams:
            steps = batch[sensor]
            values = self.measured(sensor, steps)
            nearness = 1 - (steps.days[:, None] - self.grid[:, None]).abs() / _PERIOD_DAYS
            weights = nearness.clamp(min=0)[:, None] * steps.seen(cutoffs)[:, :, None]
            both = torch.cat([values.nan_to_num(0), 1 - values.isnan().float()], -1)
            with torch.autocast(values.device.type, enabled=False):
                sums, totals = (weights.flatten(1, 2) @ both).chunk(2, -1)
            means = torch.where(totals > 0, sums / totals, math.nan)
            series.append(means.unflatten(1, weights.shape[1:3]))
        return torch.cat(series, -1)

    def forward(self, batch: Batch, cutoffs: Tensor) -> Tensor:
        visible = self.grid < cutoffs[..., None] + _PERIOD_DAYS
        features = self.encoder(self.gridded(batch, cutoffs).flatten(0, 1), visible.flatten(0, 1))
        return self.classify(features).unflatten(0, cutoffs.shape)

    def loss(self, batch: Batch, cutoffs: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
        return super().loss(batch, cutoffs[:, :_CUTOFFS_A_STEP], labels, weights)
