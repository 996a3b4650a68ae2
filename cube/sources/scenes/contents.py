"""Cheap fingerprints of what scenes' files hold, which do not depend on where the files lie."""

import os
import zlib
from pathlib import Path
from typing import BinaryIO

import numpy as np
from tifffile import COMPRESSION, TiffFile

from ...common.errors import ReadError
from ...common.files import fingerprint
from ...common.http import redacted
from ..archives import opened_archive, split_archive
from ..providers import provider_of_file
from ..ranges import PAGE, is_remote, read_range
from .raster import is_jpeg_2000, is_tiff
from .scene import Asset, Scene

_WHOLE_UP_TO = 256 * 1024
_PIECES = 16
_PIECE = 4096


def scene_contents(scene: Scene) -> str:
    return fingerprint({band: _file_contents(asset) for band, asset in scene.assets.items()})


def _file_contents(asset: Asset) -> object:
    if provider_of_file(asset.href):
        return redacted(asset.href), asset.version
    if is_remote(asset.href):
        # A compressed file's size, and the block sizes in its header, change with any pixel.
        head, size = read_range(asset.href, 0, PAGE)
        return size, zlib.crc32(head), asset.version
    inside = split_archive(asset.href)
    if inside:
        with opened_archive(inside[0]) as archive:
            member = archive.getinfo(inside[1])
        return member.file_size, member.CRC
    try:
        with Path(asset.href).open("rb") as file:
            return _local_contents(file)
    except OSError as error:
        raise ReadError(f"Cannot read {asset.href}: {error.strerror}.") from None


def _local_contents(file: BinaryIO) -> object:
    status = os.fstat(file.fileno())
    if status.st_size <= _WHOLE_UP_TO:
        return status.st_size, zlib.crc32(file.read())
    head = file.read(PAGE)
    checksum = zlib.crc32(head)
    for start in np.linspace(PAGE, status.st_size - _PIECE, _PIECES, dtype=int).tolist():
        file.seek(start)
        checksum = zlib.crc32(file.read(_PIECE), checksum)
    if is_jpeg_2000(head):
        return status.st_size, checksum
    # An edit to uncompressed pixels changes no size, and may fall between the pieces.
    return status.st_size, checksum, (is_tiff(head) and _block_sizes(file)) or status.st_mtime_ns


def _block_sizes(file: BinaryIO) -> str | None:
    """Of a compressed TIFF. Damage is reported when the file is opened for its pixels."""
    file.seek(0)
    try:
        with TiffFile(file) as tiff:  # pyright: ignore[reportArgumentType]
            page = tiff.pages.first
            return (
                fingerprint(page.databytecounts) if page.compression != COMPRESSION.NONE else None
            )
    except Exception:
        return None
