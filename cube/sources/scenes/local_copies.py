"""Temporary copies of files that cannot be read in parts: remote JPEG 2000, and deflated ones."""

import os
import shutil
import weakref
from collections import OrderedDict, defaultdict
from pathlib import Path
from tempfile import gettempdir, mkstemp
from threading import Lock
from typing import BinaryIO

from ...common.errors import CubeError, ReadError
from ...common.http import redacted
from ..archives import opened_archive, split_archive
from ..ranges import read_range

MAX_BYTES = 50 * 1024**3
_REQUEST_BYTES = 16 * 1024**2


class LocalCopy:
    """Its file is deleted once nothing refers to it."""

    def __init__(self, href: str) -> None:
        descriptor, name = mkstemp(prefix="cropcube-")
        self.path = Path(name)
        weakref.finalize(self, self.path.unlink, missing_ok=True)
        try:
            with os.fdopen(descriptor, "wb") as file:
                _copy(href, file)
                self.size = file.tell()
        except OSError as error:
            raise CubeError(
                f"Cannot copy {redacted(href)} to {gettempdir()}: {error.strerror}. Free some "
                "space there, or set TMPDIR to a larger disk."
            ) from None


class LocalCopies:
    """Each file is copied once, and those used longest ago make room for new ones."""

    def __init__(self) -> None:
        self._capacity = min(MAX_BYTES, shutil.disk_usage(gettempdir()).free // 3)
        self._copies: OrderedDict[str, LocalCopy] = OrderedDict()
        self._copying: defaultdict[str, Lock] = defaultdict(Lock)
        self._lock = Lock()

    def get(self, href: str) -> LocalCopy:
        with self._lock:
            copying = self._copying[href]
        with copying:
            copy = self._copies.get(href) or LocalCopy(href)
            with self._lock:
                self._copies[href] = copy
                self._copies.move_to_end(href)
                while sum(each.size for each in self._copies.values()) > self._capacity + copy.size:
                    self._copies.popitem(last=False)
        return copy

    def close(self) -> None:
        self._copies.clear()


def _copy(href: str, file: BinaryIO) -> None:
    inside = split_archive(href)
    if inside:
        with opened_archive(inside[0]) as archive, archive.open(inside[1]) as member:
            shutil.copyfileobj(member, file, 1024**2)
        return
    while True:
        content, size = read_range(href, file.tell(), file.tell() + _REQUEST_BYTES)
        file.write(content)
        if file.tell() >= size:
            return
        if not content:
            raise ReadError(f"Cannot read {redacted(href)}: the file is cut short.")
