"""The loss of one batch of stored counts: augmentation, features and networks, on the device."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ...models import DenseRun, Outputs
from ...models.dense.run import channels_last
from .losses import LossWeights, Targets, total_loss

_ALL_MONTHS_SHARE = 0.25


class Step:
    def __init__(
        self,
        run: DenseRun,
        batch_months: Sequence[int],
        weights: LossWeights,
        class_weights: Tensor,
        teacher: DenseRun | None = None,
        compile: bool = False,
        cpu_bfloat16: bool = False,
    ) -> None:
        self.run, self.teacher, self.batch_months = run, teacher, list(batch_months)
        self.weights, self.class_weights = weights, class_weights
        self.cpu_bfloat16 = cpu_bfloat16
        self._loss = torch.compile(self._objective) if compile else self._objective

    def __call__(self, batch: dict[str, Tensor]) -> Tensor:
        batch, card = augmented(batch), self.run.card
        months = _some_of(card.months) if card.any_months else card.months
        targets = Targets(batch["labels"].long(), batch.get("weights"), batch.get("soft"))
        taught = self.teacher and self.inputs(self.teacher, batch, self.teacher.card.months)
        # As a tensor, other months of the same number need no new compilation.
        calendar = torch.tensor(months).to(targets.labels.device, non_blocking=True)
        chosen = calendar if card.any_months else None
        inputs = self.inputs(self.run, batch, months)
        with torch.autocast("cpu", torch.bfloat16, self.cpu_bfloat16):
            return self._loss(inputs, chosen, targets, taught)

    def inputs(self, run: DenseRun, batch: dict[str, Tensor], months: Sequence[int]) -> Tensor:
        optical, sar = batch["optical"], batch["sar"]
        if list(months) != self.batch_months:
            times = [self.batch_months.index(month) for month in months]
            optical, sar = optical[:, times], sar[:, times]
        return channels_last(run.standardise(optical, sar, months))

    def _objective(
        self, inputs: Tensor, months: Tensor | None, targets: Targets, taught: Tensor | None
    ) -> Tensor:
        lesson: Outputs | None = None
        if self.teacher and taught is not None:
            with torch.no_grad():
                lesson = self.teacher.network.outputs(taught)
        outputs = self.run.network.outputs(inputs, months)
        return total_loss(outputs, targets, self.weights, self.class_weights, lesson)


def augmented(batch: dict[str, Tensor]) -> dict[str, Tensor]:
    """One of the square's eight symmetries for each patch, as the papers' flips and turns give."""
    labels = batch["labels"]
    across, down, diagonal = torch.rand(3, len(labels), device=labels.device) < 0.5

    def turned(patches: Tensor) -> Tensor:
        shape = -1, *[1] * (patches.ndim - 1)
        patches = torch.where(across.view(shape), patches.flip(-1), patches)
        patches = torch.where(down.view(shape), patches.flip(-2), patches)
        return torch.where(diagonal.view(shape), patches.mT, patches).contiguous()

    return {name: turned(patches) for name, patches in batch.items()}


def _some_of(months: Sequence[int]) -> Sequence[int]:
    if torch.rand(()) < _ALL_MONTHS_SHARE:
        return months
    chosen = int(torch.randint(1, 2 ** len(months), ()))
    return [month for bit, month in enumerate(months) if chosen >> bit & 1]
