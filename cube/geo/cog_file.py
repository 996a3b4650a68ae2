"""The bytes of one Cloud-Optimized GeoTIFF: GDAL spells the tags, and tifffile the header."""

import io
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import repeat
from typing import Any

import numpy as np
import tifffile
from odc.geo.geobox import GeoBox
from rasterio.io import MemoryFile

from ..common.storage import Span, Storage, read_in_order
from ..legend import NO_LABEL
from .cog_blocks import BLOCK, FRAME, BlockPlace, PixelKind, level_count, reduced_shape
from .window import Window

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

    @property
    def kind(self) -> PixelKind:
        return PixelKind(self.nodata, categorical=bool(self.classes))

    def empty(self, window: Window) -> np.ndarray:
        """Nodata, shaped (band, y, x)."""
        return np.full((len(self.bands), *window.shape), self.nodata, self.dtype)


def file_bytes(
    grid: GeoBox, contents: Contents, blocks: Mapping[BlockPlace, Span], storage: Storage
) -> Iterator[bytes]:
    """The header, and then the blocks that lie in `storage`: the smallest overview's first."""
    yield _header(grid, contents, {place: span.length for place, span in blocks.items()})
    yield from read_in_order(storage, _joined(blocks[place] for place in _in_file_order(blocks)))


def _in_file_order(places: Iterable[BlockPlace]) -> list[BlockPlace]:
    return sorted(places, key=lambda place: (-place.level, place.row, place.column))


def _joined(spans: Iterable[Span]) -> list[Span]:
    """Spans that follow each other in one object become one."""
    joined: list[Span] = []
    for span in spans:
        last = joined[-1] if joined else None
        if last and last.key == span.key and last.start + last.length == span.start:
            joined[-1] = last._replace(length=last.length + span.length)
        else:
            joined.append(span)
    return joined


def _header(grid: GeoBox, contents: Contents, lengths: Mapping[BlockPlace, int]) -> bytes:
    """For framed blocks of these lengths, which are to follow it."""
    file = _empty_levels(grid, contents, bigtiff=sum(lengths.values()) > _LARGEST_CLASSIC_TIFF)
    starts = {}
    position = file.seek(0, io.SEEK_END)
    for place in _in_file_order(lengths):
        starts[place] = position
        position += lengths[place]
    file.seek(0)
    with tifffile.TiffFile(file) as tiff:
        for level, page in enumerate(list(tiff.pages)):
            cells = Window.whole(reduced_shape(grid.shape.yx, level)).cells(BLOCK)
            places = [BlockPlace(level, cell.top // BLOCK, cell.left // BLOCK) for cell in cells]
            offsets = [starts[each] + FRAME if each in starts else 0 for each in places]
            counts = [lengths[each] - 2 * FRAME if each in starts else 0 for each in places]
            tags = page.aspage().tags
            tags["TileOffsets"].overwrite(offsets)
            tags["TileByteCounts"].overwrite(counts)
    return file.getvalue()


def _empty_levels(grid: GeoBox, contents: Contents, bigtiff: bool) -> io.BytesIO:
    """A file that has every level, and no blocks yet."""
    file = io.BytesIO()
    template = _template(grid, contents)
    samples = (len(contents.bands),) if len(contents.bands) > 1 else ()
    with tifffile.TiffWriter(file, bigtiff=bigtiff, byteorder="<") as tiff:
        tiff.filehandle.write(b"GDAL_STRUCTURAL_METADATA_SIZE=%06d bytes\n" % len(_LAYOUT))
        tiff.filehandle.write(_LAYOUT + b"\0")
        for level in range(level_count(grid.shape.yx)):
            tags = [tag for tag in template["tags"] if level == 0 or tag[0] == _NODATA_TAG]
            tiff.write(
                repeat(b""),
                shape=(*reduced_shape(grid.shape.yx, level), *samples),
                dtype=contents.dtype,
                tile=(BLOCK, BLOCK),
                compression="adobe_deflate",
                predictor=np.dtype(contents.dtype).kind == "f",
                photometric=template["photometric"],
                planarconfig="contig" if samples else None,
                colormap=template["colormap"],
                subfiletype=1 if level else 0,
                extratags=tags,
                metadata=None,
                software=False,
            )
    return file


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
