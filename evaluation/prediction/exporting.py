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
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

from ...cube.common.errors import CubeError
from ...cube.common.files import cache_folder, file_fingerprint, fingerprint, write_atomically

_MOST_PIXELS_A_SIDE = 2560  # The largest tile with its halo.
_EXPORTS_KEPT = 32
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


def export(module: nn.Module, series: tuple[int, int], stride: int, window: int | None) -> Exported:
    """A module that takes (batch, *series, y, x), in float32."""
    from torch.export import Dim

    # Windows come in batches of any size; otherwise there is one image, of any size.
    if window:
        example = torch.zeros(2, *series, window, window)
        free_sizes: dict[int, Any] = {0: Dim("batch")}
    else:
        step = stride * -(-8 // stride)
        example = torch.zeros(1, *series, 4 * step, 6 * step)
        free_sizes = {}
        for axis, name in ((3, "y"), (4, "x")):
            strides = Dim(name, min=2, max=_MOST_PIXELS_A_SIDE // stride)
            free_sizes[axis] = strides if stride == 1 else stride * strides
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        program = torch.export.export(module, (example,), dynamic_shapes=[free_sizes], strict=False)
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


def infer_request(exported: Exported, shape: tuple[int, ...], bfloat16: bool) -> Any:
    """A single-threaded model for one worker thread. A fixed shape is up to 25% faster."""
    model = _core().read_model(*exported)
    model.reshape(list(shape))
    settings = {
        "INFERENCE_NUM_THREADS": 1,
        "ENABLE_CPU_PINNING": False,
        "INFERENCE_PRECISION_HINT": "bf16" if bfloat16 else "f32",
    }
    return _core().compile_model(model, "CPU", settings).create_infer_request()


def kept(identity: object, make: Callable[[], Exported]) -> Exported:
    """Exporting takes seconds, so its result is kept in the user's cache."""
    sources = [*(_PACKAGES / "models").rglob("*.py"), *Path(__file__).parent.glob("*.py")]
    code = sorted(map(file_fingerprint, sources)), version("torch"), version("openvino")
    path = cache_folder() / "networks" / f"{fingerprint(identity, code)}.zip"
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


def _saved(model: Any) -> Exported:
    with TemporaryDirectory() as folder:
        graph = Path(folder, "model.xml")
        openvino().save_model(model, graph, compress_to_fp16=False)
        return Exported(graph.read_bytes(), graph.with_suffix(".bin").read_bytes())
