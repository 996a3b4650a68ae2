"""What GDAL does not tell about a shapefile: whether it is whole, and declares its encoding."""

import struct
import zipfile
from pathlib import Path
from typing import Any

Parts = dict[str, Any]
"""A shapefile's files by suffix, as paths on disk or in a zip."""

_HEADER_BYTES = 32
_DBF_LANGUAGE_BYTE = 29
_SYSTEM_LANGUAGE = 87


def parts(path: Path, member: str | None = None) -> Parts:
    """The files beside a .shp. If `path` is a zip, `member` is the .shp inside it."""
    main: Any = zipfile.Path(path, member) if member else path
    beside = [file for file in main.parent.iterdir() if file.stem.lower() == main.stem.lower()]
    return {file.suffix.lower(): file for file in beside}


def require_whole(parts: Parts) -> None:
    """GDAL reads a file that was cut short as if its last rows were empty."""
    for suffix in parts.keys() & {".shp", ".dbf"}:
        if not isinstance(parts[suffix], Path):
            continue  # A zip that was cut short does not open.
        header = _header(parts[suffix])
        if suffix == ".shp":
            size = 2 * struct.unpack_from(">I", header, 24)[0]
        else:
            rows, header_size, row_size = struct.unpack_from("<IHH", header, 4)
            size = header_size + rows * row_size
        if parts[suffix].stat().st_size < size:
            raise ValueError(f"its {suffix} file was cut short")


def has_system_encoding(parts: Parts) -> bool:
    """Whether it says only "this computer's encoding", which GDAL would guess to be Latin-1."""
    if ".cpg" in parts or ".dbf" not in parts:
        return False
    return _header(parts[".dbf"])[_DBF_LANGUAGE_BYTE] == _SYSTEM_LANGUAGE


def _header(part: Any) -> bytes:
    with part.open("rb") as file:
        return file.read(_HEADER_BYTES).ljust(_HEADER_BYTES, b"\xff")
