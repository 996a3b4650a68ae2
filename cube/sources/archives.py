"""Files inside a zip, which are named as if the zip were a folder."""

import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from zipfile import BadZipFile, ZipFile

from ..common.errors import ReadError


def split_archive(href: str) -> tuple[Path, str] | None:
    """The zip and the member's name, or None for a file that is in no zip."""
    for match in re.finditer(r"(?i)\.zip(?=[/\\])", href):
        archive = Path(href[: match.end()])
        if archive.is_file():
            return archive, href[match.end() + 1 :].replace("\\", "/")
    return None


@contextmanager
def opened_archive(path: Path) -> Iterator[ZipFile]:
    """A zip, whose damage becomes a `ReadError` wherever in the block it shows."""
    try:
        with ZipFile(path) as archive:
            yield archive
    except (FileNotFoundError, PermissionError) as error:
        raise ReadError(f"Cannot read {path}: {error.strerror}.") from None
    except (BadZipFile, zlib.error, EOFError, KeyError, NotImplementedError, RuntimeError) as error:
        raise ReadError(
            f"Cannot read {path}: the zip is damaged or unfinished ({error}). Download it again."
        ) from None


def read_file(href: str) -> bytes:
    """The whole of a small local file, in a zip or not."""
    inside = split_archive(href)
    if inside is None:
        return Path(href).read_bytes()
    with opened_archive(inside[0]) as archive:
        return archive.read(inside[1])
