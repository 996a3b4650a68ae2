"""Random-prefix training of a parcel network, as a task for the shared loop."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from pydantic import BaseModel, ConfigDict, Field, NonNegativeFloat, NonNegativeInt, PositiveInt
from torch import Tensor

from ...evaluation.confusion import Confusion
from ...models.parcels.blocks import ParcelNetwork
from ...models.parcels.inference import predict
from ...models.parcels.inputs import NEVER, Batch, Encoded, SensorSteps
from ...models.parcels.whitened import WhitenedNetwork

MAX_CLASS_WEIGHT = 5.0
_LEAD_IN_DAYS = 30
_FEWEST_STEPS = 20
_FEWEST_SERIES_AN_EPOCH = 192
_MOST_PARCELS_TO_ADAPT = 20_000


class Sampling(BaseModel):
    """How training batches are drawn and varied."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    batch: PositiveInt = 64
    prefixes: NonNegativeInt = 8
    """Random cut-offs a series. Zero trains on the full season alone."""
    shared_cutoff: bool = False
    """Whether all parcels of a batch get the same cut-offs."""
    class_weights: Literal["inverse", "inverse-root", "none"] = "inverse-root"
    shift_days: NonNegativeFloat | None = None
    """The standard deviation of a parcel's random shift in time."""
    drop: float | None = Field(default=None, ge=0, lt=1)
    """The share of observations hidden at random. This and the shift default to the network's."""
    noise: NonNegativeFloat = 0.05
    """That of the noise on each standardised value, and `offset` that on a whole series."""
    offset: NonNegativeFloat = 0.1


@dataclass(frozen=True)
class ParcelExamples:
    encoded: Encoded
    labels: np.ndarray


def class_weights(labels: np.ndarray, classes: int, kind: str) -> np.ndarray:
    """Inverse frequencies or their roots, scaled to a mean of one and then capped."""
    power = {"inverse": 1, "inverse-root": 0.5, "none": 0}[kind]
    weights = np.bincount(labels, minlength=classes).clip(min=1).astype(float) ** -power
    return np.minimum(weights / weights.mean(), MAX_CLASS_WEIGHT)


def macro_f1(logits: np.ndarray, labels: np.ndarray) -> tuple[float, ...]:
    """At each stage of logits shaped (parcel, stage, class)."""
    side = logits.shape[-1] + 1  # With folds, validation may hold a class that training lacks.
    return tuple(float(Confusion.of(labels, at, side).macro_f1) for at in logits.argmax(-1).T)


@dataclass
class PrefixTask:
    model: ParcelNetwork
    training: ParcelExamples
    validation: ParcelExamples | None
    classes: int
    stages: np.ndarray
    """The days of the checkpoints, and last that of the full season."""
    sampling: Sampling
    seed: int

    def __post_init__(self) -> None:
        self.device = next(self.model.parameters()).device
        weights = class_weights(self.training.labels, self.classes, self.sampling.class_weights)
        self.weights = torch.tensor(weights, dtype=torch.float32, device=self.device)
        parcels = len(self.training.labels)
        self.rows = np.arange(parcels)
        if isinstance(self.model, WhitenedNetwork):
            sample = self.rows[:: parcels // _MOST_PARCELS_TO_ADAPT + 1]
            self.model.adapt(self.training.encoded.batch(sample, self.device))
            # Few labels come several times an epoch, varied anew each time.
            self.rows = np.tile(self.rows, math.ceil(_FEWEST_SERIES_AN_EPOCH / parcels))

    @property
    def steps_per_epoch(self) -> int:
        parcels = len(self.rows)
        # A small table gets smaller batches, or it would see too few steps to learn.
        most = min(parcels // self.model.smallest_batch, _FEWEST_STEPS)
        return max(math.ceil(parcels / self.sampling.batch), most)

    def batches(self, epoch: int, first_step: int) -> Iterator[np.ndarray]:
        order = np.random.default_rng([self.seed, epoch]).permutation(self.rows)
        yield from np.array_split(order, self.steps_per_epoch)[first_step:]

    def loss(self, batch: np.ndarray) -> Tensor:
        labels = torch.from_numpy(self.training.labels[batch]).to(self.device)
        series = self._varied(self.training.encoded.batch(batch, self.device))
        return self.model.loss(series, self._cutoffs(len(batch)), labels, self.weights)

    def validate(self) -> float:
        """Macro F1, averaged over the checkpoints and the full season."""
        if self.validation is None:
            return 0
        stages = self.stages if self.sampling.prefixes else self.stages[-1:]
        logits = predict(self.model, self.validation.encoded, stages)
        return float(np.mean(macro_f1(logits, self.validation.labels)))

    def _cutoffs(self, parcels: int) -> Tensor:
        first = float(self.stages[0]) - _LEAD_IN_DAYS
        last = float(self.stages[-1])
        if not self.sampling.prefixes:
            return torch.full((parcels, 1), last, device=self.device)
        rows = 1 if self.sampling.shared_cutoff else parcels
        drawn = torch.rand(rows, self.sampling.prefixes, device=self.device)
        return (first + drawn * (last - first)).expand(parcels, -1)

    def _varied(self, batch: Batch) -> Batch:
        """The parcels as an earlier or later season, with other clouds, might have shown them."""
        sampling = self.sampling
        varied = {}
        shift_days = self.model.shift_days if sampling.shift_days is None else sampling.shift_days
        drop = self.model.drop if sampling.drop is None else sampling.drop
        shift = shift_days * torch.randn_like(next(iter(batch.values())).days[:, :1])
        for sensor, (values, days, cloud) in batch.items():
            kept = (days < NEVER) & (torch.rand_like(days) >= drop)
            days, order = torch.where(kept, days + shift, NEVER).sort(dim=1, stable=True)
            length = max(1, int(kept.sum(1).max()))
            days = days[:, :length]
            order = order[:, :length]
            values = values.take_along_dim(order[..., None], 1)
            if not isinstance(self.model, WhitenedNetwork):
                values = values + sampling.noise * torch.randn_like(values)
                values = values + sampling.offset * torch.randn_like(values[:, :1])
            varied[sensor] = SensorSteps(values, days, cloud.gather(1, order))
        return varied
