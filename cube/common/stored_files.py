"""One file, such as a map, on this computer or in an object store."""

import io
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path, PurePosixPath
from typing import Any

from .errors import CubeError, ReadError
from .object_stores import ConditionFailed
from .storage import LocalStorage, ObjectStorage, Storage, storage_at

# A request costs more than its bytes, and a COG's neighbouring blocks lie together.
_PAGE_BYTES = 1 << 20
_PAGES_KEPT = 64


@dataclass(frozen=True)
class RemoteFile:
    """An object, with the methods of `Path` that reading it needs."""

    url: str

    def __str__(self) -> str:
        return self.url

    @property
    def folder(self) -> ObjectStorage:
        return ObjectStorage(self.url.rpartition("/")[0])

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]

    @property
    def stem(self) -> str:
        return PurePosixPath(self.name).stem

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.name).suffix

    def with_suffix(self, suffix: str) -> RemoteFile:
        return RemoteFile(self.url.removesuffix(self.suffix) + suffix)

    def shares_bucket(self, url: str) -> bool:
        return url.split("/")[:3] == self.url.split("/")[:3]

    def exists(self) -> bool:
        return self.folder.exists(self.name)

    is_file = exists

    def read_bytes(self) -> bytes:
        content = self.folder.get(self.name)
        if content is None:
            raise FileNotFoundError(self.url)
        return content

    def version(self) -> Version:
        """The object as it is now. A missing one raises FileNotFoundError."""
        found = self.folder.call(lambda store: store.head(self.name))
        return Version(self, found["size"], found["e_tag"])


StoredFile = Path | RemoteFile


def file_at(location: str | StoredFile) -> StoredFile:
    """The file that a path or a URL names."""
    if isinstance(location, RemoteFile):
        return location
    text = str(location).removeprefix("file://")
    if "://" not in text:
        return Path(text).expanduser()
    url = storage_at(text).location
    if url.count("/") < 3:
        raise CubeError(f"{url} names only a bucket. Add the file's name, as in {url}/map.tif.")
    return RemoteFile(url)


def file_in(folder: Storage, name: str) -> StoredFile:
    if isinstance(folder, LocalStorage):
        return folder.folder / name
    return RemoteFile(f"{folder.location}/{name}")


def size_of(file: StoredFile) -> int:
    return file.version().size if isinstance(file, RemoteFile) else file.stat().st_size


@dataclass(frozen=True)
class Version:
    """An object's contents at one time, so that no reader mixes an old file with a new one."""

    file: RemoteFile
    size: int
    etag: str | None

    def read(self, start: int, stop: int) -> bytes:
        stop = min(stop, self.size)
        pages = range(start // _PAGE_BYTES * _PAGE_BYTES, stop, _PAGE_BYTES)
        return b"".join(_page(self, page)[max(start - page, 0) : stop - page] for page in pages)


class VersionReader(io.RawIOBase):
    """A file object for GDAL, which cannot pass an exception on: `failed` is told in its place."""

    def __init__(self, version: Version, failed: Callable[[CubeError], None]) -> None:
        self._version = version
        self._failed = failed
        self._position = 0

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        origins = {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self._version.size}
        self._position = origins[whence] + offset
        return self._position

    def readinto(self, buffer: Any) -> int:
        try:
            content = self._version.read(self._position, self._position + len(buffer))
        except CubeError as error:
            self._failed(error)
            return 0
        buffer[: len(content)] = content
        self._position += len(content)
        return len(content)


@lru_cache(maxsize=_PAGES_KEPT)
def _page(version: Version, start: int) -> bytes:
    file = version.file
    options: dict[str, Any] = {"range": (start, min(start + _PAGE_BYTES, version.size))}
    if version.etag:
        options["if_match"] = version.etag
    try:
        return file.folder.call(lambda store: bytes(store.get(file.name, options=options).bytes()))
    except ConditionFailed, FileNotFoundError:
        raise ReadError(f"{file} was replaced while it was read. Run the command again.") from None
