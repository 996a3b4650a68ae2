"""Training a network on patches, as a task for the loop."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from ...cube.common.console import note
from ...cube.common.errors import CubeError
from ...cube.common.files import write_atomically
from ...cube.sampling.patches import Patches
from ...cube.store.schema import TRAIN, VALIDATION
from ...evaluation.confusion import Confusion
from ...models.dense.card import DenseCard
from ...models.dense.memory import training_bytes_per_pixel
from ...models.dense.network import DenseNetwork
from ...models.dense.own import OwnNetwork
from ...models.dense.run import DenseRun
from ...models.dense.transfer import transfer
from ...models.device import can_compile, has_bfloat16
from .. import distributed
from ..checkpoint import CHECKPOINT
from ..loop import fit
from .job import Fitted, TrainingJob
from .loader import batches, training_keys, validation_keys
from .losses import class_weights
from .recipe import Recipe
from .sizes import Sizes, side_that_fits, sizes
from .step import Batch, Step

_STEPS_WORTH_COMPILING = 2000
_SIZES = "sizes.json"
_POOLING_OVER_WINDOW = ("deeplabv3plus", "utae")


def fit_on_patches(job: TrainingJob) -> Fitted:
    """The trainer of the papers' networks, and of a user's own."""
    recipe = job.recipe
    probe = DenseRun.of(job.card).network
    chosen = distributed.broadcast(_sizes(job, probe))
    data = replace(job.data, side=chosen.patch)
    training = data.patches(TRAIN)
    validation = data.patches(VALIDATION)
    card = _sized_card(job.card, probe, chosen.patch)

    torch.manual_seed(recipe.seed)
    run = DenseRun.of(card)
    if job.start:
        transfer(job.start, run)
    is_long = recipe.epochs * chosen.steps >= _STEPS_WORTH_COMPILING
    compile = recipe.compile
    if compile is None:
        compile = is_long and can_compile(job.device)
    step = Step(
        run.to(job.device),
        data.inputs,
        recipe.loss,
        class_weights(data.class_pixels[TRAIN]).to(job.device),
        job.teacher and job.teacher.to(job.device),
        compile=compile,
        cpu_bfloat16=recipe.cpu_bfloat16 and has_bfloat16(job.device),
    )
    if distributed.is_main_process():
        write_atomically(job.folder / _SIZES, json.dumps([chosen.patch, chosen.steps]).encode())
        note(
            f"Training {card.model} on {job.device.type}: {len(training):,} patches of "
            f"{chosen.patch} px, {chosen.steps} steps of {chosen.batch} an epoch."
        )
        if data.unlearnable():
            note(f"Warning: the training blocks have no pixels of {', '.join(data.unlearnable())}.")
    torch.backends.cudnn.benchmark = True
    task = DenseTask(step, training, validation, chosen, recipe, job.device)
    try:
        best = fit(task, recipe, folder=job.folder, seed=recipe.seed)
    except torch.OutOfMemoryError:
        raise CubeError(
            "The GPU ran out of memory. Lower --batch-size or --patch, and add --overwrite."
        ) from None
    finally:
        if not (job.folder / CHECKPOINT).exists():  # There is no progress to protect.
            (job.folder / _SIZES).unlink(missing_ok=True)
    scores = {"epoch": best.epoch, "validation_macro_f1": best.validation_macro_f1}
    return Fitted(card.model_copy(update=scores), run.network.state_dict())


def _sizes(job: TrainingJob, network: DenseNetwork) -> Sizes:
    """Those that suit this machine. Training that resumes keeps its patches and its schedule."""
    if isinstance(network, OwnNetwork):  # It may take patches of one size only.
        pixel_bytes = training_bytes_per_pixel(network, job.data.side)
    else:
        pixel_bytes = training_bytes_per_pixel(network)
    if not any(each.requires_grad for each in network.parameters()):
        raise CubeError(f"{job.card.model} has no weights to train. Choose another --model.")
    side = job.recipe.patch or side_that_fits(job.data.side, pixel_bytes, job.device)
    steps = None
    with suppress(OSError, ValueError, TypeError):
        side, steps = json.loads((job.folder / _SIZES).read_bytes())
    patches = replace(job.data, side=side).patches(TRAIN)
    chosen = sizes(job.recipe, side, len(patches), pixel_bytes, job.device)
    return replace(chosen, steps=steps or chosen.steps)


def _sized_card(card: DenseCard, network: DenseNetwork, side: int) -> DenseCard:
    options = dict(card.options)
    # These see their whole window, so they must predict on the size that they trained on.
    if card.model in _POOLING_OVER_WINDOW or (isinstance(network, OwnNetwork) and network.window):
        options.setdefault("window", side)
    return card.model_copy(update={"options": options, "recipe": card.recipe | {"patch": side}})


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
        keys = training_keys(
            self.training, self.sizes.batch, steps, self.recipe.seed, self.recipe.shift_patches
        )
        return batches(self.training, keys, self.device)

    def loss(self, batch: Batch) -> Tensor:
        return self.step(batch)

    def validate(self) -> float:
        run = self.step.run
        classes = len(run.card.classes)
        keys = validation_keys(self.validation, self.sizes.batch, self.sizes.validation_steps)
        counts = torch.zeros(classes, classes, dtype=torch.int64)
        for batch in batches(self.validation, keys, self.device):
            predicted = run.network(self.step.inputs(run, batch)).argmax(1).byte()
            pairs = batch["labels"].cpu().numpy(), predicted.cpu().numpy()
            counts += torch.tensor(Confusion.of(*pairs, classes).counts)
        counts = distributed.all_reduce_sum(counts.to(self.device))
        return float(Confusion(counts.cpu().numpy()).macro_f1)
