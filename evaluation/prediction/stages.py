"""A run on a CPU, as stages. Those that see each pixel alone work on strips, in the cache."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from threading import local
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import DTypeLike
from torch import Tensor, nn

from ...models.dense.compact import Compact
from ...models.dense.run import DenseRun, channels_last, run_fingerprint
from .exporting import CompiledModel, Exported, export, kept

# Each of PyTorch's operations costs more to start, so its strips are larger.
_OPENVINO_STRIP_PIXELS = 2500
_TORCH_STRIP_PIXELS = 5000

type Stage = Callable[..., Sequence[np.ndarray]]
"""From images to images, which are valid until the thread's next call."""


class ExportedStages(NamedTuple):
    pixels: Exported | None
    """The first part of a network that starts with each pixel alone."""
    network: Exported
    """The rest of it, or all of it. Only this stage ever runs in a lower precision."""
    trust: Exported


class Stages(NamedTuple):
    """As `ExportedStages`, ready to run on any thread."""

    pixels: Stage | None
    network: Stage
    trust: Stage

    @classmethod
    def in_openvino(cls, exported: ExportedStages, bfloat16: bool) -> Stages:
        def in_strips(stage: Exported) -> Stage:
            return _InStrips(CompiledModel(stage), _OPENVINO_STRIP_PIXELS)

        pixels = exported.pixels and in_strips(exported.pixels)
        return cls(pixels, CompiledModel(exported.network, bfloat16), in_strips(exported.trust))

    @classmethod
    def in_torch(cls, run: DenseRun, times: tuple[int, ...], bfloat16: bool) -> Stages:
        def in_strips(stage: nn.Module) -> Stage:
            return _InStrips(_TorchStage(stage), _TORCH_STRIP_PIXELS)

        pixels, network, trust = _modules(run, times, split_network=True)
        return cls(pixels and in_strips(pixels), _TorchStage(network, bfloat16), in_strips(trust))

    def __call__(self, inputs: np.ndarray) -> Sequence[np.ndarray]:
        """The fields of the trust's assessment."""
        (maps,) = self.pixels(inputs) if self.pixels else [inputs]
        (logits,) = self.network(maps)
        return self.trust(inputs, logits)


def export_stages(run: DenseRun, times: tuple[int, ...], split_network: bool) -> ExportedStages:
    """For some of the run's periods. With `split_network`, `compact` gets its pixel stage."""
    identity = run_fingerprint(run), times
    pixels, network, trust = _modules(deepcopy(run), times, split_network)
    series = len(times), len(run.card.channels)
    logits = (len(run.card.classes),)
    judging = kept((identity, "trust"), lambda: export(trust, [series, logits]))
    if pixels is None:
        sizes = run.network.stride, run.network.window
        whole = kept(identity, lambda: export(network, [series], *sizes))
        return ExportedStages(None, whole, judging)
    with torch.no_grad():
        (maps,) = pixels(torch.zeros(1, *series, 1, 1))
    return ExportedStages(
        kept((identity, "pixels"), lambda: export(pixels, [series])),
        kept((identity, "spatial"), lambda: export(network, [(maps.shape[1],)])),
        judging,
    )


class Buffers(local):
    """Arrays that each thread uses again, since fresh memory costs as much as filling it."""

    def __init__(self) -> None:
        self.held: dict[int, np.ndarray] = {}

    def array(self, number: int, shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
        if number not in self.held or self.held[number].shape != shape:
            self.held[number] = np.empty(shape, dtype)
        return self.held[number]


@dataclass
class _InStrips:
    stage: Stage
    strip_pixels: int
    results: Buffers = field(default_factory=Buffers)

    def __call__(self, *inputs: np.ndarray) -> list[np.ndarray]:
        """The last strip overlaps the one before, so that all have one shape."""
        batch = len(inputs[0])
        height, width = inputs[0].shape[-2:]
        rows = min(height, max(2, self.strip_pixels // width))
        for image in range(batch):
            for top in [*range(0, height - rows, rows), height - rows]:
                strip = np.s_[image : image + 1, ..., top : top + rows, :]
                parts = self.stage(*(np.ascontiguousarray(each[strip]) for each in inputs))
                for number, part in enumerate(parts):
                    shape = batch, *part.shape[1:-2], height, width
                    self.results.array(number, shape, part.dtype)[strip] = part
        return list(self.results.held.values())


@dataclass
class _TorchStage:
    module: nn.Module
    bfloat16: bool = False

    def __call__(self, *inputs: np.ndarray) -> list[np.ndarray]:
        with torch.inference_mode(), torch.autocast("cpu", enabled=self.bfloat16):
            return [each.numpy() for each in self.module(*map(torch.from_numpy, inputs))]


class _Call(nn.Module):
    """A call that uses the weights of `owner`, as a module that can be exported."""

    def __init__(self, owner: nn.Module, call: Callable[..., Sequence[Tensor]]) -> None:
        super().__init__()
        self.owner = owner
        self.call = call

    def forward(self, images: Tensor, logits: Tensor | None = None) -> tuple[Tensor, ...]:
        return tuple(self.call(images) if logits is None else self.call(images, logits))


def _modules(
    run: DenseRun, times: tuple[int, ...], split_network: bool
) -> tuple[nn.Module | None, nn.Module, nn.Module]:
    network = run.network.cpu().eval()
    trust = run.trust.cpu()
    judging = _Call(trust, lambda inputs, logits: trust(inputs, logits, times))
    if split_network and isinstance(network, Compact):
        pixels = _Call(network, lambda inputs: [network.pixel_stage(inputs, times)])
        return pixels, _Call(network, lambda maps: [network.spatial_stage(maps)]), judging

    def whole(inputs: Tensor) -> list[Tensor]:
        if not torch.compiler.is_compiling():  # OpenVINO chooses its own layouts.
            inputs = channels_last(inputs)
        return [network(inputs, times=times).float()]

    return None, _Call(network, whole), judging
