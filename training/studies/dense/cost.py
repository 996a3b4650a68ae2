"""What a network costs: parameters, operations, time and memory. And how long a run will take."""

import json
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import FlopCounterMode

from .... import models
from ....cube.features import CHANNELS
from ....cube.labelling.stack import LabelStack
from ....cube.store.store import Store
from ....models.dense.run import channels_last
from ....models.device import best_device, mixed_precision
from ...dense.losses import LossWeights, Targets, total_loss
from ...dense.recipe import Recipe
from ...dense.sizes import sizes
from ..subject import timed

COLUMNS = {
    "parameters": "Parameters",
    "gflops": "GFLOPs",
    "training_ms": "Training step, ms",
    "training_mb": "Training memory, MB",
    "inference_ms": "Inference, ms",
    "inference_mb": "Inference memory, MB",
}
PAPER_PATCH, PAPER_BATCH = 256, 4
_TRAINING_SHARE, _VALIDATION_SHARE = 0.6, 0.2
_EXPORT_SECONDS = 4
_COUNTED = ("aten.convolution", "aten.addmm", "aten.mm")

_pixel_seconds: dict[str, float] = {}


@dataclass(frozen=True)
class Network:
    model: str
    months: tuple[int, ...]
    options: dict[str, Any]
    classes: int

    @classmethod
    def of(cls, recipe: Recipe, stack: LabelStack) -> "Network":
        return cls(recipe.model, recipe.months or (), recipe.options, len(stack.legend))

    def on(self, device: str | torch.device) -> models.DenseNetwork:
        with torch.device(device):
            return models.create(
                self.model, classes=self.classes, months=self.months, **self.options
            )

    def work(self, side: int, batch: int, training: bool, device: Any) -> Callable[[], None]:
        """One training step or one forward pass, on random inputs."""
        network = self.on(device).train(training)
        shape = batch, len(self.months), len(CHANNELS), side, side
        inputs = channels_last(torch.randn(shape, device=device))
        targets = Targets(torch.randint(self.classes, (batch, side, side), device=device))
        optimiser = torch.optim.AdamW(network.parameters())

        def once() -> None:
            with torch.set_grad_enabled(training), mixed_precision(best_device()):
                outputs = network.outputs(inputs)
                loss = total_loss(outputs, targets, LossWeights()) if training else None
            if loss is not None:
                loss.backward()
                optimiser.step()
                optimiser.zero_grad()

        return once


def profile(network: Network, patch: int | None, columns: Sequence[str]) -> dict[str, float]:
    """Inference is of one patch, and training of four, as in MAOSTFNet's table 10."""
    side, device = patch or PAPER_PATCH, best_device()
    measures: dict[str, Callable[[], float]] = {
        "parameters": lambda: sum(each.numel() for each in network.on("meta").parameters()),
        "gflops": lambda: _operations(network.work(side, 1, False, "meta")) / 1e9,
        "training_ms": lambda: 1e3 * timed(network.work(side, PAPER_BATCH, True, device), device),
        "inference_ms": lambda: 1e3 * timed(network.work(side, 1, False, device), device),
        "training_mb": lambda: _peak_bytes(network, side, PAPER_BATCH, True) / 1e6,
        "inference_mb": lambda: _peak_bytes(network, side, 1, False) / 1e6,
    }
    return {column: measures[column]() for column in columns if column in measures}


def training_seconds(network: Network, recipe: Recipe, stack: LabelStack) -> float:
    """From the count of labelled pixels, since a dry run makes neither a split nor an index."""
    device = best_device()
    side = recipe.patch or (64 if device.type == "cpu" else PAPER_PATCH)
    labelled = max(sum(stack.store.manifest.labels[name].pixels) for name in stack.names)
    patches = max(1, round(_TRAINING_SHARE * labelled / side**2))
    chosen = sizes(recipe, side, patches, len(network.months), device)
    validated = patches * _VALIDATION_SHARE / _TRAINING_SHARE
    validated = min(validated, (chosen.validation_steps or patches) * chosen.batch)
    seconds = chosen.steps * chosen.batch * _seconds_a_pixel(network, True)
    return recipe.epochs * side**2 * (seconds + validated * _seconds_a_pixel(network, False))


def mapping_seconds(network: Network, store: Store, runtime: str) -> float:
    exports = runtime == "auto" and best_device().type == "cpu"
    return store.outline.area * _seconds_a_pixel(network, False) + exports * _EXPORT_SECONDS


def _seconds_a_pixel(network: Network, training: bool) -> float:
    device, key = best_device(), json.dumps([vars(network), training])
    side, batch = (32, 8) if device.type == "cpu" else (PAPER_PATCH, PAPER_BATCH)
    if key not in _pixel_seconds:
        _pixel_seconds[key] = (
            timed(network.work(side, batch, training, device), device, 0) / batch / side**2
        )
    return _pixel_seconds[key]


def _operations(work: Callable[[], None]) -> int:
    """Twice the multiply-adds of convolutions and linear layers, as STLRNet's table 8 counts."""
    with FlopCounterMode(display=False) as counter:
        work()
    counts = counter.get_flop_counts()["Global"]
    return sum(count for operation, count in counts.items() if str(operation) in _COUNTED)


def _peak_bytes(network: Network, side: int, batch: int, training: bool) -> int:
    with _Tensors() as tensors:
        network.work(side, batch, training, best_device())()
    return tensors.peak


class _Tensors(TorchDispatchMode):
    """Follows the bytes of the tensors alive. Unlike an allocator's count, it works on a CPU."""

    def __init__(self) -> None:
        super().__init__()
        self.alive: dict[int, int] = {}
        self.peak = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        for each in result if isinstance(result, tuple | list) else [result]:
            if (
                isinstance(each, torch.Tensor)
                and id(held := each.untyped_storage()) not in self.alive
            ):
                self.alive[id(held)] = held.nbytes()
                weakref.finalize(held, self.alive.pop, id(held))
        self.peak = max(self.peak, sum(self.alive.values()))
        return result
