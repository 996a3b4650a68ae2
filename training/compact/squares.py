"""Labelled pixels or tiles, held in memory."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from ...cube.legend import NO_LABEL
from ...models.dense.network import Outputs
from ..dense.losses import LossWeights, Targets, total_loss


@dataclass(frozen=True)
class Squares:
    """Squares of one size. The first axis of each tensor counts them; the last two are y and x."""

    features: Tensor
    """(square, period, channel, y, x), in physical units with NaN in gaps. Stored as float16."""
    labels: Tensor
    places: Tensor
    """Each square's cube number, and the row and column of its middle."""
    weights: Tensor | None = None
    soft: Tensor | None = None
    teacher: Tensor | None = None
    """A teacher's logits."""

    @classmethod
    def joined(cls, parts: Sequence[Squares]) -> Squares:
        names = parts[0]._tensors()
        return cls(**{name: torch.cat([getattr(part, name) for part in parts]) for name in names})

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, chosen: Tensor | np.ndarray | slice) -> Squares:
        return Squares(**{name: each[chosen] for name, each in self._tensors().items()})

    def mapped(self, change: Callable[[Tensor], Tensor]) -> Squares:
        """With a function applied to every tensor that has the axes y and x."""
        images = {name: change(each) for name, each in self._tensors().items() if name != "places"}
        return replace(self, **images)

    def to(self, device: torch.device) -> Squares:
        """Ready to compute with."""
        return self.mapped(lambda each: each.to(device, _working_type(each)))

    @property
    def middles(self) -> Squares:
        """The middle pixel of each square."""
        at = self.labels.shape[-1] // 2
        return self.mapped(lambda each: each[..., at : at + 1, at : at + 1])

    def class_pixels(self, classes: int) -> Tensor:
        return torch.bincount(self.labels[self.labels != NO_LABEL], minlength=classes)

    def loss(self, logits: Tensor, terms: LossWeights, class_weights: Tensor | None) -> Tensor:
        targets = Targets(self.labels, self.weights, self.soft)
        teacher = None if self.teacher is None else Outputs(self.teacher)
        return total_loss(Outputs(logits), targets, terms, class_weights, teacher)

    def _tensors(self) -> dict[str, Tensor]:
        return {name: each for name, each in vars(self).items() if each is not None}


def _working_type(tensor: Tensor) -> torch.dtype:
    return torch.float32 if tensor.is_floating_point() else torch.int64
