"""The two stages of `compact`, as tasks for the training loop."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor

from ...models.dense.card import DenseCard
from ...models.dense.compact import Compact
from ..dense.losses import LossWeights, class_weights
from ..loop import seed_generators
from ..trust import period_days
from .augmentation import Augmentation
from .scoring import macro_f1
from .squares import Squares

_BATCHES_AUGMENTED_TOGETHER = 8
_CROP = 24
_VARIED_TILES = 0.125
_TILES_WITH_GAPS = 0.5


@dataclass(frozen=True)
class Objective:
    """What both stages learn, under which changes to their input, and by which loss."""

    card: DenseCard
    augmentation: Augmentation
    terms: LossWeights

    def vary(self, features: Tensor) -> Tensor:
        return self.augmentation.vary(features, self.card.channels, period_days(self.card))

    def hide(self, features: Tensor) -> Tensor:
        return self.augmentation.hide(features, self.card.channels)


@dataclass
class _Stage:
    model: Compact
    objective: Objective
    examples: Squares
    validation: Squares
    batch_size: int
    steps_per_epoch: int

    def validate(self) -> float:
        def logits(images: Tensor) -> Tensor:
            return self.model.image_logits(images.to(self.device))

        return macro_f1(logits, self.validation, self.model.classes)

    @property
    def device(self) -> torch.device:
        return self.model.classifier.weight.device

    @cached_property
    def class_weights(self) -> Tensor:
        return class_weights(self.examples.class_pixels(self.model.classes))

    def _seeded(self, *keys: int) -> np.random.Generator:
        """A generator for one draw of batches, with torch's seeded to match."""
        random = np.random.default_rng([self.objective.card.seed, *keys])
        seed_generators(int(random.integers(2**32)), self.device)
        return random


@dataclass
class PixelStage(_Stage):
    """The encoder learns from single pixels, which costs little for the variety that it sees."""

    class_shares: Tensor
    """How often to draw each class."""

    def batches(self, epoch: int, first_step: int) -> Iterator[Squares]:
        together = _BATCHES_AUGMENTED_TOGETHER
        drawn = None
        for step in range(first_step, self.steps_per_epoch):
            group, position = divmod(step, together)
            if drawn is None or not position:
                points = self._seeded(1, epoch, group).random(together * self.batch_size)
                chosen = np.searchsorted(self._cumulative, points * self._cumulative[-1])
                drawn = self.examples[chosen].to(self.device)
                features = self.objective.hide(self.objective.vary(drawn.features))
                drawn = replace(drawn, features=features)
            yield drawn[position * self.batch_size : (position + 1) * self.batch_size]

    def loss(self, batch: Squares) -> Tensor:
        logits = self.model.pixel_logits(batch.features.flatten(2))
        return batch.loss(logits[..., None, None], self.objective.terms, None)

    @cached_property
    def _cumulative(self) -> np.ndarray:
        weights = self.class_shares / self.examples.class_pixels(self.model.classes).clamp_min(1)
        return weights.double()[self.examples.labels.flatten().long()].cumsum(0).numpy()


class TileStage(_Stage):
    """The whole network learns from tiles.

    Few of them are varied, since that would drown the faint differences that context brings out.
    """

    def batches(self, epoch: int, first_step: int) -> Iterator[Squares]:
        side = self.examples.labels.shape[-1]
        for step in range(first_step, self.steps_per_epoch):
            random = self._seeded(2, epoch, step)
            batch = self.examples[random.integers(len(self.examples), size=self.batch_size)]
            corner = random.integers(side - _CROP + 1, size=2).tolist()
            crop = partial(_crop, *corner, symmetry=int(random.integers(8)))
            batch = batch.mapped(crop).to(self.device)
            varied = batch.features[: int(_VARIED_TILES * self.batch_size + random.random())]
            hidden = batch.features[: int(_TILES_WITH_GAPS * self.batch_size + random.random())]
            if len(varied):
                varied[:] = self.objective.vary(varied)
            if len(hidden):
                hidden[:] = self.objective.hide(hidden)
            yield batch

    def loss(self, batch: Squares) -> Tensor:
        logits = self.model.image_logits(batch.features)
        return batch.loss(logits, self.objective.terms, self.class_weights.to(self.device))


def _crop(top: int, left: int, tiles: Tensor, symmetry: int) -> Tensor:
    """Part of each tile, in one of the square's eight symmetries."""
    part = tiles[..., top : top + _CROP, left : left + _CROP].rot90(symmetry % 4, (-2, -1))
    return (part.mT if symmetry >= 4 else part).contiguous()
