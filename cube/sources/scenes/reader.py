"""Fetching and decoding blocks of many files at once."""

import math
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass
from functools import lru_cache, partial
from threading import Lock, local
from typing import Any, Self
from uuid import uuid4
from weakref import WeakValueDictionary

import numpy as np
from dask.system import CPU_COUNT

from ...common.errors import ReadError
from ...common.http import CONNECTIONS
from ...geo.window import Window
from ..archives import split_archive
from ..ranges import PagedFile, is_remote
from .edge_cache import DecodedEdges, EdgeCache
from .gdal_raster import GdalRaster
from .geotiff import GeoTiff
from .local_copies import LocalCopies
from .raster import Block, Content, Raster, is_tiff

_HEADERS_KEPT = 4096


def open_band(href: str) -> Raster:
    """A band's file, in any format. Only its header is read."""
    if split_archive(href):
        return GdalRaster.open(href)
    file = PagedFile(href)
    tiff = GeoTiff.open(href, file) if is_tiff(file.head) else None
    return tiff or GdalRaster.open(href, file.head)


@dataclass
class Read:
    """Blocks to decode. `take(block, pixels)` gets each one, on any thread."""

    raster: Raster
    blocks: list[Block]
    take: Callable[[Block, np.ndarray], None]
    shared: Container[int] = ()
    """The numbers of the blocks that another tile will want too."""
    is_sample: bool = False
    """A tile may want a sample's blocks too, but not soon enough to hold them in memory."""


class Reader:
    """One command's headers, connections and edge blocks. Each process has one copy of it."""

    def __init__(self, name: str | None = None) -> None:
        self._name = name or uuid4().hex
        self._network = ThreadPoolExecutor(max(CONNECTIONS, 2 * CPU_COUNT), "cropcube-fetch")
        self._disk = ThreadPoolExecutor(CPU_COUNT, "cropcube-read")
        self._edges = EdgeCache()
        self._decoded = DecodedEdges()
        self._copies = LocalCopies()
        self._open = lru_cache(_HEADERS_KEPT)(open_band)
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
        self._copies.close()

    def scratch(self, use: str, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        """Zeros in the memory of this thread's last such `use`: fresh memory costs far more."""
        size = math.prod(shape) * dtype.itemsize
        memory = vars(self._thread)
        if len(memory.get(use, ())) <= size:
            memory[use] = np.zeros(size + size // 4 + 1, np.uint8)  # Untouched, so free.
        else:
            memory[use][:size].fill(0)
        return memory[use][:size].view(dtype).reshape(shape)

    def open(self, hrefs: Iterable[str]) -> list[Raster]:
        return self._together((href, partial(self._open, href)) for href in hrefs)

    def read(self, reads: Iterable[Read]) -> None:
        self._together(
            (read.raster.href, partial(self._decode, read, run))
            for read in reads
            for run in read.raster.runs(read.blocks)
        )

    def windows(self, wanted: Iterable[tuple[Raster, Window]]) -> list[np.ndarray]:
        """Windows of the rasters' lattices, zero beyond each raster."""
        arrays = []
        reads = []
        for raster, window in wanted:
            arrays.append(np.zeros(window.shape, raster.dtype))
            blocks = raster.blocks(window)
            shared = {block.number for block in blocks if block.window & window != block.window}
            reads.append(Read(raster, blocks, partial(_paste, [(arrays[-1], window)]), shared))
        self.read(reads)
        return arrays

    def samples(
        self,
        raster: Raster,
        windows: Sequence[Window],
        is_wanted: Callable[[Block], bool] = lambda block: True,
    ) -> list[np.ndarray]:
        """Small windows of one raster, which may share blocks. Unwanted blocks are left zero."""
        arrays = [np.zeros(window.shape, raster.dtype) for window in windows]
        blocks = {block.number: block for window in windows for block in raster.blocks(window)}
        paste = partial(_paste, list(zip(arrays, windows, strict=True)))
        wanted = list(filter(is_wanted, blocks.values()))
        self.read([Read(raster, wanted, paste, blocks, is_sample=True)])
        return arrays

    def scan(self, raster: Raster, take: Callable[[Block, np.ndarray], None]) -> None:
        """Pass every block of a raster to `take`, on any thread."""
        blocks = raster.blocks(raster.window)
        self.read([Read(raster, blocks, take, {block.number for block in blocks}, is_sample=True)])

    def _together[Result](self, calls: Iterable[tuple[str, Callable[[], Result]]]) -> list[Result]:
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
        raster = read.raster
        missing = []
        for block in run:
            pixels = self._decoded.take(raster.key(block))
            if pixels is None:
                missing.append(block)
            else:
                read.take(block, pixels)
        keeps_pixels = isinstance(raster, GeoTiff) and not read.is_sample
        for block, content in self._contents(read, missing):
            pixels = raster.decode(block, content)
            read.take(block, pixels)
            if keeps_pixels and block.number in read.shared:
                self._decoded.put(raster.key(block), pixels)

    def _contents(self, read: Read, run: list[Block]) -> Iterator[tuple[Block, Content]]:
        raster = read.raster
        if not raster.is_slow_to_fetch:
            yield from raster.fetch(run, self._copies)
            return
        keys = {block: raster.key(block) for block in run}
        shared = [
            block for block in run if block.number in read.shared or keys[block] in self._edges
        ]
        claimed = [block for block in shared if self._edges.claim(keys[block])]
        elsewhere = [block for block in shared if block not in claimed]
        try:
            own = [block for block in run if block not in elsewhere]
            fetched = list(raster.fetch(own, self._copies))
            for block, content in fetched:
                if block in claimed:
                    self._edges.put(keys[block], content)
        finally:
            self._edges.abandon(keys[block] for block in claimed)
        yield from fetched
        for block in elsewhere:
            content = self._edges.get(keys[block])
            yield from [(block, content)] if content else raster.fetch([block], self._copies)


_readers: WeakValueDictionary[str, Reader] = WeakValueDictionary()
_readers_lock = Lock()


def _reader_named(name: str) -> Reader:
    with _readers_lock:
        return _readers.get(name) or Reader(name)


def _paste(targets: list[tuple[np.ndarray, Window]], block: Block, pixels: np.ndarray) -> None:
    for out, window in targets:
        part = block.window & window
        if part.pixels:
            out[part.within(window)] = pixels[part.within(block.window)]
