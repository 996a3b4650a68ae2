"""`attention`: each observation is encoded with its date, and attention pools them over time.

It is a smaller kin of L-TAE (Sainte Fare Garnot and Landrieu, 2020), on whitened bands.
"""

import torch
from torch import Tensor, nn

from ..pixel_encoder import SeriesNormaliser
from .blocks import Architecture, Embedding
from .inputs import Batch, Inputs, SensorSteps
from .whitened import SMALLEST_VARIANCE, WhitenedNetwork

_HEADS = 8
_LIMIT = 5.0
_LARGEST_SCORE = 15.0
# Standard deviations of the noise on each whitened value, and on a whole series.
_NOISE = 0.2
_SERIES_NOISE = 0.1


class SensorPooling(nn.Module):
    """One sensor's observations up to each cut-off, as their attended mean and their plain mean."""

    def __init__(self, columns: tuple[str, ...], architecture: Architecture) -> None:
        super().__init__()
        width = architecture.width
        self.normaliser = SeriesNormaliser(columns, groups=["all"] * len(columns))
        self.embed = nn.Sequential(
            Embedding(len(columns), architecture), nn.Linear(width, width), nn.ReLU()
        )
        self.score = nn.Linear(width, _HEADS)

    def forward(self, steps: SensorSteps, cutoffs: Tensor) -> Tensor:
        standardised, _ = self.normaliser(steps.values)
        values = (standardised @ self.normaliser.whitening).clamp(-_LIMIT, _LIMIT)
        if self.training:
            values = values + _NOISE * torch.randn_like(values)
            values = values + _SERIES_NOISE * torch.randn_like(values[:, :1])
        states = self.embed(steps._replace(values=values))
        # The softmax of every cut-off is two products with its mask, in full precision.
        with torch.autocast(states.device.type, enabled=False):
            states = states.float()
            seen = steps.seen(cutoffs).float()
            weights = self.score(states).clamp(-_LARGEST_SCORE, _LARGEST_SCORE).exp()
            weighted = (states.unflatten(-1, (_HEADS, -1)) * weights[..., None]).flatten(2)
            totals = (seen @ weights).clamp(min=1e-9)
            attended = (seen @ weighted).unflatten(-1, (_HEADS, -1)) / totals[..., None]
            mean = seen @ states / seen.sum(-1, keepdim=True).clamp(min=1)
        return torch.cat([attended.flatten(2), mean], -1)


class AttentionClassifier(WhitenedNetwork):
    def __init__(self, inputs: Inputs, classes: int, architecture: Architecture) -> None:
        super().__init__(inputs)
        width = architecture.width
        self.pools = nn.ModuleDict()
        for sensor, stream in inputs.streams.items():
            self.pools[sensor] = SensorPooling(stream.columns, architecture)
        self.classify = nn.Sequential(
            nn.Dropout(architecture.dropout),
            nn.Linear(2 * width * len(self.pools), 2 * width),
            nn.LayerNorm(2 * width),
            nn.ReLU(),
            nn.Linear(2 * width, classes),
        )

    def adapt(self, batch: Batch) -> None:
        for sensor, pool in self.pools.items():
            assert isinstance(pool, SensorPooling)
            pool.normaliser.adapt(self.measured(sensor, batch[sensor]), SMALLEST_VARIANCE)

    def forward(self, batch: Batch, cutoffs: Tensor) -> Tensor:
        pooled = []
        for sensor, pool in self.pools.items():
            steps = batch[sensor]
            pooled.append(pool(steps._replace(values=self.measured(sensor, steps)), cutoffs))
        return self.classify(torch.cat(pooled, -1))
