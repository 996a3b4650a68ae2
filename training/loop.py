"""The training loop: AdamW, the best epoch by validation score, and exact resumption."""

import csv
import io
import json
import math
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from time import monotonic
from typing import Any, Literal, Protocol

import numpy as np
import torch
from pydantic import BaseModel, ConfigDict, NonNegativeFloat, PositiveFloat, PositiveInt
from safetensors import safe_open
from torch import Tensor, nn

from ..cube.common.console import duration, note, progress_bar
from ..cube.common.errors import CubeError
from ..cube.common.files import write_atomically
from ..models.bundle import write_tensors
from ..models.device import mixed_precision
from . import distributed
from .run_folder import CHECKPOINT, LOG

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


@dataclass
class Epoch:
    epoch: int
    loss: float
    validation_macro_f1: float
    seconds: float


@dataclass
class _Position:
    history: list[Epoch] = field(default_factory=list)
    step: int = 0
    loss_sum: float = 0.0

    @property
    def best(self) -> Epoch:
        return max(self.history, key=lambda epoch: epoch.validation_macro_f1)


class _Trainer:
    def __init__(self, task: Task, settings: Optimisation, folder: Path, seed: int) -> None:
        self.task, self.settings, self.folder, self.seed = task, settings, folder, seed
        self.model = task.model
        self.device = next(self.model.parameters()).device
        self.optimiser = torch.optim.AdamW(
            self.model.parameters(), weight_decay=settings.weight_decay, fused=True
        )
        half = self.device.type == "cuda" and not torch.cuda.is_bf16_supported(False)
        self.scaler = torch.GradScaler(self.device.type, enabled=half)
        self.position = _Position()
        self.best_weights: dict[str, Tensor] = {}

    @property
    def finished(self) -> bool:
        done = len(self.position.history)
        stale = done - self.position.best.epoch if done else 0
        return done >= self.settings.epochs or stale >= self.settings.patience

    def run_epoch(self) -> Epoch:
        position, steps, started = self.position, self.task.steps_per_epoch, monotonic()
        index, saved = len(position.history), started
        self.model.train()
        title = f"Epoch {index + 1}/{self.settings.epochs}"
        with progress_bar(title, steps - position.step) as advance:
            for batch in self.task.batches(index, position.step):
                position.loss_sum += self.step(batch, index * steps + position.step)
                position.step += 1
                advance(1)
                if monotonic() - saved > CHECKPOINT_EVERY_SECONDS:
                    self.save()
                    saved = monotonic()
        total = torch.as_tensor(position.loss_sum, device=self.device)
        loss = float(distributed.summed(total)) / steps / distributed.size()
        distributed.average(each for each in self.model.buffers() if each.is_floating_point())
        if not math.isfinite(loss):
            raise CubeError("Training diverged. Lower learning_rate in the recipe.")
        self.model.eval()
        with torch.no_grad(), mixed_precision(self.device):
            score = self.task.validate()
        epoch = Epoch(index + 1, loss, score, round(monotonic() - started, 2))
        self.position = _Position([*position.history, epoch])
        if self.position.best is epoch:
            self.best_weights = {k: v.clone() for k, v in self.model.state_dict().items()}
        self.save()
        return epoch

    def step(self, batch: Any, step: int) -> Any:
        # Seeding each step makes dropout and augmentation the same after an interruption.
        seeds = np.random.SeedSequence([self.seed, step, distributed.rank()])
        torch.manual_seed(int(seeds.generate_state(1)[0]))
        for group in self.optimiser.param_groups:
            group["lr"] = self.learning_rate(step)
        with mixed_precision(self.device):
            loss = self.task.loss(batch)
        self.optimiser.zero_grad()
        self.scaler.scale(loss).backward()
        distributed.average(each.grad for each in self.model.parameters() if each.grad is not None)
        self.scaler.unscale_(self.optimiser)
        nn.utils.clip_grad_norm_(self.model.parameters(), self.settings.gradient_norm)
        self.scaler.step(self.optimiser)
        self.scaler.update()
        return loss.detach()  # Left on the device: reading it would stall a GPU at every step.

    def learning_rate(self, step: int) -> float:
        peak = self.settings.learning_rate
        if self.settings.schedule == "constant":
            return peak
        total = self.settings.epochs * self.task.steps_per_epoch
        warm_up = min(1.0, (step + 1) / (WARM_UP_SHARE * total))
        return peak * warm_up * (1 + math.cos(math.pi * step / total)) / 2

    def save(self) -> None:
        if not distributed.is_main_process():
            return
        tensors = {f"model/{k}": v for k, v in self.model.state_dict().items()}
        tensors |= {f"best/{k}": v for k, v in self.best_weights.items()}
        for parameter, state in self.optimiser.state_dict()["state"].items():
            tensors |= {f"optimiser/{parameter}/{k}": v for k, v in state.items()}
        position = json.dumps(asdict(self.position), default=float)
        write_tensors(self.folder / CHECKPOINT, tensors, {"position": position})
        log = io.StringIO()
        writer = csv.DictWriter(log, list(Epoch.__annotations__), lineterminator="\n")
        writer.writeheader()
        writer.writerows(asdict(epoch) for epoch in self.position.history)
        write_atomically(self.folder / LOG, log.getvalue().encode())

    def resume(self) -> None:
        groups: dict[str, dict[str, Tensor]] = {"model": {}, "best": {}, "optimiser": {}}
        with safe_open(self.folder / CHECKPOINT, "pt") as checkpoint:
            saved = json.loads(checkpoint.metadata()["position"])
            for name in checkpoint.keys():  # noqa: SIM118 - it is not a dict
                group, _, key = name.partition("/")
                groups[group][key] = checkpoint.get_tensor(name).clone()
        history = [Epoch(**epoch) for epoch in saved.pop("history")]
        self.position, self.best_weights = _Position(history, **saved), groups["best"]
        self.model.load_state_dict(groups["model"])
        parameters, state = list(self.model.parameters()), {}
        for name, tensor in groups["optimiser"].items():
            index, _, key = name.partition("/")
            # The fused optimiser needs each moment laid out in memory like its parameter.
            if key != "step":
                tensor = torch.empty_like(parameters[int(index)]).copy_(tensor)
            state.setdefault(int(index), {})[key] = tensor
        self.optimiser.load_state_dict(self.optimiser.state_dict() | {"state": state})


def fit(task: Task, settings: Optimisation, *, folder: Path, seed: int) -> Epoch:
    """Train `task.model`, resuming from `folder`. Leaves it at the best epoch, and returns that."""
    trainer = _Trainer(task, settings, folder, seed)
    if (folder / CHECKPOINT).is_file():
        trainer.resume()
        note(f"Resuming in epoch {len(trainer.position.history) + 1}.")
    distributed.wait()
    while not trainer.finished:
        epoch = trainer.run_epoch()
        if not distributed.is_main_process():
            continue
        left = duration(epoch.seconds * (settings.epochs - epoch.epoch))
        note(
            f"Epoch {epoch.epoch}/{settings.epochs}: loss {epoch.loss:.3f}, "
            f"validation macro F1 {epoch.validation_macro_f1:.3f}, up to {left} left"
        )
    task.model.load_state_dict(trainer.best_weights)
    return trainer.position.best
