"""Keeping PyTorch's threads from spinning against one another on a busy machine.

After each operation, OpenMP's threads spin while they wait for the rest. That is fastest on free
cores, but if another program holds one, each wait burns a whole time slice, and training becomes
tens of times slower. OMP_WAIT_POLICY is read only when torch is first imported, which a user's
script may have done already. But GNU OpenMP also stops spinning while it has more threads than
there are cores, so idle ones are started when the machine turns out to be busy. The number of
working threads stays the same, and so do the results.
"""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Event, Thread

import psutil
import torch

_WATCH_SECONDS = 0.2
_TOLERATED_CORES = 0.25
_PARALLEL_ELEMENTS = 1 << 20


@contextmanager
def sharing_cores() -> Iterator[None]:
    """Inside, PyTorch's threads sleep between operations once other programs need their cores."""
    threads = torch.get_num_threads()
    finished = Event()
    if threads > 1:
        Thread(target=_watch, args=(threads, finished), daemon=True).start()
    try:
        yield
    finally:
        finished.set()


def _watch(threads: int, finished: Event) -> None:
    cores = _usable_cores()
    before = _seconds_used_by_others()
    while not finished.wait(_WATCH_SECONDS):
        now = _seconds_used_by_others()
        if (now - before) / _WATCH_SECONDS > cores - threads + _TOLERATED_CORES:
            for _ in range(math.ceil(cores / (threads - 1))):
                Thread(target=_hold_idle_threads, args=(finished,), daemon=True).start()
            return
        before = now


def _hold_idle_threads(finished: Event) -> None:
    """One parallel operation gives this thread a team of its own, which lasts as long as it."""
    torch.ones(_PARALLEL_ELEMENTS)
    finished.wait()


def _seconds_used_by_others() -> float:
    machine = psutil.cpu_times()
    return machine.user + machine.system + getattr(machine, "nice", 0) - time.process_time()


def _usable_cores() -> int:
    process = psutil.Process()
    if hasattr(process, "cpu_affinity"):
        return len(process.cpu_affinity() or ())
    return psutil.cpu_count() or 1
