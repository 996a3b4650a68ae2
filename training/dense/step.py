"""The loss of one batch of stored counts: augmentation, features and networks, on the device."""

from collections.abc import Callable

import torch
from torch import Tensor

from ...models import DenseRun, Outputs
from ...models.dense.layout import InputLayout
from ...models.dense.run import channels_last
from ...models.device import compiled
from .gaps import hide_observations
from .losses import LossWeights, Targets, total_loss

_ALL_MONTHS_SHARE = 0.25
# Among more months than this, a random subset is seldom the start of the season.
_FEW_MONTHS = 4

type Batch = dict[str, Tensor]


class Step:
    """`inputs` gives a run's standardised input from a batch."""

    def __init__(
        self,
        run: DenseRun,
        inputs: Callable[[DenseRun, Batch], Tensor],
        weights: LossWeights,
        class_weights: Tensor,
        teacher: DenseRun | None = None,
        compile: bool = False,
        cpu_bfloat16: bool = False,
    ) -> None:
        self.run = run
        self.inputs = inputs
        self.weights = weights
        self.class_weights = class_weights
        self.teacher = teacher
        self.cpu_bfloat16 = cpu_bfloat16
        self._loss = compiled(self._objective) if compile else self._objective

    def __call__(self, batch: Batch) -> Tensor:
        batch = augmented(batch)
        targets = Targets(batch["labels"].long(), batch.get("weights"), batch.get("soft"))
        teacher_inputs = self.inputs(self.teacher, batch) if self.teacher else None
        if self.run.card.learned_gaps:
            batch["optical"], batch["sar"] = hide_observations(batch["optical"], batch["sar"])
        inputs = self.inputs(self.run, batch)
        times = None
        if self.run.card.any_months:
            # As a tensor, other periods of the same number need no new compilation.
            times = torch.tensor(_random_times(self.run.network.layout))
            times = times.to(inputs.device, non_blocking=True)
            inputs = channels_last(inputs[:, times])
        with torch.autocast("cpu", torch.bfloat16, self.cpu_bfloat16):
            return self._loss(inputs, times, targets, teacher_inputs)

    def _objective(
        self, inputs: Tensor, times: Tensor | None, targets: Targets, teacher_inputs: Tensor | None
    ) -> Tensor:
        teacher_outputs: Outputs | None = None
        if self.teacher and teacher_inputs is not None:
            with torch.no_grad():
                teacher_outputs = self.teacher.network.outputs(teacher_inputs)
        outputs = self.run.network.outputs(inputs, times=times)
        return total_loss(outputs, targets, self.weights, self.class_weights, teacher_outputs)


def augmented(batch: Batch) -> Batch:
    """One of the square's eight symmetries for each patch, as the papers' flips and turns give."""
    labels = batch["labels"]
    across, down, diagonal = torch.rand(3, len(labels), device=labels.device) < 0.5

    def turned(patches: Tensor) -> Tensor:
        shape = -1, *[1] * (patches.ndim - 1)
        patches = torch.where(across.view(shape), patches.flip(-1), patches)
        patches = torch.where(down.view(shape), patches.flip(-2), patches)
        return torch.where(diagonal.view(shape), patches.mT, patches).contiguous()

    return {name: turned(patches) for name, patches in batch.items()}


def _random_times(layout: InputLayout) -> list[int]:
    """The periods of all the months, of a random subset, or of the start of a long season."""
    months = list(dict.fromkeys(day[:2] for day in layout.periods))
    if torch.rand(()) < _ALL_MONTHS_SHARE:
        chosen = months
    elif len(months) > _FEW_MONTHS and torch.rand(()) < 0.5:
        chosen = months[: int(torch.randint(1, len(months), ()))]
    else:
        bits = int(torch.randint(1, 2 ** len(months), ()))
        chosen = [month for bit, month in enumerate(months) if bits >> bit & 1]
    return [time for time, day in enumerate(layout.periods) if day[:2] in chosen]
