"""What the parcel networks share.

Every network maps a batch and cut-off days shaped (parcel, cut-off) to logits shaped (parcel,
cut-off, class). Each logit depends only on observations up to its cut-off, so one pass serves
every checkpoint and equals running the network on each truncated series.
"""

import math
from typing import NamedTuple

import torch
from pydantic import BaseModel, ConfigDict, Field
from torch import Tensor, nn
from torch.nn import functional

from ...cube.parcels.columns import OPTICAL
from .inputs import Batch, SensorSteps

HEADS = 4
_HARMONICS = (0.5, 1, 2, 4, 8)  # The half harmonic tells one autumn from the next.


class Architecture(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    width: int = Field(default=64, ge=16, le=1024, multiple_of=16)
    dropout: float = Field(default=0.2, ge=0, lt=1)
    dates: bool = True
    """Whether each observation carries its real date."""


class Shape(NamedTuple):
    """The features a step of each modality, zero for one that is absent, and the classes."""

    optical: int
    radar: int
    classes: int


class ParcelNetwork(nn.Module):
    # How far training shifts a series, and what share of it is hidden, unless a recipe says.
    shift_days = 5.0
    drop = 0.2

    smallest_batch = 16

    def loss(self, batch: Batch, cutoffs: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
        """Cross-entropy over all cut-offs, with a weight for each class."""
        logits = self(batch, cutoffs).transpose(1, 2)
        return functional.cross_entropy(logits, labels[:, None].expand_as(cutoffs), weights)


def modalities(batch: Batch) -> tuple[list[SensorSteps], list[SensorSteps]]:
    """The optical stream, if any, and the radar streams."""
    optical = [steps for sensor, steps in batch.items() if sensor == OPTICAL]
    return optical, [steps for sensor, steps in batch.items() if sensor != OPTICAL]


def last_seen(states: Tensor, seen: Tensor) -> Tensor:
    """The state at the last step before each cut-off; zero where there is none."""
    count = seen.sum(-1, keepdim=True)
    return states.gather(1, (count - 1).clamp(min=0).expand(-1, -1, states.shape[-1])) * (count > 0)


def masked_softmax(scores: Tensor, seen: Tensor) -> Tensor:
    """Weights over the steps that are seen; all zero where none is."""
    return scores.masked_fill(~seen, torch.finfo(scores.dtype).min).softmax(-1) * seen


class Embedding(nn.Module):
    """Projects each observation, with its date and, on request, its cloud cover."""

    def __init__(self, features: int, architecture: Architecture, cloud: bool = False) -> None:
        super().__init__()
        self.harmonics = _HARMONICS if architecture.dates else ()
        self.cloud = cloud
        size = features + 2 * len(self.harmonics) + int(cloud)
        self.project = nn.Linear(size, architecture.width)
        self.norm = nn.LayerNorm(architecture.width)

    def forward(self, steps: SensorSteps) -> Tensor:
        angles = steps.days[..., None] * steps.days.new_tensor(self.harmonics) * math.tau / 365
        parts = [steps.values, angles.sin(), angles.cos()]
        if self.cloud:
            parts.append(steps.cloud[..., None])
        return self.norm(self.project(torch.cat(parts, -1))).relu()


class SeriesEncoding(NamedTuple):
    summary: Tensor
    """(parcel, cut-off, width): the last state, averaged over the orbits seen so far."""
    states: Tensor
    """(parcel, step, width), with the orbits joined along time."""
    seen: Tensor


class Recurrent(nn.Module):
    """One modality's single-layer GRU, shared by its orbits."""

    def __init__(self, features: int, architecture: Architecture, cloud: bool = False) -> None:
        super().__init__()
        self.embed = Embedding(features, architecture, cloud)
        self.gru = nn.GRU(architecture.width, architecture.width, batch_first=True)

    def forward(self, streams: list[SensorSteps], cutoffs: Tensor) -> SeriesEncoding:
        states = [self.gru(self.embed(steps))[0] for steps in streams]
        seen = [steps.seen(cutoffs) for steps in streams]
        total = torch.stack(list(map(last_seen, states, seen, strict=True))).sum(0)
        orbits = torch.stack([mask.any(-1, keepdim=True) for mask in seen]).sum(0)
        return SeriesEncoding(
            total / orbits.clamp(min=1), torch.cat(states, 1), torch.cat(seen, -1)
        )


def classifier(features: int, classes: int, architecture: Architecture) -> nn.Module:
    return nn.Sequential(nn.Dropout(architecture.dropout), nn.Linear(features, classes))
