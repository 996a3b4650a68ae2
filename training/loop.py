"""The training loop: AdamW, the best epoch by validation score, and exact resumption."""

import csv
import io
import math
import signal
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, fields
from pathlib import Path
from time import monotonic
from typing import Any, Literal, Protocol

import numpy as np
import torch
from pydantic import BaseModel, ConfigDict, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn

from ..cube.common.console import duration, note, progress_bar
from ..cube.common.errors import CubeError
from ..cube.common.files import write_atomically
from ..models.device import mixed_precision, needs_float16
from . import distributed
from .checkpoint import Checkpoint, Epoch

LOG = "epochs.csv"
CHECKPOINT_EVERY_SECONDS = 300
WARM_UP_SHARE = 0.05


class Optimisation(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    epochs: PositiveInt = 30
    patience: PositiveInt = 15
    learning_rate: PositiveFloat = 2e-3
    weight_decay: NonNegativeFloat = 1e-2
    schedule: Literal["cosine", "constant"] = "cosine"
    gradient_norm: PositiveFloat = 1.0
    keep: Literal["best", "last"] = "best"
    """Which epoch's weights are the result."""


class Task(Protocol):
    """What the loop trains."""

    @property
    def model(self) -> nn.Module: ...

    @property
    def steps_per_epoch(self) -> int: ...

    def batches(self, epoch: int, first_step: int) -> Iterable[Any]:
        """The epoch's batches from `first_step` on: the same ones whenever it is asked."""
        ...

    def loss(self, batch: Any) -> Tensor: ...

    def validate(self) -> float:
        """Validation macro F1. The model is in evaluation mode and gradients are off."""
        ...


def fit(
    task: Task, settings: Optimisation, *, folder: Path | None, seed: int, title: str = "Epoch"
) -> Epoch:
    """Train `task.model`, resuming from `folder`. Leaves it at the kept epoch, and returns that.

    With no folder, nothing is saved or printed.
    """
    trainer = _Trainer(task, settings, folder, seed)
    speaks = folder is not None and distributed.is_main_process()
    checkpoint = folder and Checkpoint.read(folder)
    if checkpoint:
        trainer.resume(checkpoint)
        if speaks and not trainer.finished:
            note(f"Resuming in epoch {len(trainer.history) + 1}, after step {trainer.steps_taken}.")
    distributed.barrier()
    try:
        while not trainer.finished:
            name = f"{title} {len(trainer.history) + 1}/{settings.epochs}"
            epoch = trainer.run_epoch(name)
            if speaks:
                left = duration(epoch.seconds * (settings.epochs - epoch.epoch))
                note(
                    f"{name}: loss {epoch.loss:.3f}, "
                    f"validation macro F1 {epoch.validation_macro_f1:.3f}, up to {left} left"
                )
    except KeyboardInterrupt as interrupt:
        if not isinstance(interrupt, _InterruptedInStep):
            trainer.save()
        raise
    task.model.load_state_dict(trainer.kept_weights)
    return trainer.kept_epoch


def seed_generators(seed: int, device: torch.device) -> None:
    """As `torch.manual_seed`, which takes a millisecond to reach devices that are not in use."""
    if device.type == "cpu":
        torch.default_generator.manual_seed(seed)
    else:
        torch.manual_seed(seed)


class _Trainer:
    def __init__(self, task: Task, settings: Optimisation, folder: Path | None, seed: int) -> None:
        self.task = task
        self.settings = settings
        self.folder = folder
        self.seed = seed
        self.model = task.model
        self.device = next(self.model.parameters()).device
        self.optimiser = torch.optim.AdamW(
            self.model.parameters(), weight_decay=settings.weight_decay, fused=True
        )
        self.scaler = torch.GradScaler("cuda", enabled=needs_float16(self.device))
        self.history: list[Epoch] = []
        self.kept_weights: dict[str, Tensor] = {}
        self.steps_taken = 0
        # A tensor once a step is taken: reading each loss would stall a GPU.
        self.loss_sum: Any = 0.0

    @property
    def kept_epoch(self) -> Epoch:
        if self.settings.keep == "last":
            return self.history[-1]
        return max(self.history, key=lambda epoch: epoch.validation_macro_f1)

    @property
    def finished(self) -> bool:
        done = len(self.history)
        without_gain = done - self.kept_epoch.epoch if done else 0
        return done >= self.settings.epochs or without_gain >= self.settings.patience

    def run_epoch(self, title: str) -> Epoch:
        started = monotonic()
        loss = self.train_epoch(title)
        # The last step's damage shows in no loss.
        has_finite_weights = all(each.isfinite().all() for each in self.model.parameters())
        if not (math.isfinite(loss) and has_finite_weights):
            raise CubeError("Training diverged. Lower learning_rate in the recipe.")
        buffers = [each for each in self.model.buffers() if each.is_floating_point()]
        distributed.all_reduce_mean(buffers)
        self.model.eval()
        with torch.no_grad(), mixed_precision(self.device):
            score = self.task.validate()
        epoch = Epoch(len(self.history) + 1, loss, score, round(monotonic() - started, 2))
        with _interrupt_deferred():
            self.history.append(epoch)
            self.steps_taken = 0
            self.loss_sum = 0.0
            if self.kept_epoch is epoch:
                weights = self.model.state_dict()
                self.kept_weights = {name: tensor.clone() for name, tensor in weights.items()}
        self.save()
        return epoch

    def train_epoch(self, title: str) -> float:
        """Take the epoch's remaining steps, and return its mean loss."""
        steps = self.task.steps_per_epoch
        index = len(self.history)
        last_saved = monotonic()
        self.model.train()
        with progress_bar(title, steps - self.steps_taken) as advance:
            for batch in self.task.batches(index, self.steps_taken):
                with _interrupt_deferred():
                    self.loss_sum += self.step(batch, index * steps + self.steps_taken)
                    self.steps_taken += 1
                advance(1)
                if monotonic() - last_saved > CHECKPOINT_EVERY_SECONDS:
                    self.save()
                    last_saved = monotonic()
        total = distributed.all_reduce_sum(torch.tensor(float(self.loss_sum), device=self.device))
        return float(total) / steps / distributed.world_size()

    def step(self, batch: Any, step: int) -> Tensor:
        # Seeding each step makes dropout and augmentation the same after an interruption.
        seeds = np.random.SeedSequence([self.seed, step, distributed.rank()])
        seed_generators(int(seeds.generate_state(1)[0]), self.device)
        for group in self.optimiser.param_groups:
            group["lr"] = self.learning_rate(step)
        with mixed_precision(self.device):
            loss = self.task.loss(batch)
        self.optimiser.zero_grad()
        self.scaler.scale(loss).backward()
        gradients = (each.grad for each in self.model.parameters() if each.grad is not None)
        distributed.all_reduce_mean(gradients)
        self.scaler.unscale_(self.optimiser)
        nn.utils.clip_grad_norm_(self.model.parameters(), self.settings.gradient_norm)
        self.scaler.step(self.optimiser)
        self.scaler.update()
        return loss.detach()

    def learning_rate(self, step: int) -> float:
        peak = self.settings.learning_rate
        if self.settings.schedule == "constant":
            return peak
        total = self.settings.epochs * self.task.steps_per_epoch
        warm_up = min(1.0, (step + 1) / (WARM_UP_SHARE * total))
        return peak * warm_up * (1 + math.cos(math.pi * step / total)) / 2

    def save(self) -> None:
        if self.folder is None or not distributed.is_main_process():
            return
        tensors = {f"model/{name}": each for name, each in self.model.state_dict().items()}
        tensors |= {f"kept/{name}": each for name, each in self.kept_weights.items()}
        for parameter, state in self.optimiser.state_dict()["state"].items():
            tensors |= {f"optimiser/{parameter}/{name}": each for name, each in state.items()}
        _write_log(self.folder / LOG, self.history)
        Checkpoint(self.history, self.steps_taken, self.loss_sum, tensors).write(self.folder)

    def resume(self, checkpoint: Checkpoint) -> None:
        groups: dict[str, dict[str, Tensor]] = {"model": {}, "kept": {}, "optimiser": {}}
        for key, tensor in checkpoint.tensors.items():
            group, _, name = key.partition("/")
            groups[group][name] = tensor
        self.history = checkpoint.history
        self.steps_taken = checkpoint.step
        self.loss_sum = checkpoint.loss_sum
        self.kept_weights = groups["kept"]
        self.model.load_state_dict(groups["model"])
        parameters = list(self.model.parameters())
        state: dict[int, dict[str, Tensor]] = {}
        for key, tensor in groups["optimiser"].items():
            index, _, name = key.partition("/")
            # The fused optimiser needs each moment laid out in memory like its parameter.
            if name != "step":
                tensor = torch.empty_like(parameters[int(index)]).copy_(tensor)
            state.setdefault(int(index), {})[name] = tensor
        self.optimiser.load_state_dict(self.optimiser.state_dict() | {"state": state})


def _write_log(path: Path, history: list[Epoch]) -> None:
    log = io.StringIO()
    writer = csv.DictWriter(log, [each.name for each in fields(Epoch)], lineterminator="\n")
    writer.writeheader()
    writer.writerows(asdict(epoch) for epoch in history)
    write_atomically(path, log.getvalue().encode())


class _InterruptedInStep(KeyboardInterrupt):
    """The weights may be half updated, and must not be saved."""


@contextmanager
def _interrupt_deferred() -> Iterator[None]:
    """Ctrl-C takes effect at the end of the block. A second one does so at once."""
    usual = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(usual):
        yield
        return
    pending = []

    def defer(number: int, frame: Any) -> None:
        if pending:
            raise _InterruptedInStep
        pending.append(frame)

    signal.signal(signal.SIGINT, defer)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, usual)
    if pending:
        usual(signal.SIGINT, pending[0])
