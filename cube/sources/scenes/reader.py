"""Fetching and decoding blocks of many GeoTIFFs at once."""

from collections.abc import Callable, Container, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass
from functools import lru_cache, partial
from threading import Lock, local
from typing import Any, Self, TypeVar
from uuid import uuid4
from weakref import WeakValueDictionary

import numpy as np
from dask.system import CPU_COUNT

from ...common.errors import ReadError
from ...common.http import CONNECTIONS, redacted
from ...geo.window import Window
from ..ranges import is_remote, read_range
from .edge_cache import DecodedEdges, EdgeCache
from .geotiff import Block, GeoTiff

_LARGEST_REQUEST = 4 * 1024**2
_LARGEST_GAP = 1024  # Cloud-optimised files put a few bytes between blocks.
_HEADERS_KEPT = 4096

Result = TypeVar("Result")


@dataclass
class Read:
    """Blocks to decode. `take(block, pixels)` gets each one, on any thread."""

    raster: GeoTiff
    blocks: list[Block]
    take: Callable[[Block, np.ndarray], None]
    shared: Container[int] = ()
    """The numbers of the blocks that another tile will want too."""


class Reader:
    """One command's headers, connections and edge blocks. Each process has one copy of it."""

    def __init__(self, name: str | None = None) -> None:
        self._name = name or uuid4().hex
        self._network = ThreadPoolExecutor(max(CONNECTIONS, 2 * CPU_COUNT), "cropcube-fetch")
        self._disk = ThreadPoolExecutor(CPU_COUNT, "cropcube-read")
        self._edges, self._decoded = EdgeCache(), DecodedEdges()
        self._open = lru_cache(_HEADERS_KEPT)(GeoTiff.open)
        self._thread = local()
        _readers[self._name] = self

    def __reduce__(self) -> tuple[Any, ...]:
        return _reader_named, (self._name,)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        for pool in (self._network, self._disk):
            pool.shutdown(wait=False, cancel_futures=True)
        self._edges.close()

    def scratch(self, size: int) -> np.ndarray:
        """Zeroed bytes, the same for a thread's every call: fresh ones cost more than clearing."""
        if len(getattr(self._thread, "scratch", ())) <= size:
            self._thread.scratch = np.zeros(size + size // 4 + 1, np.uint8)  # Untouched, so free.
        else:
            self._thread.scratch[:size].fill(0)
        return self._thread.scratch[:size]

    def open(self, hrefs: Iterable[str]) -> list[GeoTiff]:
        return self._together((href, partial(self._open, href)) for href in hrefs)

    def read(self, reads: Iterable[Read]) -> None:
        self._together(
            (read.raster.href, partial(self._decode, read, run))
            for read in reads
            for run in _runs(read.blocks)
        )

    def windows(self, wanted: Iterable[tuple[GeoTiff, Window]]) -> list[np.ndarray]:
        """Windows of the rasters' lattices, zero beyond each raster."""
        arrays, reads = [], []
        for raster, window in wanted:
            arrays.append(np.zeros(window.shape, raster.dtype))
            blocks = raster.blocks(window)
            shared = {block.number for block in blocks if block.window & window != block.window}
            reads.append(Read(raster, blocks, partial(_paste, arrays[-1], window), shared))
        self.read(reads)
        return arrays

    def _together(self, calls: Iterable[tuple[str, Callable[[], Result]]]) -> list[Result]:
        def naming(href: str, call: Callable[[], Result]) -> Result:
            try:
                return call()
            except ReadError as error:
                error.href = href
                raise

        futures = [
            (self._network if is_remote(href) else self._disk).submit(naming, href, call)
            for href, call in calls
        ]
        try:
            return [future.result() for future in futures]
        finally:
            wait([future for future in futures if not future.cancel()])

    def _decode(self, read: Read, run: list[Block]) -> None:
        href, missing = read.raster.href, []
        for block in run:
            if (pixels := self._decoded.take((href, block.number))) is None:
                missing.append(block)
            else:
                read.take(block, pixels)
        for block, content in self._contents(read, missing):
            read.take(block, pixels := read.raster.decode(block, content))
            if block.number in read.shared:
                self._decoded.put((href, block.number), pixels)

    def _contents(self, read: Read, run: list[Block]) -> Iterator[tuple[Block, bytes | memoryview]]:
        href = read.raster.href
        if not is_remote(href):  # One block at a time stays in the processor's cache.
            yield from (next(_fetch(href, [block])) for block in run)
            return
        shared = [block for block in run if block.number in read.shared]
        claimed = {block.number for block in shared if self._edges.claim((href, block.number))}
        elsewhere = [block for block in shared if block.number not in claimed]
        try:
            fetched = list(_fetch(href, [block for block in run if block not in elsewhere]))
            for block, content in fetched:
                if block.number in claimed:
                    self._edges.put((href, block.number), content)
        finally:
            self._edges.abandon((href, number) for number in claimed)
        yield from fetched
        for block in elsewhere:
            yield block, self._edges.get((href, block.number)) or next(_fetch(href, [block]))[1]


_readers: WeakValueDictionary[str, Reader] = WeakValueDictionary()
_readers_lock = Lock()


def _reader_named(name: str) -> Reader:
    with _readers_lock:
        return _readers.get(name) or Reader(name)


def _runs(blocks: list[Block]) -> list[list[Block]]:
    """Blocks that one request can fetch."""
    runs: list[list[Block]] = []
    for block in sorted(blocks, key=lambda block: block.start):
        adjoins = runs and block.start - runs[-1][-1].stop <= _LARGEST_GAP
        if adjoins and block.stop - runs[-1][0].start <= _LARGEST_REQUEST:
            runs[-1].append(block)
        else:
            runs.append([block])
    return runs


def _fetch(href: str, blocks: list[Block]) -> Iterator[tuple[Block, memoryview]]:
    for run in _runs(blocks):
        start, stop = run[0].start, run[-1].stop
        content = memoryview(read_range(href, start, stop)[0])
        if len(content) < stop - start:
            raise ReadError(f"Cannot read {redacted(href)}: the file is cut short.")
        for block in run:
            yield block, content[block.start - start : block.stop - start]


def _paste(out: np.ndarray, window: Window, block: Block, pixels: np.ndarray) -> None:
    part = block.window & window
    out[part.within(window)] = pixels[part.within(block.window)]
