"""Dense training as a task for the loop."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from ...cube.sampling.patches import Patches
from ...evaluation.confusion import Confusion
from .. import distributed
from .loader import Batch, batches, training_keys, validation_keys
from .recipe import Recipe
from .sizes import Sizes
from .step import Step


@dataclass
class DenseTask:
    step: Step
    training: Patches
    validation: Patches
    sizes: Sizes
    recipe: Recipe
    device: torch.device

    @property
    def model(self) -> nn.Module:
        return self.step.run.network

    @property
    def steps_per_epoch(self) -> int:
        return self.sizes.steps

    def batches(self, epoch: int, first_step: int) -> Iterator[Batch]:
        steps = range(epoch * self.sizes.steps + first_step, (epoch + 1) * self.sizes.steps)
        seed, shift = self.recipe.seed, self.recipe.shift_patches
        keys = training_keys(self.training, self.sizes.batch, steps, seed, shift)
        return batches(self.training, keys, self.device)

    def loss(self, batch: Batch) -> Tensor:
        return self.step(batch)

    def validate(self) -> float:
        run, classes = self.step.run, len(self.step.run.card.classes)
        keys = validation_keys(self.validation, self.sizes.batch, self.sizes.validation_steps)
        counts = torch.zeros(classes, classes, dtype=torch.int64)
        for batch in batches(self.validation, keys, self.device):
            predicted = run.network(self.step.inputs(run, batch, run.card.months)).argmax(1).byte()
            pairs = batch["labels"].cpu().numpy(), predicted.cpu().numpy()
            counts += torch.tensor(Confusion.of(*pairs, classes).counts)
        return float(Confusion(distributed.summed(counts.to(self.device)).cpu().numpy()).macro_f1)
