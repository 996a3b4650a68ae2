"""Running a parcel model over a table."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import chain

import numpy as np
import torch
from torch import Tensor, nn

from .compact import CompactClassifier
from .inputs import Encoded

_BATCH = 512
_COMPACT_BATCH = 128
"""`compact` makes a series for each day asked, and those of more parcels outgrow the cache."""


@contextmanager
def single_threaded() -> Iterator[int]:
    """Run each operation on one thread. Yields how many there were.

    These models' operations are so small that more threads gain nothing, and on a busy machine
    their waiting for each other costs several times the work.
    """
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield threads
    finally:
        torch.set_num_threads(threads)


def predict(model: nn.Module, encoded: Encoded, days: np.ndarray) -> np.ndarray:
    """Logits shaped (parcel, day, class), each from the observations up to that day."""
    device = next(chain(model.parameters(), model.buffers())).device
    days, repeats = np.unique(days, return_inverse=True)
    cutoffs = torch.tensor(days, dtype=torch.float32, device=device)
    has_compact = any(isinstance(module, CompactClassifier) for module in model.modules())
    size = _COMPACT_BATCH if has_compact else _BATCH

    @torch.no_grad()
    def logits(start: int) -> Tensor:
        rows = np.arange(start, min(start + size, encoded.parcels))
        return model(encoded.batch(rows, device), cutoffs.expand(len(rows), -1)).float().cpu()

    with single_threaded() as threads, ThreadPoolExecutor(threads) as pool:
        batches = list(pool.map(logits, range(0, encoded.parcels, size)))
    return torch.cat(batches).numpy()[:, repeats]
