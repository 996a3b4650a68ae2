"""What a network costs: parameters, operations, time and memory. And how long a run will take."""

import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import FlopCounterMode

from ....cube.labelling.stack import LabelStack
from ....cube.periods import season_days
from ....cube.sampling.blocks import SHARES
from ....cube.store.schema import TRAIN, VALIDATION
from ....cube.store.store import Store
from ....models.dense.layout import InputLayout
from ....models.dense.memory import training_bytes_per_pixel
from ....models.dense.network import DenseNetwork
from ....models.dense.run import channels_last
from ....models.device import mixed_precision
from ....models.registry import build
from ...dense.cubes import shared_features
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
_PAPER_PATCH = 256
_PAPER_BATCH = 4
_CPU_PATCH = 64
_COUNTED = ("aten.convolution", "aten.addmm", "aten.mm")

_pixel_seconds: dict[str, float] = {}


@dataclass(frozen=True)
class NetworkSpec:
    """All that it takes to make an untrained network."""

    model: str
    layout: InputLayout
    options: dict[str, Any]
    classes: int

    @classmethod
    def of(cls, recipe: Recipe, stack: LabelStack) -> NetworkSpec:
        """The network that a recipe would train on these labels."""
        store = stack.store
        days = season_days(store.periods(recipe.months))
        channels = shared_features([store], recipe).channels
        layout = InputLayout.for_periods(days, store.manifest.period, channels)
        return cls(recipe.model, layout, recipe.options, len(stack.legend))

    def on(self, device: str | torch.device) -> DenseNetwork:
        """With fresh weights. On the device `meta` they take no memory."""
        with torch.device(device):
            return build(self.model, self.classes, self.layout, self.options)

    def step(
        self, side: int, batch: int, training: bool, device: torch.device
    ) -> Callable[[], None]:
        """One training step or one forward pass, on random inputs."""
        network = self.on(device).train(training)
        shape = batch, len(self.layout.periods), len(self.layout.channels), side, side
        inputs = channels_last(torch.randn(shape, device=device))
        targets = Targets(torch.randint(self.classes, (batch, side, side), device=device))
        optimiser = torch.optim.AdamW(network.parameters()) if training else None

        def once() -> None:
            with torch.set_grad_enabled(training), mixed_precision(device):
                outputs = network.outputs(inputs)
                if not optimiser:
                    return
                loss = total_loss(outputs, targets, LossWeights())
            loss.backward()
            optimiser.step()
            optimiser.zero_grad()

        return once


def profile(
    network: NetworkSpec, patch: int | None, columns: Sequence[str], device: torch.device
) -> dict[str, float]:
    """Inference is of one patch, and training of four, as in MAOSTFNet's table 10."""
    if not list(network.on("meta").parameters()):
        return {}  # A forest has no size until it is grown.
    side = patch or _PAPER_PATCH
    training = partial(network.step, side, _PAPER_BATCH, True, device)
    inference = partial(network.step, side, 1, False, device)
    measures: dict[str, Callable[[], float]] = {
        "parameters": lambda: sum(each.numel() for each in network.on("meta").parameters()),
        "gflops": lambda: _operations(network.step(side, 1, False, torch.device("meta"))) / 1e9,
        "training_ms": lambda: 1e3 * timed(training(), device),
        "inference_ms": lambda: 1e3 * timed(inference(), device),
        "training_mb": lambda: _peak_bytes(training) / 1e6,
        "inference_mb": lambda: _peak_bytes(inference) / 1e6,
    }
    return {column: measures[column]() for column in columns if column in measures}


def training_seconds(
    network: NetworkSpec, recipe: Recipe, stack: LabelStack, device: torch.device
) -> float:
    """From the count of labelled pixels, since a dry run makes neither a split nor an index."""
    side = recipe.patch or (_PAPER_PATCH if device.type == "cuda" else _CPU_PATCH)
    labelled = max(sum(stack.store.manifest.labels[name].pixels) for name in stack.names)
    patches = np.ceil(SHARES * labelled / side**2).astype(int).tolist()
    pixel_bytes = training_bytes_per_pixel(network.on("cpu"))
    chosen = sizes(recipe, side, patches[TRAIN], pixel_bytes, device)
    validated = patches[VALIDATION]
    if chosen.validation_steps:
        validated = min(validated, chosen.validation_steps * chosen.batch)
    training = chosen.steps * chosen.batch * _seconds_a_pixel(network, True, device)
    validation = validated * _seconds_a_pixel(network, False, device)
    return recipe.epochs * side**2 * (training + validation)


def mapping_seconds(network: NetworkSpec, store: Store, device: torch.device) -> float:
    """In PyTorch. On a large cube, OpenVINO takes less."""
    return store.outline.area * _seconds_a_pixel(network, False, device)


def _seconds_a_pixel(network: NetworkSpec, training: bool, device: torch.device) -> float:
    key = repr((network, training, device))
    if key not in _pixel_seconds:
        side, batch = (32, 8) if device.type == "cpu" else (_PAPER_PATCH, _PAPER_BATCH)
        seconds = timed(network.step(side, batch, training, device), device, 0)
        _pixel_seconds[key] = seconds / (batch * side**2)
    return _pixel_seconds[key]


def _operations(work: Callable[[], None]) -> int:
    """Twice the multiply-adds of convolutions and linear layers, as STLRNet's table 8 counts."""
    with FlopCounterMode(display=False) as counter:
        work()
    counts = counter.get_flop_counts()["Global"]
    return sum(count for operation, count in counts.items() if str(operation) in _COUNTED)


def _peak_bytes(make_step: Callable[[], Callable[[], None]]) -> int:
    """With the weights and the inputs."""
    with _LiveTensors() as tensors:
        step = make_step()
        step()
    return tensors.peak


class _LiveTensors(TorchDispatchMode):
    """Follows the bytes of the tensors alive. Unlike an allocator's count, it works on a CPU."""

    def __init__(self) -> None:
        super().__init__()
        self.alive: dict[int, int] = {}
        self.peak = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        outputs = result if isinstance(result, tuple | list) else [result]
        storages = [each.untyped_storage() for each in outputs if isinstance(each, torch.Tensor)]
        for storage in storages:
            if id(storage) not in self.alive:
                self.alive[id(storage)] = storage.nbytes()
                weakref.finalize(storage, self.alive.pop, id(storage))
        self.peak = max(self.peak, sum(self.alive.values()))
        return result
