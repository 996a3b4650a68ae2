"""What a model's trainer is given, and what it returns."""

from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from ...models.dense.card import DenseCard
from ...models.dense.run import DenseRun
from .data import TrainingData
from .recipe import Recipe


@dataclass(frozen=True)
class TrainingJob:
    data: TrainingData
    card: DenseCard
    """Of the run to be, without its scores."""
    recipe: Recipe
    folder: Path
    """For checkpoints and logs. It outlives an interruption."""
    device: torch.device
    teacher: DenseRun | None = None
    start: DenseRun | None = None
    """The run to fine-tune."""


@dataclass(frozen=True)
class Fitted:
    card: DenseCard
    weights: dict[str, Tensor]
    trust: dict[str, Tensor] | None = None
    """If the trainer has calibrated the model itself."""
