"""Exporting a network to OpenVINO, which runs it faster on a CPU."""

import io
import logging
import sys
import warnings
import zipfile
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stdout, suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import local
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

from ...cube.common.errors import CubeError
from ...cube.common.files import cache_folder, file_fingerprint, fingerprint, write_atomically

_MOST_PIXELS_A_SIDE = 2560  # The largest tile with its halo.
_EXPORTS_KEPT = 96
_PACKAGES = Path(__file__).parents[2]


class Exported(NamedTuple):
    graph: bytes
    weights: bytes


def openvino() -> Any:
    # OpenVINO and NNCF fall back to a silent stub when their telemetry package cannot be imported.
    sys.modules["openvino_telemetry"] = None  # pyright: ignore[reportArgumentType]
    import openvino

    return openvino


@cache
def _core() -> Any:
    """Kept for good: each sets a signal stack, and freeing them out of order makes Ctrl-C crash."""
    return openvino().Core()


def export(
    module: nn.Module, inputs: Sequence[tuple[int, ...]], stride: int = 1, window: int | None = None
) -> Exported:
    """In float32. For each input, `inputs` has the axes between its batch and its (y, x)."""
    from torch.export import Dim

    # Windows come in batches of any size; otherwise there is one image, of any size.
    if window:
        examples = tuple(torch.zeros(2, *axes, window, window) for axes in inputs)
        batch = Dim("batch")
        free_sizes = [{0: batch} for _ in inputs]
    else:
        step = stride * -(-8 // stride)
        examples = tuple(torch.zeros(1, *axes, 4 * step, 6 * step) for axes in inputs)
        sides = [Dim(name, min=2, max=_MOST_PIXELS_A_SIDE // stride) for name in "yx"]
        if stride > 1:
            sides = [stride * side for side in sides]
        free_sizes = [dict(enumerate(sides, 1 + len(axes))) for axes in inputs]
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        program = torch.export.export(module, examples, dynamic_shapes=free_sizes, strict=False)
        return _saved(openvino().convert_model(program))


def quantise(exported: Exported, calibration: Sequence[np.ndarray]) -> Exported:
    """The same network in int8."""
    model = _core().read_model(*exported)
    import nncf

    nncf.set_log_level(logging.ERROR)
    options = {"subset_size": len(calibration), "preset": nncf.QuantizationPreset.MIXED}
    with (
        warnings.catch_warnings(action="ignore"),
        redirect_stdout(io.StringIO()),  # Its progress bars would spoil --json.
        ThreadPoolExecutor(1) as aside,  # It frees its cores, so it must not use our signal stack.
    ):
        job = aside.submit(nncf.quantize, model, nncf.Dataset(calibration), **options)
        return _saved(job.result())


class CompiledModel(local):
    """Each thread compiles its own, on one core, and for one shape: that is up to 25% faster."""

    def __init__(self, exported: Exported, bfloat16: bool = False) -> None:
        self._exported = exported
        self._bfloat16 = bfloat16
        self._shapes: list[list[int]] = []
        self._request: Any = None

    def __call__(self, *inputs: np.ndarray) -> Sequence[np.ndarray]:
        """The outputs are valid until this thread's next call."""
        shapes = [list(each.shape) for each in inputs]
        if self._request is None or shapes != self._shapes:
            self._request = None  # Frees its memory before the next takes any.
            self._request = self._compiled(shapes).create_infer_request()
            self._shapes = shapes
        return self._request.infer(inputs, share_inputs=True, share_outputs=True).to_tuple()

    def _compiled(self, shapes: list[list[int]]) -> Any:
        model = _core().read_model(*self._exported)
        model.reshape(dict(enumerate(shapes)))
        settings = {
            "INFERENCE_NUM_THREADS": 1,
            "ENABLE_CPU_PINNING": False,
            "INFERENCE_PRECISION_HINT": "bf16" if self._bfloat16 else "f32",
        }
        return _core().compile_model(model, "CPU", settings)


def kept(identity: object, make: Callable[[], Exported]) -> Exported:
    """Exporting takes seconds, so its result is kept in the user's cache."""
    path = cache_folder() / "networks" / f"{fingerprint(identity, _code_fingerprint())}.zip"
    with suppress(OSError, KeyError, zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        return Exported(*map(archive.read, Exported._fields))
    exported = make()
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:  # For its checksums.
        for name, part in exported._asdict().items():
            archive.writestr(name, part)
    with suppress(CubeError, OSError):  # A cache that cannot be written only costs time.
        write_atomically(path, content.getvalue())
        by_age = sorted(path.parent.glob("*.zip"), key=lambda each: each.stat().st_mtime)
        for old in by_age[:-_EXPORTS_KEPT]:
            old.unlink()
    return exported


@cache
def _code_fingerprint() -> str:
    sources = [*(_PACKAGES / "models").rglob("*.py"), *Path(__file__).parent.glob("*.py")]
    files = sorted(map(file_fingerprint, sources))
    return fingerprint(files, version("torch"), version("openvino"))


def _saved(model: Any) -> Exported:
    with TemporaryDirectory() as folder:
        graph = Path(folder, "model.xml")
        openvino().save_model(model, graph, compress_to_fp16=False)
        return Exported(graph.read_bytes(), graph.with_suffix(".bin").read_bytes())
