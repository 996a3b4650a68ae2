"""Batches of patches, read ahead on threads. Reading releases the GIL, and nothing is forked."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from dask.system import CPU_COUNT
from torch.utils.data import DataLoader

from ...cube.common.object_stores import is_object_url
from ...cube.sampling.patches import Patch, Patches
from .. import distributed
from .step import Batch

_BATCHES_AHEAD = 3
_REMOTE_THREADS = 96
_MOST_LOCAL_THREADS = 8

type Key = tuple[int, Sequence[int]]
"""A patch's number, and its shift."""


def training_keys(
    patches: Patches, batch: int, steps: Iterable[int], seed: int, shift: bool
) -> Iterator[list[Key]]:
    """This process's share of each step: a function of the step alone, so resuming is exact."""
    reach = patches.side // 4 if shift else 0

    @lru_cache(2)
    def shuffled(cycle: int) -> np.ndarray:
        return np.random.default_rng([seed, 0, cycle]).permutation(len(patches))

    for step in steps:
        places = (divmod(place, len(patches)) for place in range(step * batch, (step + 1) * batch))
        numbers = [int(shuffled(cycle)[position]) for cycle, position in places]
        shifts = np.random.default_rng([seed, 1, step]).integers(-reach, reach + 1, (batch, 2))
        yield _own_share(list(zip(numbers, shifts.tolist(), strict=True)))


def validation_keys(patches: Patches, batch: int, most_steps: int | None) -> list[list[Key]]:
    """When capped, the same random patches in every epoch."""
    chosen = np.random.default_rng(0).permutation(len(patches)).tolist()
    if most_steps:
        chosen = chosen[: most_steps * batch]
    own: list[Key] = [(number, (0, 0)) for number in _own_share(sorted(chosen))]
    share = batch // distributed.world_size()
    return [own[start : start + share] for start in range(0, len(own), share)]


def batches(patches: Patches, keys: Iterable[list[Key]], device: torch.device) -> Iterator[Batch]:
    """The patches of each list of keys, stacked and on the device."""
    threads = _reading_threads(patches, device)
    with ThreadPoolExecutor(threads) as readers, ThreadPoolExecutor(1) as ahead:
        loader = DataLoader(
            _Awaited(),  # pyright: ignore[reportArgumentType]
            batch_sampler=_started(patches, keys, readers, threads),
            collate_fn=_stacked,
            pin_memory=device.type == "cuda",
            generator=torch.Generator(),  # Or it would draw from the training step's own stream.
        )
        stream = iter(loader)
        waiting = deque(ahead.submit(next, stream, None) for _ in range(_BATCHES_AHEAD))
        while (batch := waiting.popleft().result()) is not None:
            waiting.append(ahead.submit(next, stream, None))
            yield {name: each.to(device, non_blocking=True) for name, each in batch.items()}


def _reading_threads(patches: Patches, device: torch.device) -> int:
    if any(is_object_url(cube.store.location) for cube in patches.cubes):
        return _REMOTE_THREADS
    return 1 if device.type == "cpu" else min(CPU_COUNT, _MOST_LOCAL_THREADS)


def _own_share(items: list[Any]) -> list[Any]:
    return items[distributed.rank() :: distributed.world_size()]


def _started(
    patches: Patches, keys: Iterable[list[Key]], readers: ThreadPoolExecutor, threads: int
) -> Iterator[list[Any]]:
    """Each batch's reads, begun early enough to keep every thread busy when batches are small."""
    begun: deque[list[Future[Patch]]] = deque()
    for batch in keys:
        begun.append([readers.submit(patches.read, *key) for key in batch])
        if (len(begun) - 1) * len(batch) >= threads:
            yield begun.popleft()
    yield from begun


class _Awaited:
    def __getitem__(self, read: Future[Patch]) -> Patch:
        return read.result()


def _stacked(patches: list[Any]) -> Batch:
    batch = {}
    for name in patches[0]:
        batch[name] = torch.from_numpy(np.stack([patch[name] for patch in patches]))
    return batch
