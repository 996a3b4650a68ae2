"""Writing Cloud-Optimized GeoTIFFs tile by tile, in parallel and in bounded memory.

GDAL makes one only by copying a finished file on one thread, and passes over a full disk. So
workers compress the blocks and their overviews, GDAL spells the tags, and tifffile the header.
"""

import io
import struct
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import repeat
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any

import numpy as np
import tifffile
from odc.geo.geobox import GeoBox
from rasterio.io import MemoryFile

from ..common.files import staged
from ..common.runner import Runner
from ..legend import NO_LABEL
from .cog_blocks import (
    BLOCK,
    LEVELS_IN_A_TILE,
    TILE,
    EncodedTile,
    PixelKind,
    encode_tile,
    reduced_shape,
)
from .window import Window

GDAL_CACHE_BYTES = 256 * 1024**2  # GDAL's own default grows with the machine.
_LARGEST_CLASSIC_TIFF = 4e9
_NODATA_TAG = 42113
# The pixel scale, tie point, transformation, GeoTIFF keys, and GDAL's metadata.
_GEOTIFF_TAGS = (33550, 33922, 34264, 34735, 34736, 34737, 42112, _NODATA_TAG)
# What GDAL's COG driver declares after the file's first bytes, as its documentation gives it.
_LAYOUT = (
    b"LAYOUT=IFDS_BEFORE_DATA\nBLOCK_ORDER=ROW_MAJOR\nBLOCK_LEADER=SIZE_AS_UINT4\n"
    b"BLOCK_TRAILER=LAST_4_BYTES_REPEATED\nKNOWN_INCOMPATIBLE_EDITION=NO\n "
)


@dataclass(frozen=True)
class Contents:
    """What a file's bands hold."""

    bands: Sequence[str]
    dtype: str = "uint8"
    nodata: float = NO_LABEL
    units: Sequence[str] = ()
    classes: Sequence[tuple[str, str]] = ()
    """The name and colour of each value, if the one band holds classes."""
    rgb: bool = False
    tags: Mapping[str, str] = field(default_factory=dict)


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

    def mosaic(cell: Window) -> list[np.ndarray]:
        pixels = np.full((len(contents.bands), *cell.shape), contents.nodata, contents.dtype)
        for part in cells[cell]:
            pixels[:, *part.within(cell)] = read(part)
        return [pixels]

    with Runner(bytes_per_worker=4e9, local=True) as runner:
        write_cogs({path: contents}, grid, list(cells), mosaic, runner, read_here=True)


def write_cogs(
    files: Mapping[Path, Contents],
    grid: GeoBox,
    tiles: Sequence[Window],
    read: Callable[[Window], Sequence[np.ndarray]],
    runner: Runner,
    read_here: bool = False,
) -> None:
    """Several files of one grid, in one pass over `tiles`, which are cells of `TILE` pixels.

    `read(tile)` gives each file's pixels. It runs on the workers, unless `read_here`.
    """
    with ExitStack() as held:
        cogs = []
        for path, contents in files.items():
            draft = held.enter_context(staged(path))
            cogs.append(_Cog(draft, grid, contents, held))
        encoder = _Encoder(
            [cog.encoding for cog in cogs], cogs[0].levels, None if read_here else read
        )
        for tile, encoded in runner.map(
            _Encoder.__call__,
            encoder,
            tiles,
            title=f"Writing {next(iter(files)).name}",
            load=lambda tile: (tile, read(tile) if read_here else None),
        ):
            for cog, own in zip(cogs, encoded, strict=True):
                cog.add(tile, own)
        for cog in cogs:
            cog.finish()


@dataclass
class _Encoder:
    encodings: list[PixelKind]
    levels: int
    read: Callable[[Window], Sequence[np.ndarray]] | None

    def __call__(self, job: tuple[Window, Any]) -> list[EncodedTile]:
        tile, images = job
        if self.read:
            images = self.read(tile)
        return [
            encode_tile(pixels, tile, encoding, self.levels)
            for pixels, encoding in zip(images, self.encodings, strict=True)
        ]


class _Spool:
    """Bytes that wait in an unnamed file, which not even a kill leaves behind."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self.places: dict[Any, tuple[int, int]] = {}

    def put(self, key: Any, content: bytes) -> None:
        self.places[key] = self._file.seek(0, io.SEEK_END), len(content)
        self._file.write(content)

    def get(self, key: Any) -> bytes:
        start, length = self.places[key]
        self._file.seek(start)
        return self._file.read(length)


class _Cog:
    """One file. Its blocks come in any order, and are put in order at the end."""

    def __init__(self, path: Path, grid: GeoBox, contents: Contents, held: ExitStack) -> None:
        self.path = path
        self.grid = grid
        self.contents = contents
        self.encoding = PixelKind(contents.nodata, categorical=bool(contents.classes))
        self.levels = 1 + ((max(grid.shape) - 1) // BLOCK).bit_length()
        self._blocks = _Spool(held.enter_context(TemporaryFile(dir=path.parent)))  # noqa: SIM115
        self._reduced = _Spool(held.enter_context(TemporaryFile(dir=path.parent)))  # noqa: SIM115

    def add(self, tile: Window, encoded: EncodedTile, first_level: int = 0) -> None:
        for (level, row, column), content in encoded.blocks.items():
            self._blocks.put((first_level + level, row, column), content)
        next_level = first_level + LEVELS_IN_A_TILE
        if next_level < self.levels:
            corner = tile.top >> LEVELS_IN_A_TILE, tile.left >> LEVELS_IN_A_TILE
            window = Window.whole(encoded.reduced.shape).shifted(*corner)
            self._reduced.put((next_level, window), encoded.reduced.tobytes())

    def finish(self) -> None:
        for level in range(LEVELS_IN_A_TILE, self.levels, LEVELS_IN_A_TILE):
            self._add_small_overviews(level)
        with self.path.open("w+b") as file:
            self._write_header(file)
            self._write_blocks(file)

    def _add_small_overviews(self, level: int) -> None:
        """What the tiles were reduced to makes an image of its own, which is cut up in turn."""
        windows = [window for own_level, window in self._reduced.places if own_level == level]
        contents = self.contents
        for tile in Window.whole(reduced_shape(self.grid.shape.yx, level)).tiles(TILE):
            pixels = np.full((len(contents.bands), *tile.shape), contents.nodata, contents.dtype)
            for window in windows:
                if (window & tile).pixels:
                    part = np.frombuffer(self._reduced.get((level, window)), contents.dtype)
                    pixels[:, *window.within(tile)] = part.reshape(-1, *window.shape)
            self.add(tile, encode_tile(pixels, tile, self.encoding, self.levels - level), level)

    def _write_header(self, file: IO[bytes]) -> None:
        """Every level, with no blocks yet."""
        template = _template(self.grid, self.contents)
        size = sum(length for _, length in self._blocks.places.values())
        samples = (len(self.contents.bands),) if len(self.contents.bands) > 1 else ()
        with tifffile.TiffWriter(file, bigtiff=size > _LARGEST_CLASSIC_TIFF, byteorder="<") as tiff:
            tiff.filehandle.write(b"GDAL_STRUCTURAL_METADATA_SIZE=%06d bytes\n" % len(_LAYOUT))
            tiff.filehandle.write(_LAYOUT + b"\0")
            for level in range(self.levels):
                tags = [tag for tag in template["tags"] if level == 0 or tag[0] == _NODATA_TAG]
                tiff.write(
                    repeat(b""),
                    shape=(*reduced_shape(self.grid.shape.yx, level), *samples),
                    dtype=self.contents.dtype,
                    tile=(BLOCK, BLOCK),
                    compression="adobe_deflate",
                    predictor=np.dtype(self.contents.dtype).kind == "f",
                    photometric=template["photometric"],
                    planarconfig="contig" if samples else None,
                    colormap=template["colormap"],
                    subfiletype=1 if level else 0,
                    extratags=tags,
                    metadata=None,
                    software=False,
                )

    def _write_blocks(self, file: IO[bytes]) -> None:
        """The smallest overview first, each block between its length and its last four bytes."""
        tables = {}
        file.seek(0, io.SEEK_END)
        for level in reversed(range(self.levels)):
            offsets = []
            lengths = []
            for cell in Window.whole(reduced_shape(self.grid.shape.yx, level)).cells(BLOCK):
                key = level, cell.top // BLOCK, cell.left // BLOCK
                content = self._blocks.get(key) if key in self._blocks.places else b""
                offsets.append(file.tell() + 4 if content else 0)
                lengths.append(len(content))
                if content:
                    file.writelines([struct.pack("<I", len(content)), content, content[-4:]])
            tables[level] = {"TileOffsets": offsets, "TileByteCounts": lengths}
        file.seek(0)
        with tifffile.TiffFile(file, name=self.path.name) as tiff:
            for level, page in enumerate(list(tiff.pages)):
                for name, values in tables[level].items():
                    page.aspage().tags[name].overwrite(values)


def _template(grid: GeoBox, contents: Contents) -> dict[str, Any]:
    """The tags that GDAL gives one pixel of such a file."""
    profile = {
        "count": len(contents.bands),
        "dtype": contents.dtype,
        "nodata": contents.nodata,
        "crs": str(grid.crs),
        "transform": grid.transform,
        "photometric": "rgb" if contents.rgb else "palette" if contents.classes else "minisblack",
    }
    with MemoryFile() as memory:
        with memory.open(driver="GTiff", height=1, width=1, **profile) as raster:
            _describe(raster, contents)
        with tifffile.TiffFile(io.BytesIO(memory.read())) as tiff:
            page = tiff.pages.first
            return {
                "tags": [_copied(tag) for tag in page.tags.values() if tag.code in _GEOTIFF_TAGS],
                "photometric": page.photometric,
                "colormap": page.colormap,
            }


def _copied(tag: tifffile.TiffTag) -> tuple[Any, ...]:
    code, kind, count, value, _ = tag.astuple()
    if kind == tifffile.DATATYPE.ASCII:  # tifffile ends text with a null of its own.
        return code, kind, None, bytes(value or b"").rstrip(b"\0"), True
    return code, kind, count, value, True


def _describe(raster: Any, contents: Contents) -> None:
    raster.descriptions = contents.bands
    raster.update_tags(**contents.tags)
    if contents.units:
        raster.units = contents.units
    if contents.classes:
        colours = {int(contents.nodata): (0, 0, 0, 0)}
        for value, (name, colour) in enumerate(contents.classes):
            raster.update_tags(1, **{f"CLASS_{value}": name})
            red, green, blue = bytes.fromhex(colour[1:])
            colours[value] = (red, green, blue, 255)
        raster.write_colormap(1, colours)
