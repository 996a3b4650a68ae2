"""The names of a zip's files, which GDAL and people each read in their own way."""

import struct
import zipfile
from pathlib import Path

_UNICODE_PATH_FIELD = 0x7075
_UNICODE_PATH_STARTS = 9


def zip_members(path: Path) -> dict[str, zipfile.ZipInfo]:
    """Each file, by the name under which GDAL opens it."""
    with zipfile.ZipFile(path) as archive:
        return {_gdal_name(member).replace("\\", "/"): member for member in archive.infolist()}


def readable_name(name: str, codec: str) -> str:
    """A name that the zip does not mark as Unicode is in the encoding of the text inside."""
    try:
        return name.encode("cp437").decode(codec)
    except UnicodeError:
        return name


def _gdal_name(member: zipfile.ZipInfo) -> str:
    """Some archivers add the name in Unicode, which Python reads only from 3.12."""
    extra = member.extra
    while len(extra) >= 4:
        field, size = struct.unpack_from("<HH", extra)
        if field == _UNICODE_PATH_FIELD:
            return extra[_UNICODE_PATH_STARTS : 4 + size].decode(errors="replace")
        extra = extra[4 + size :]
    return member.filename
