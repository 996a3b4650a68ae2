"""Training in several processes under torchrun. Alone, each function here does nothing."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta

import torch
import torch.distributed as dist
from torch import Tensor

# The others wait while the leader indexes a province.
_PATIENCE = timedelta(hours=6)


@contextmanager
def process_group() -> Iterator[None]:
    if int(os.environ.get("WORLD_SIZE", 1)) == 1 or dist.is_initialized():
        yield
        return
    if torch.cuda.is_available():
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("nccl" if torch.cuda.is_available() else "gloo", timeout=_PATIENCE)
    try:
        yield
    finally:
        dist.destroy_process_group()


def size() -> int:
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1


def rank() -> int:
    return dist.get_rank() if size() > 1 else 0


def is_main_process() -> bool:
    return rank() == 0


def wait() -> None:
    if size() > 1:
        dist.barrier()


@contextmanager
def main_process_first() -> Iterator[None]:
    """The others enter once the leader has left, and find its work cached."""
    if not is_main_process():
        wait()
    yield
    if is_main_process():
        wait()


def summed(tensor: Tensor) -> Tensor:
    if size() > 1:
        dist.all_reduce(tensor)
    return tensor


def average(tensors: Iterable[Tensor]) -> None:
    """In place, and in one message: these networks are too small to gain from overlapping it."""
    if size() > 1 and (tensors := list(tensors)):
        mean = summed(torch.cat([tensor.flatten() for tensor in tensors])) / size()
        for tensor, part in zip(tensors, mean.split([t.numel() for t in tensors]), strict=True):
            tensor.copy_(part.view(tensor.shape))
