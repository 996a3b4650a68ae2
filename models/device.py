"""Where a network runs, and at what precision."""

import re
import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from importlib.util import find_spec
from shutil import which
from typing import Any

import psutil
import torch

from ..cube.common.console import note
from ..cube.common.errors import CubeError


def choose_device(device: str | torch.device | None = None) -> torch.device:
    """The value of `--device`, checked. By default, a GPU that works, or else the CPU."""
    name = str(device or "auto").strip().lower()
    if name == "auto":
        return _automatic_device()
    if not re.fullmatch(r"cpu|mps|cuda(:(0|[1-9]\d?))?", name):
        raise CubeError(f"Unknown device '{device}'. Choose from: cpu, cuda, cuda:N, mps.")
    chosen = torch.device(name)
    fault = _fault(chosen)
    if fault:
        raise CubeError(f"Cannot use --device {name}: {fault}, or use --device cpu.")
    return chosen


def _automatic_device() -> torch.device:
    with warnings.catch_warnings(action="ignore"):
        has_card = torch.cuda.is_available() or torch.cuda.device_count() > 0
    if not has_card:
        return torch.device("mps" if torch.backends.mps.is_available() else "cpu")
    fault = _fault(torch.device("cuda"))
    if fault:
        note(f"Using the CPU, because {fault}.")
        return torch.device("cpu")
    return torch.device("cuda")


def _fault(device: torch.device) -> str | None:
    """Why the device cannot be used, and the remedy."""
    if device.type == "mps" and not torch.backends.mps.is_available():
        return "this machine has no Apple GPU that PyTorch can use. Work on a Mac with one"
    if device.type != "cuda":
        return None
    remedy = "Install a build of PyTorch that suits the card and its driver"
    if not torch.backends.cuda.is_built():
        return f"PyTorch {torch.__version__} was built without CUDA. {remedy}"
    with warnings.catch_warnings(action="ignore"):  # They say the same, at length.
        if not torch.cuda.is_available():
            return f"PyTorch {torch.__version__} finds no GPU with a recent enough driver. {remedy}"
        cards = torch.cuda.device_count()
        if (device.index or 0) >= cards:
            return f"the last GPU of this machine is cuda:{cards - 1}. Choose one up to that"
        try:
            _run_one_kernel(device)
        except RuntimeError as error:
            cause = str(error).splitlines()[0]
            return f"PyTorch {torch.__version__} cannot run on this GPU ({cause}). {remedy}"
    return None


def _run_one_kernel(device: torch.device) -> None:
    """A card that is too old or too new for the build counts as available, and fails only here."""
    torch.ones(1, device=device).add(1).item()


def memory_bytes(device: torch.device) -> int:
    """All that the device has. Apple's GPUs share the machine's."""
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    return psutil.virtual_memory().total


def mixed_precision(device: torch.device) -> AbstractContextManager[Any]:
    """Half precision on CUDA (bfloat16 where it is native), and full precision elsewhere."""
    if device.type != "cuda":
        return nullcontext()
    return torch.autocast("cuda", torch.float16 if needs_float16(device) else torch.bfloat16)


def needs_float16(device: torch.device) -> bool:
    """Whether this is a CUDA card from before bfloat16."""
    return device.type == "cuda" and not torch.cuda.is_bf16_supported(including_emulation=False)


def has_bfloat16(device: torch.device) -> bool:
    """Whether this is a CPU that computes in bfloat16 itself; the others are slower in it."""
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def can_compile(device: torch.device) -> bool:
    """`torch.compile` on a GPU needs Triton, a C compiler, and a Volta card or later."""
    if device.type != "cuda" or not find_spec("triton") or not (which("gcc") or which("clang")):
        return False
    return torch.cuda.get_device_capability(device) >= (7, 0)


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """`torch.compile`, falling back to the function itself if compiling fails."""
    current = torch.compile(function)

    def call(*arguments: Any) -> Any:
        nonlocal current
        try:
            return current(*arguments)
        except Exception as error:
            if current is function or isinstance(error, torch.OutOfMemoryError):
                raise
            cause = str(error).strip().partition("\n")[0]
        current = function
        result = function(*arguments)
        note(f"Going on without torch.compile, which failed: {cause}")
        return result

    return call
