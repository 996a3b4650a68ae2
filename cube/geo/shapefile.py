"""What GDAL does not tell about a shapefile: whether it is whole, and declares its encoding."""

import struct
import zipfile
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from .zips import zip_members

_HEADER_BYTES = 32
_DBF_LANGUAGE_BYTE = 29
_SYSTEM_LANGUAGE = 87


class ShapefilePart(NamedTuple):
    size: int
    header: bytes


type Parts = dict[str, ShapefilePart]
"""By suffix."""


def parts_on_disk(shp: Path) -> Parts:
    """The .shp, .dbf and .cpg files, in any letter case."""
    parts = {}
    for path in shp.parent.iterdir():
        if _is_part(path.name, shp.name):
            with path.open("rb") as file:
                header = file.read(_HEADER_BYTES)
            parts[path.suffix.lower()] = ShapefilePart(path.stat().st_size, header)
    return parts


def parts_in_zip(path: Path, shp: str) -> Parts:
    """`parts_on_disk` for the shapefile at this path inside a zip."""
    parts = {}
    with zipfile.ZipFile(path) as archive:
        for name, member in zip_members(path).items():
            if _is_part(name, shp):
                try:
                    with archive.open(member) as file:
                        header = file.read(_HEADER_BYTES)
                except NotImplementedError:  # GDAL reads Deflate64, and Python does not.
                    header = b""
                parts[name[-4:].lower()] = ShapefilePart(member.file_size, header)
    return parts


def require_whole(parts: Parts) -> None:
    """GDAL reads a file that was cut short as if its last rows were empty."""
    for suffix, (size, header) in parts.items():
        if suffix == ".cpg" or len(header) < _HEADER_BYTES:
            continue
        if suffix == ".shp":
            whole_size = 2 * struct.unpack_from(">I", header, 24)[0]
        else:
            rows, header_size, row_size = struct.unpack_from("<IHH", header, 4)
            whole_size = header_size + rows * row_size
        if size < whole_size:
            raise ValueError(f"its {suffix} file was cut short")


def names_an_encoding(parts: Parts) -> bool:
    """Many say only "this computer's encoding", which GDAL would guess to be Latin-1."""
    if ".cpg" in parts or ".dbf" not in parts:
        return True
    header = parts[".dbf"].header
    return len(header) == _HEADER_BYTES and header[_DBF_LANGUAGE_BYTE] != _SYSTEM_LANGUAGE


def _is_part(name: str, shp: str) -> bool:
    main = PurePosixPath(shp.lower())
    return name.lower() in {str(main.with_suffix(suffix)) for suffix in (".shp", ".dbf", ".cpg")}
