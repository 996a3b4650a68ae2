"""What runs the network: OpenVINO on a CPU, and PyTorch on a GPU."""

import io
import logging
import sys
import warnings
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stdout
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Lock, local
from typing import Any

import numpy as np
import torch
from safetensors.torch import load
from torch import Tensor, nn
from torch.export import Dim

from ...models.dense.run import DenseCard, DenseRun, Standardiser, channels_last
from ...models.device import best_device, can_compile, mixed_precision

_ROWS_AT_ONCE = 64
_MOST_STRIDES = 288  # Across the largest tile with its halo.

Exported = tuple[bytes, bytes]
"""OpenVINO's graph and weights."""


def openvino() -> Any:
    # OpenVINO and NNCF fall back to a silent stub when their telemetry package cannot be imported.
    sys.modules["openvino_telemetry"] = None  # pyright: ignore[reportArgumentType]
    import openvino

    return openvino


@cache
def _core() -> Any:
    """Kept for good: each sets a signal stack, and freeing them out of order makes Ctrl-C crash."""
    return openvino().Core()


class _Probabilities(nn.Module):
    def __init__(self, network: nn.Module, months: Sequence[int]) -> None:
        super().__init__()
        self.network, self.months = network, tuple(months)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.network(inputs, self.months).float().softmax(1)


def export(run: DenseRun, months: Sequence[int]) -> Exported:
    """The network for these months, in float32."""
    window, stride = run.network.window, run.network.stride
    # Windows come in batches of any size; otherwise there is one tile, of any size.
    batch, height, width = (2, window, window) if window else (1, 4 * stride, 6 * stride)
    sides = {
        axis: stride * Dim(name, min=2, max=_MOST_STRIDES) for axis, name in ((3, "y"), (4, "x"))
    }
    example = torch.zeros(batch, len(months), len(run.card.channels), height, width)
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        program = torch.export.export(
            _Probabilities(run.network, months).eval(),
            (example,),
            dynamic_shapes=({0: Dim("batch")} if window else sides,),
            strict=False,
        )
        return _saved(openvino().convert_model(program))


def quantise(exported: Exported, calibration: Sequence[Tensor]) -> Exported:
    model = _core().read_model(*exported)
    import nncf

    nncf.set_log_level(logging.ERROR)
    samples, preset = nncf.Dataset(calibration, Tensor.numpy), nncf.QuantizationPreset.MIXED
    with (
        warnings.catch_warnings(action="ignore"),
        redirect_stdout(io.StringIO()),  # Its progress bars would spoil --json.
        ThreadPoolExecutor(1) as aside,  # It frees its cores, so it must not use our signal stack.
    ):
        job = aside.submit(
            nncf.quantize, model, samples, subset_size=len(calibration), preset=preset
        )
        return _saved(job.result())


def _saved(model: Any) -> Exported:
    with TemporaryDirectory() as folder:
        openvino().save_model(model, graph := Path(folder, "model.xml"), compress_to_fp16=False)
        return graph.read_bytes(), graph.with_suffix(".bin").read_bytes()


@dataclass
class Engine:
    """Stored counts in, class probabilities out. It travels to each worker once, as bytes."""

    card: DenseCard
    weights: bytes
    months: tuple[int, ...]
    exported: Exported | None = None
    compile: bool = False

    def __post_init__(self) -> None:
        self._threads, self._lock = local(), Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Engine, (self.card, self.weights, self.months, self.exported, self.compile)

    def __call__(self, optical: np.ndarray, sar: np.ndarray) -> np.ndarray:
        """From (batch, time, band, y, x) to (batch, class, y, x)."""
        device = best_device()
        if device.type == "cpu" and self.exported:
            request = self._request(self._shape(optical))
            self.inputs(optical, sar, torch.from_numpy(request.get_input_tensor().data))
            return request.infer()[0]
        # One window at a time on a GPU, while the other threads read theirs.
        with self._lock, torch.inference_mode(), mixed_precision(device):
            standardise, network = self._on_device
            counts = (torch.from_numpy(each).to(device) for each in (optical, sar))
            return network(channels_last(standardise(*counts, self.months))).cpu().numpy()

    def _shape(self, optical: np.ndarray) -> tuple[int, ...]:
        return *optical.shape[:2], len(self.card.channels), *optical.shape[3:]

    def inputs(self, optical: np.ndarray, sar: np.ndarray, out: Tensor | None = None) -> Tensor:
        inputs = torch.empty(self._shape(optical)) if out is None else out
        for top in range(0, optical.shape[3], _ROWS_AT_ONCE):  # Strips stay in the cache.
            rows = np.s_[..., top : top + _ROWS_AT_ONCE, :]
            counts = torch.from_numpy(optical[rows]), torch.from_numpy(sar[rows])
            inputs[rows] = self._standardise(*counts, self.months)
        return inputs

    @cached_property
    def _standardise(self) -> Standardiser:
        return Standardiser(self.card)

    @cached_property
    def _on_device(self) -> tuple[Standardiser, Any]:
        run = DenseRun.of(self.card, load(self.weights)).to(device := best_device())
        network = _Probabilities(run.network, self.months)
        return run.standardise, torch.compile(network) if self.compile and can_compile(
            device
        ) else network

    def _request(self, shape: tuple[int, ...]) -> Any:
        """One single-threaded model for each worker thread. A fixed shape is up to 25% faster."""
        if getattr(self._threads, "shape", None) != shape:
            self._threads.request = self._threads.shape = None
            model = _core().read_model(*self.exported or ())
            model.reshape(list(shape))
            settings = {
                "INFERENCE_NUM_THREADS": 1,
                "ENABLE_CPU_PINNING": False,
                "INFERENCE_PRECISION_HINT": "f32",  # Or some processors would drop to 16 bits.
            }
            compiled = _core().compile_model(model, "CPU", settings)
            self._threads.request, self._threads.shape = compiled.create_infer_request(), shape
        return self._threads.request
