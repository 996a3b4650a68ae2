"""Blocks that straddle tiles, kept so that the neighbour need not fetch or decode them again."""

import random
from collections import OrderedDict
from collections.abc import Hashable, Iterable
from concurrent.futures import Future
from contextlib import suppress
from functools import cached_property
from shutil import disk_usage
from tempfile import TemporaryFile, gettempdir
from threading import Lock
from typing import IO

import numpy as np

MAX_BYTES = 4 * 1024**3
MAX_DECODED_BYTES = 256 * 1024**2


class DecodedEdges:
    """In memory, each until it is taken once."""

    def __init__(self) -> None:
        self._blocks: dict[Hashable, np.ndarray] = {}
        self._bytes = 0
        self._lock = Lock()

    def take(self, key: Hashable) -> np.ndarray | None:
        with self._lock:
            pixels = self._blocks.pop(key, None)
            if pixels is not None:
                self._bytes -= pixels.nbytes
            return pixels

    def put(self, key: Hashable, pixels: np.ndarray) -> None:
        with self._lock:
            if key not in self._blocks:
                self._bytes += pixels.nbytes
            self._blocks[key] = pixels
            # Not the oldest: blocks are wanted again in the order they came, so none would last.
            while self._bytes > MAX_DECODED_BYTES:
                self._bytes -= self._blocks.pop(random.choice(list(self._blocks))).nbytes


class EdgeCache:
    """Fetched blocks, as a ring in an unnamed temporary file, which no kill leaves behind."""

    def __init__(self) -> None:
        self._capacity = min(MAX_BYTES, disk_usage(gettempdir()).free // 10)
        self._written = 0
        self._places: OrderedDict[Hashable, tuple[int, int]] = OrderedDict()
        self._arriving: dict[Hashable, Future[None]] = {}
        self._lock = Lock()

    @cached_property
    def _file(self) -> IO[bytes]:
        return TemporaryFile(buffering=0)

    def __contains__(self, key: Hashable) -> bool:
        return key in self._places

    def claim(self, key: Hashable) -> bool:
        """Whether the caller is the first to want `key`. If so it must `put` or `abandon` it."""
        with self._lock:
            if key in self._places or key in self._arriving:
                return False
            self._arriving[key] = Future()
            return True

    def put(self, key: Hashable, content: bytes | memoryview) -> None:
        size = len(content)
        with self._lock, suppress(OSError):  # On a full disk the neighbour fetches for itself.
            if size <= self._capacity:
                if self._written % self._capacity + size > self._capacity:
                    self._written += -self._written % self._capacity
                start = self._written
                self._written += size
                oldest_kept = self._written - self._capacity
                while self._places and next(iter(self._places.values()))[0] < oldest_kept:
                    self._places.popitem(last=False)
                self._file.seek(start % self._capacity)
                if self._file.write(content) == size:
                    self._places[key] = (start, size)
        self.abandon([key])

    def abandon(self, keys: Iterable[Hashable]) -> None:
        with self._lock:
            for key in keys:
                if arrival := self._arriving.pop(key, None):
                    arrival.set_result(None)

    def get(self, key: Hashable) -> bytes | None:
        """Waits for a block that another thread is fetching."""
        if arrival := self._arriving.get(key):
            arrival.result()
        with self._lock:
            if key not in self._places:
                return None
            start, size = self._places[key]
            self._file.seek(start % self._capacity)
            return self._file.read(size)

    def close(self) -> None:
        if "_file" in vars(self):
            self._file.close()
