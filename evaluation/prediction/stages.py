"""A run in OpenVINO, as stages. Those that see each pixel alone work on strips, in the cache."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from threading import local
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import DTypeLike
from torch import Tensor, nn

from ...models.dense.compact import Compact
from ...models.dense.run import DenseRun, run_fingerprint
from .exporting import Exported, export, infer_request, kept

_PIXELS_IN_A_STRIP = 2500


class Stages(NamedTuple):
    pixels: Exported | None
    """The first part of a network that starts with each pixel alone."""
    network: Exported
    """The rest of it, or all of it. Only this stage ever runs in a lower precision."""
    trust: Exported


def export_stages(run: DenseRun, times: tuple[int, ...], split_network: bool) -> Stages:
    """For some of the run's periods. With `split_network`, `compact` gets its pixel stage."""
    identity = run_fingerprint(run), times
    network = deepcopy(run.network).cpu().eval()
    series = len(times), len(run.card.channels)
    logits = (network.classes,)

    trust = _Judging(deepcopy(run.trust).cpu(), times)
    judging = kept((identity, "trust"), lambda: export(trust, [series, logits]))
    if not (split_network and isinstance(network, Compact)):
        whole = _Stage(network, lambda features: network(features, times=times).float())
        sizes = network.stride, network.window
        return Stages(None, kept(identity, lambda: export(whole, [series], *sizes)), judging)

    first = _Stage(network, lambda features: network.pixel_stage(features, times))
    second = _Stage(network, network.spatial_stage)
    with torch.no_grad():
        maps = (first(torch.zeros(1, *series, 1, 1)).shape[1],)
    return Stages(
        kept((identity, "pixels"), lambda: export(first, [series])),
        kept((identity, "spatial"), lambda: export(second, [maps])),
        judging,
    )


class StageRunner(local):
    """Each thread compiles the stages for itself, and for the shapes that it last saw."""

    def __init__(self, stages: Stages, bfloat16: bool) -> None:
        self._pixels = stages.pixels and _Compiled(stages.pixels)
        self._network = _Compiled(stages.network, bfloat16)
        self._trust = _Compiled(stages.trust)

    def __call__(self, inputs: np.ndarray) -> list[np.ndarray]:
        """The fields of the trust's assessment, valid until this thread's next call."""
        (maps,) = self._pixels.in_strips(inputs) if self._pixels else [inputs]
        (logits,) = self._network(maps)
        return self._trust.in_strips(inputs, logits)


class _Compiled:
    def __init__(self, exported: Exported, bfloat16: bool = False) -> None:
        self._exported = exported
        self._bfloat16 = bfloat16
        self._shapes: list[tuple[int, ...]] = []
        self._request = None
        self._results = Buffers()

    def __call__(self, *inputs: np.ndarray) -> Sequence[np.ndarray]:
        """The outputs are valid until the next call."""
        shapes = [each.shape for each in inputs]
        if self._request is None or shapes != self._shapes:
            self._request = None  # Frees its memory before the next takes any.
            self._request = infer_request(self._exported, shapes, self._bfloat16)
            self._shapes = shapes
        return self._request.infer(inputs, share_inputs=True, share_outputs=True).to_tuple()

    def in_strips(self, *inputs: np.ndarray) -> list[np.ndarray]:
        """The last strip overlaps the one before, so that all have one shape."""
        batch = len(inputs[0])
        height, width = inputs[0].shape[-2:]
        rows = min(height, max(2, _PIXELS_IN_A_STRIP // width))
        for image in range(batch):
            for top in [*range(0, height - rows, rows), height - rows]:
                strip = np.s_[image : image + 1, ..., top : top + rows, :]
                parts = self(*(np.ascontiguousarray(each[strip]) for each in inputs))
                shapes = [(batch, *part.shape[1:-2], height, width) for part in parts]
                for number, (part, shape) in enumerate(zip(parts, shapes, strict=True)):
                    self._results.array(number, shape, part.dtype)[strip] = part
        return list(self._results.held.values())


class Buffers(local):
    """Arrays that each thread uses again, since fresh memory costs as much as filling it."""

    def __init__(self) -> None:
        self.held: dict[int, np.ndarray] = {}

    def array(self, number: int, shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
        if number not in self.held or self.held[number].shape != shape:
            self.held[number] = np.empty(shape, dtype)
        return self.held[number]


class _Stage(nn.Module):
    """One call into a network, as a module that can be exported."""

    def __init__(self, network: nn.Module, call: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.network = network
        self.call = call

    def forward(self, inputs: Tensor) -> Tensor:
        return self.call(inputs)


class _Judging(nn.Module):
    def __init__(self, trust: nn.Module, times: tuple[int, ...]) -> None:
        super().__init__()
        self.trust = trust
        self.times = times

    def forward(self, inputs: Tensor, logits: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.trust(inputs, logits, self.times))
