"""Writing Cloud-Optimized GeoTIFFs tile by tile, in parallel and in bounded memory.

GDAL makes one only by copying a finished file on one thread, and passes over a full disk. Here
workers compress each tile's blocks and store them as a part. What the tiles were reduced to makes
a smaller image, which is cut into tiles in turn. Then one worker for each file strings its blocks
together. The client only learns where the blocks lie.
"""

import shutil
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from odc.geo.geobox import GeoBox

from ..common.errors import CubeError
from ..common.files import staged
from ..common.runner import Runner
from ..common.storage import LocalStorage, Span, Storage, read_in_order
from .cog_blocks import LEVELS_IN_A_TILE, TILE, BlockPlace, encode_tile, level_count, reduced_shape
from .cog_file import Contents, file_bytes
from .window import Window

GDAL_CACHE_BYTES = 256 * 1024**2  # GDAL's own default grows with the machine.
_BEGUN = "begun"


class TileImages(NamedTuple):
    images: Sequence[np.ndarray]
    """One for each file, shaped (band, y, x)."""
    summary: Any = None
    """Anything small that the client wants to know of the tile."""


type ReadTile = Callable[[Window, Any], TileImages]


class _StoredTile(NamedTuple):
    """Where a tile's bytes were stored. Each list has an entry for each file."""

    blocks: list[dict[BlockPlace, Span]]
    reduced: list[Span]
    summary: Any


def write_cog(
    path: Path,
    grid: GeoBox,
    contents: Contents,
    tiles: Sequence[Window],
    read: Callable[[Window], np.ndarray],
) -> None:
    """`read(tile)` is shaped (band, y, x), and is called on this thread. The rest is nodata."""
    cells: dict[Window, list[Window]] = {}
    for tile in tiles:
        for cell in tile.cells(TILE):
            cells.setdefault(cell & Window.whole(grid.shape.yx), []).append(tile & cell)

    def mosaic(cell: Window) -> np.ndarray:
        pixels = contents.empty(cell)
        for part in cells[cell]:
            pixels[:, *part.within(cell)] = read(part)
        return pixels

    work = LocalStorage(path.with_name(f".{path.name}.parts"))
    with staged(path) as draft, Runner(bytes_per_worker=4e9, local=True) as runner:
        try:
            cogs = CogWriter({path.name: contents}, grid, work.child("whole"), work)
            cogs.write(list(cells), lambda _, pixels: TileImages([pixels]), runner, mosaic)
            (work.folder / "whole" / path.name).replace(draft)
        finally:
            shutil.rmtree(work.folder, ignore_errors=True)


@dataclass(frozen=True)
class CogWriter:
    """Several files of one grid, by their names in `target`. Workers must reach both storages."""

    files: Mapping[str, Contents]
    grid: GeoBox
    target: Storage
    parts: Storage
    """For blocks on their way. The caller removes them."""

    def write(
        self,
        tiles: Sequence[Window],
        read: ReadTile,
        runner: Runner,
        load: Callable[[Window], Any] = lambda tile: None,
    ) -> list[Any]:
        """Returns the summary of each of `tiles`, which are cells of `TILE` pixels.

        `read(tile, load(tile))` runs on a worker, and `load` runs here.
        """
        self.parts.put(_BEGUN, b"")
        parts = self._encode(0, tiles, read, runner, load)
        summaries = [parts[tile].summary for tile in tiles]
        every_part = list(parts.values())
        for level in range(LEVELS_IN_A_TILE, level_count(self.grid.shape.yx), LEVELS_IN_A_TILE):
            pieces = self._reduced_pieces(parts, level)
            parts = self._encode(level, list(pieces), self._mosaic, runner, pieces.__getitem__)
            every_part += parts.values()

        def blocks_of(number: int) -> tuple[str, dict[BlockPlace, Span]]:
            blocks = {}
            for part in every_part:
                blocks |= part.blocks[number]
            return list(self.files)[number], blocks

        numbers = range(len(self.files))
        list(runner.map(_assemble, self, numbers, title="Joining blocks", load=blocks_of))
        return summaries

    def require_parts(self) -> None:
        if not self.parts.exists(_BEGUN):
            raise CubeError(
                f"A worker cannot reach {self.parts.location}. Give every worker that disk, or "
                "give --out a URL."
            )

    def _encode(
        self,
        level: int,
        tiles: Sequence[Window],
        read: ReadTile,
        runner: Runner,
        load: Callable[[Window], Any],
    ) -> dict[Window, _StoredTile]:
        results = runner.map(
            _store_part,
            (self, level, read),
            tiles,
            title="Writing overviews" if level else f"Writing {next(iter(self.files))}",
            load=lambda tile: (tile, load(tile)),
        )
        return dict(results)

    def _reduced_pieces(
        self, parts: Mapping[Window, _StoredTile], level: int
    ) -> dict[Window, dict[Window, list[Span]]]:
        """The tiles of `level`, each with the windows of it that earlier tiles were reduced to."""
        whole = Window.whole(reduced_shape(self.grid.shape.yx, level))
        pieces = defaultdict(dict)
        for tile, part in parts.items():
            window = Window.whole(reduced_shape(tile.shape, LEVELS_IN_A_TILE))
            window = window.shifted(tile.top >> LEVELS_IN_A_TILE, tile.left >> LEVELS_IN_A_TILE)
            (cell,) = window.cells(TILE)
            pieces[cell & whole][window] = part.reduced
        return pieces

    def _mosaic(self, tile: Window, pieces: Mapping[Window, list[Span]]) -> TileImages:
        images = [contents.empty(tile) for contents in self.files.values()]
        for number, pixels in enumerate(images):
            stored = read_in_order(self.parts, (spans[number] for spans in pieces.values()))
            for window, content in zip(pieces, stored, strict=True):
                piece = np.frombuffer(content, pixels.dtype).reshape(-1, *window.shape)
                pixels[:, *window.within(tile)] = piece
        return TileImages(images)


def _store_part(shared: tuple[CogWriter, int, ReadTile], job: tuple[Window, Any]) -> _StoredTile:
    writer, level, read = shared
    tile, loaded = job
    writer.require_parts()
    images, summary = read(tile, loaded)
    levels_left = level_count(writer.grid.shape.yx) - level
    key = f"{level}_{tile.top}_{tile.left}"
    stored: list[bytes] = []

    def appended(content: bytes) -> Span:
        span = Span(key, sum(map(len, stored)), len(content))
        stored.append(content)
        return span

    part = _StoredTile([], [], summary)
    for pixels, contents in zip(images, writer.files.values(), strict=True):
        encoded = encode_tile(pixels, tile, contents.kind, levels_left)
        blocks = {}
        for place, content in encoded.blocks.items():
            blocks[place._replace(level=level + place.level)] = appended(content)
        part.blocks.append(blocks)
        if levels_left > LEVELS_IN_A_TILE:
            part.reduced.append(appended(encoded.reduced.tobytes()))
    writer.parts.put(key, *stored)
    return part


def _assemble(writer: CogWriter, job: tuple[str, dict[BlockPlace, Span]]) -> None:
    name, blocks = job
    writer.require_parts()
    writer.target.put_stream(
        name, file_bytes(writer.grid, writer.files[name], blocks, writer.parts)
    )
