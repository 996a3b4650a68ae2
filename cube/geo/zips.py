"""The names of a zip's files, which GDAL and people each read in their own way."""

import zipfile
from pathlib import Path


def zip_members(path: Path) -> dict[str, zipfile.ZipInfo]:
    """Each file, by the name under which GDAL opens it."""
    with zipfile.ZipFile(path) as archive:
        return {member.filename.replace("\\", "/"): member for member in archive.infolist()}


def readable_name(name: str, codec: str) -> str:
    """A name that the zip does not mark as Unicode is in the encoding of the text inside."""
    try:
        return name.encode("cp437").decode(codec)
    except UnicodeError:
        return name
