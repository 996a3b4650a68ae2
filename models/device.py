"""Where a network runs, and at what precision."""

from importlib.util import find_spec
from shutil import which

import torch


def best_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def mixed_precision(device: torch.device) -> torch.autocast:
    """Half precision on a GPU (bfloat16 where it is native), and full precision on the CPU."""
    on_gpu = device.type == "cuda"
    old_gpu = on_gpu and not torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.autocast(device.type, torch.float16 if old_gpu else torch.bfloat16, on_gpu)


def has_bfloat16(device: torch.device) -> bool:
    """Whether this is a CPU that computes in bfloat16 itself; the others are slower in it."""
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def can_compile(device: torch.device) -> bool:
    """`torch.compile` on a GPU needs Triton, a C compiler, and a Volta card or later."""
    if device.type != "cuda" or not find_spec("triton") or not (which("gcc") or which("clang")):
        return False
    return torch.cuda.get_device_capability(device) >= (7, 0)
