"""Where a network runs, and at what precision."""

import torch


def best_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def mixed_precision(device: torch.device) -> torch.autocast:
    """Half precision on a GPU (bfloat16 where it is native), and full precision on the CPU."""
    on_gpu = device.type == "cuda"
    old_gpu = on_gpu and not torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.autocast(device.type, torch.float16 if old_gpu else torch.bfloat16, on_gpu)
