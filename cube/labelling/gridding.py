"""Putting a label source's codes on every tile of a cube, before they are given classes."""

import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from ..common.errors import CubeError
from ..common.files import cannot_write
from ..common.runner import Runner
from ..geo.grid import outside
from ..geo.window import Window
from ..store.store import Store
from .code_runs import CodeRuns
from .rasters import RasterLabels
from .shapes import ShapeLabels

_MOST_CODES = 5000


@dataclass(frozen=True)
class GriddedCodes:
    pixels: Counter[int]
    """The number of pixels of each code."""
    digests: dict[Window, str]
    packed_runs: dict[Window, np.ndarray]
    """The bytes of each tile's `CodeRuns.packed`."""


@contextmanager
def gridded(
    source: RasterLabels | ShapeLabels, store: Store, runner: Runner
) -> Iterator[GriddedCodes]:
    """Reads the source once. The tiles wait in a temporary file until the legend is known."""
    jobs = [(tile, source.near(store.grid, tile)) for tile in store.tiles()]
    results = runner.map(_read_tile, store, jobs, title="Reading labels")
    pixels = Counter[int]()
    digests = {}
    places = {}
    with tempfile.TemporaryFile() as file:
        for (tile, _), (counts, digest, packed) in results:
            pixels.update(counts)
            digests[tile] = digest
            places[tile] = slice(file.tell(), file.tell() + len(packed))
            try:
                file.write(packed)
                file.flush()
            except OSError as error:
                file.raw.close()  # Closing would try to write the rest again.
                raise cannot_write(tempfile.gettempdir(), error) from None
        kept = np.asarray(np.memmap(file, np.uint8, "r"))
        yield GriddedCodes(pixels, digests, {tile: kept[places[tile]] for tile, _ in jobs})


def paint(lookup: dict[int, int], tile: Window, packed_runs: np.ndarray) -> np.ndarray:
    """A tile's classes, from the stored value of each code."""
    runs = CodeRuns.unpacked(packed_runs.tobytes())
    codes, values = np.array(sorted(lookup.items())).T
    classes = values.astype(np.uint8)[np.searchsorted(codes, runs.codes)]
    return classes.repeat(runs.lengths).reshape(tile.shape)


def _read_tile(
    store: Store, job: tuple[Window, RasterLabels | ShapeLabels]
) -> tuple[dict[int, int], str, bytes]:
    tile, source = job
    runs = source.read(store.lattice, tile, outside(store.outline, tile))
    counts = runs.counts()
    if len(counts) > _MOST_CODES:
        raise CubeError(f"The labels hold over {_MOST_CODES} values, so they are not classes.")
    return counts, runs.digest(), runs.packed()
