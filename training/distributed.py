"""Training in several processes under torchrun. In one process, each function here does nothing."""

import atexit
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta

import torch
import torch.distributed as dist
from torch import Tensor

from ..cube.common.errors import CubeError

# The others wait while the main process indexes a province.
_TIMEOUT = timedelta(hours=6)


_working_alone = False


def join_process_group(device: torch.device) -> None:
    """Join torchrun's other processes. On CUDA, each takes the GPU of its local rank.

    The group lasts until Python exits: torchrun cannot form a second one for a script's next run.
    """
    if int(os.environ.get("WORLD_SIZE", 1)) == 1 or dist.is_initialized():
        return
    if device.type == "cuda":
        if device.index is not None:
            raise CubeError("Under torchrun each process takes its own GPU. Use --device cuda.")
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=_TIMEOUT)
    atexit.register(_leave_process_group)


def _leave_process_group() -> None:
    if dist.is_initialized():
        dist.destroy_process_group()


@contextmanager
def single_process() -> Iterator[None]:
    """For work that one process does without the others: inside, the world size is 1."""
    global _working_alone
    before = _working_alone
    _working_alone = True
    try:
        yield
    finally:
        _working_alone = before


def world_size() -> int:
    """How many processes train together."""
    if _working_alone or not (dist.is_available() and dist.is_initialized()):
        return 1
    return dist.get_world_size()


def rank() -> int:
    """This process's number, from 0."""
    return dist.get_rank() if world_size() > 1 else 0


def is_main_process() -> bool:
    return rank() == 0


def barrier() -> None:
    """Wait for the other processes."""
    if world_size() > 1:
        dist.barrier()


@contextmanager
def main_process_first() -> Iterator[None]:
    """The others enter once the main process has left, and find its work cached."""
    if not is_main_process():
        barrier()
    yield
    if is_main_process():
        barrier()


def broadcast[Value](value: Value) -> Value:
    """The main process's value, in every process."""
    values = [value]
    if world_size() > 1:
        dist.broadcast_object_list(values)
    return values[0]


def all_reduce_sum(tensor: Tensor) -> Tensor:
    """The sum over all processes, in place."""
    if world_size() > 1:
        dist.all_reduce(tensor)
    return tensor


def all_reduce_mean(tensors: Iterable[Tensor]) -> None:
    """In place, and in one message: these networks are too small to gain from overlapping it."""
    if world_size() == 1:
        return
    tensors = list(tensors)
    if not tensors:
        return
    mean = all_reduce_sum(torch.cat([tensor.flatten() for tensor in tensors])) / world_size()
    parts = mean.split([tensor.numel() for tensor in tensors])
    for tensor, part in zip(tensors, parts, strict=True):
        tensor.copy_(part.view(tensor.shape))
