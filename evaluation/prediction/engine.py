"""From stored counts to a verdict on each pixel: in OpenVINO on a CPU, or in PyTorch."""

from collections.abc import Sequence
from contextlib import nullcontext
from copy import deepcopy
from dataclasses import dataclass, fields
from functools import cached_property
from threading import Lock, local
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ...cube.common.errors import CubeError
from ...models.dense.run import DenseRun, channels_last
from ...models.device import can_compile, choose_device, compiled, has_bfloat16, mixed_precision
from .exporting import Exported, infer_request

_PIXELS_AT_ONCE = 256**2

Counts = Sequence[np.ndarray]
"""For each sensor, stored counts shaped (..., time, band, y, x)."""


class Verdict(NamedTuple):
    probabilities: np.ndarray
    """Calibrated, and shaped (batch, class, y, x). The others are (batch, y, x)."""
    unfamiliar: np.ndarray
    few_observations: np.ndarray
    unmapped: np.ndarray


class Classifier(nn.Module):
    """A run's network for some of its periods. It gives a verdict, or with no trust, logits."""

    def __init__(self, run: DenseRun, times: Sequence[int], with_trust: bool = True) -> None:
        super().__init__()
        self.network = run.network
        self.trust = run.trust if with_trust else None
        self.times = tuple(times)

    def forward(self, inputs: Tensor) -> tuple[Tensor, ...]:
        logits = self.network(inputs, times=self.times).float()
        if self.trust is None:
            return (logits,)
        if not torch.is_autocast_enabled(inputs.device.type):  # An export can hold no such block.
            return tuple(self.trust(inputs, logits, self.times))
        with torch.autocast(inputs.device.type, enabled=False):
            return tuple(self.trust(inputs, logits, self.times))


@dataclass
class Engine:
    """It travels to each worker once, and finds its device there."""

    run: DenseRun
    times: tuple[int, ...]
    """Where the periods to map lie among the run's."""
    device_name: str | None = None
    exported: Exported | None = None
    bfloat16: bool = False
    compile: bool = False

    def __post_init__(self) -> None:
        self._thread = local()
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
            return self._on_accelerator(counts)
        bfloat16 = self.bfloat16 and has_bfloat16(self.device)
        if self.exported:
            request = self._request(self.exported, self._input_shape(counts), bfloat16)
            features = self.inputs(counts, request.get_input_tensor().data)
            outputs = request.infer(share_outputs=True).to_tuple()
            return self._judged(features, outputs[0]) if len(outputs) == 1 else Verdict(*outputs)
        inputs = torch.from_numpy(self.inputs(counts))
        with torch.inference_mode(), torch.autocast("cpu") if bfloat16 else nullcontext():
            return Verdict(*(each.numpy() for each in self._in_torch[1](channels_last(inputs))))

    def inputs(self, counts: Counts, out: np.ndarray | None = None) -> np.ndarray:
        """Standardised features, derived in strips that stay in the processor's cache."""
        inputs = np.empty(self._input_shape(counts), np.float32) if out is None else out
        for strip in _strips(inputs):
            self.run.standardise.features(*(each[strip] for each in counts), out=inputs[strip])
            self.run.standardise.scaled(torch.from_numpy(inputs[strip]), self.times)
        return inputs

    def _judged(self, inputs: np.ndarray, logits: np.ndarray) -> Verdict:
        """In float32, whatever the network's precision."""
        trust = self._in_torch[0].trust
        with torch.inference_mode():
            parts = [
                trust(torch.from_numpy(inputs[strip]), torch.from_numpy(logits[strip]), self.times)
                for strip in _strips(inputs)
            ]
        return Verdict(*(torch.cat(field, -2).numpy() for field in zip(*parts, strict=True)))

    def _input_shape(self, counts: Counts) -> tuple[int, ...]:
        batch, time, _, height, width = counts[0].shape
        return batch, time, len(self.run.card.channels), height, width

    def _on_accelerator(self, counts: Counts) -> Verdict:
        """One image at a time, while the other threads read theirs."""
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
        classifier = Classifier(run, self.times).to(self.device).eval()
        if self.compile and can_compile(self.device):
            return run, compiled(classifier)
        return run, classifier

    def _request(self, exported: Exported, shape: tuple[int, ...], bfloat16: bool) -> Any:
        if getattr(self._thread, "shape", None) != shape:
            self._thread.shape = None
            self._thread.request = None  # Frees its memory before the next takes any.
            self._thread.request = infer_request(exported, shape, bfloat16)
            self._thread.shape = shape
        return self._thread.request


def _strips(images: np.ndarray) -> list[Any]:
    height, width = images.shape[-2:]
    step = max(1, _PIXELS_AT_ONCE // width)
    return [np.s_[..., top : top + step, :] for top in range(0, height, step)]
