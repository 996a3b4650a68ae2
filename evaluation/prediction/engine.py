"""From stored counts to a verdict on each pixel: in OpenVINO on a CPU, or in PyTorch."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, fields
from functools import cached_property
from threading import Lock
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ...cube.common.errors import CubeError
from ...models.dense.run import DenseRun, channels_last
from ...models.device import can_compile, choose_device, compiled, has_bfloat16, mixed_precision
from .stages import Buffers, ExportedStages, Stages

_PIXELS_AT_ONCE = 272**2

type Counts = Sequence[np.ndarray]
"""For each sensor, stored counts shaped (..., time, band, y, x)."""


class Verdict(NamedTuple):
    probabilities: np.ndarray
    """Calibrated, and shaped (batch, class, y, x). The others are (batch, y, x)."""
    unfamiliar: np.ndarray
    few_observations: np.ndarray
    unmapped: np.ndarray


class _Classifier(nn.Module):
    """A run's network and its trust, for some of its periods. It gives a verdict's fields."""

    def __init__(self, run: DenseRun, times: Sequence[int]) -> None:
        super().__init__()
        self.network = run.network
        self.trust = run.trust
        self.times = tuple(times)

    def forward(self, inputs: Tensor) -> tuple[Tensor, ...]:
        logits = self.network(inputs, times=self.times)
        with torch.autocast(inputs.device.type, enabled=False):
            return tuple(self.trust(inputs, logits, self.times))


@dataclass
class Engine:
    """It travels to each worker once, and finds its device there."""

    run: DenseRun
    times: tuple[int, ...]
    """Where the periods to map lie among the run's."""
    device_name: str | None = None
    exported: ExportedStages | None = None
    bfloat16: bool = False
    compile: bool = False

    def __post_init__(self) -> None:
        self._buffers = Buffers()
        self._accelerator = Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Engine, tuple(getattr(self, field.name) for field in fields(self))

    @cached_property
    def device(self) -> torch.device:
        return choose_device(self.device_name)

    @property
    def on_accelerator(self) -> bool:
        return self.device.type != "cpu"

    def __call__(self, counts: Counts) -> Verdict:
        """The verdict is valid until this thread's next call."""
        if self.on_accelerator:
            return self.on_device(counts)
        return Verdict(*self._stages(self.inputs(counts)))

    def inputs(self, counts: Counts) -> np.ndarray:
        """Standardised features, derived in strips that stay in the processor's cache.

        They are valid until this thread's next call.
        """
        batch, time, _, height, width = counts[0].shape
        shape = batch, time, len(self.run.card.channels), height, width
        inputs = self._buffers.array(0, shape, np.float32)
        for strip in _strips(inputs):
            self.run.standardise.features(*(each[strip] for each in counts), out=inputs[strip])
            self.run.standardise.scaled(torch.from_numpy(inputs[strip]), self.times)
        return inputs

    @cached_property
    def _stages(self) -> Stages:
        bfloat16 = self.bfloat16 and has_bfloat16(self.device)
        if self.exported:
            return Stages.in_openvino(self.exported, bfloat16)
        run, _ = self._in_torch
        return Stages.in_torch(run, self.times, bfloat16)

    def on_device(self, counts: Counts) -> Verdict:
        """With the features derived there too. Meanwhile, other threads read their images."""
        with self._accelerator, torch.inference_mode(), mixed_precision(self.device):
            run, classify = self._in_torch
            tensors = [torch.from_numpy(each).to(self.device) for each in counts]
            inputs = channels_last(run.standardise(*tensors, times=self.times))
            try:
                return Verdict(*(each.cpu().numpy() for each in classify(inputs)))
            except torch.OutOfMemoryError:
                raise CubeError("The GPU ran out of memory. Use a smaller --tile.") from None

    @cached_property
    def _in_torch(self) -> tuple[DenseRun, Any]:
        """A copy, since the run may be one that the user goes on working with."""
        run = deepcopy(self.run).to(self.device)
        classifier = _Classifier(run, self.times).to(self.device).eval()
        if self.compile and can_compile(self.device):
            return run, compiled(classifier)
        return run, classifier


def _strips(images: np.ndarray) -> list[Any]:
    height, width = images.shape[-2:]
    step = max(1, _PIXELS_AT_ONCE // width)
    return [np.s_[..., top : top + step, :] for top in range(0, height, step)]
