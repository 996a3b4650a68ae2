"""Where an output's objects live: a local folder, or a prefix in an object store."""

import io
import math
import os
import re
import shutil
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple
from uuid import uuid4

from .errors import CubeError
from .files import cannot_write
from .http import redacted
from .object_stores import is_object_url, with_store

HALF_WRITTEN = ".cropcube-writing"
"""The suffix of a local object until it is whole."""

_READS_AT_ONCE = 16
_UPLOAD_PART_BYTES = 16 << 20
_LARGEST_S3_COPY = 5_000_000_000


class Span(NamedTuple):
    """Some bytes of an object."""

    key: str
    start: int
    length: int


class LocalStorage:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.location = str(folder)

    def child(self, prefix: str) -> LocalStorage:
        return LocalStorage(self.folder / prefix)

    def get(self, key: str) -> bytes | None:
        try:
            return (self.folder / key).read_bytes()
        except FileNotFoundError, NotADirectoryError:
            return None

    def get_tail(self, key: str, size: int) -> bytes | None:
        """An object's last bytes."""
        try:
            with (self.folder / key).open("rb") as file:
                file.seek(max(file.seek(0, os.SEEK_END) - size, 0))
                return file.read()
        except FileNotFoundError:
            return None

    def get_ranges(self, key: str, ranges: Sequence[tuple[int, int]]) -> list[bytes]:
        """The bytes of each (start, length). A missing object raises FileNotFoundError."""
        parts = []
        with io.FileIO(f"{self.location}/{key}") as file:  # A Path would slow a patch by 5%.
            for start, length in ranges:
                file.seek(start)
                parts.append(file.read(length))
        return parts

    def exists(self, key: str) -> bool:
        return (self.folder / key).is_file()

    def put(self, key: str, *parts: bytes) -> None:
        """All of it or none: readers never see half an object."""
        self.put_stream(key, parts)

    def put_stream(self, key: str, parts: Iterable[bytes]) -> None:
        """As `put`, for an object that need not fit in memory."""
        path = self.folder / key
        temporary = path.with_name(f".{uuid4().hex}{HALF_WRITTEN}")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with temporary.open("wb") as file:
                file.writelines(parts)
            temporary.replace(path)
        except BaseException as error:
            with suppress(OSError):
                temporary.unlink()
            if isinstance(error, OSError):
                raise cannot_write(self.location, error) from None
            raise

    def move(self, key: str, to: str) -> None:
        """Rename an object, in place of any other. A missing one raises FileNotFoundError."""
        (self.folder / to).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / key).replace(self.folder / to)

    def delete(self, key: str) -> None:
        (self.folder / key).unlink(missing_ok=True)

    def delete_folder(self, prefix: str) -> None:
        if (self.folder / prefix).exists():
            shutil.rmtree(self.folder / prefix)

    def names(self, prefix: str = "") -> list[str]:
        """The objects and folders directly under `prefix`."""
        path = self.folder / prefix
        return [child.name for child in path.iterdir()] if path.is_dir() else []

    def sizes(self, prefix: str = "") -> dict[str, int]:
        """The size of every object at any depth under `prefix`, by its key."""
        sizes = {}
        for folder, _, names in os.walk(self.folder / prefix):
            inside = Path(folder).relative_to(self.folder).parts
            for name in names:
                with suppress(FileNotFoundError):  # A writer has just renamed it.
                    sizes["/".join((*inside, name))] = os.stat(f"{folder}/{name}").st_size  # noqa: PTH116
        return sizes

    def free_bytes(self) -> float:
        nearest = next(path for path in (self.folder, *self.folder.parents) if path.exists())
        return shutil.disk_usage(nearest).free


class ObjectStorage:
    """The same methods as `LocalStorage`."""

    def __init__(self, url: str) -> None:
        self.location = url.rstrip("/")

    def child(self, prefix: str) -> ObjectStorage:
        return ObjectStorage(f"{self.location}/{prefix}")

    def get(self, key: str) -> bytes | None:
        return self._unless_missing(lambda store: bytes(store.get(key).bytes()))

    def get_tail(self, key: str, size: int) -> bytes | None:
        def read(store: Any) -> bytes:
            span: Any = {"suffix": size}
            if self.location.startswith(("az", "abfs")):  # Azure has no suffix ranges.
                span = {"offset": max(store.head(key)["size"] - size, 0)}
            return bytes(store.get(key, options={"range": span}).bytes())

        return self._unless_missing(read)

    def get_ranges(self, key: str, ranges: Sequence[tuple[int, int]]) -> list[bytes]:
        starts, lengths = zip(*ranges, strict=True)
        parts = self.call(lambda store: store.get_ranges(key, starts=starts, lengths=lengths))
        return [bytes(part) for part in parts]

    def exists(self, key: str) -> bool:
        return self._unless_missing(lambda store: store.head(key)) is not None

    def put(self, key: str, *parts: bytes) -> None:
        self.call(lambda store: store.put(key, b"".join(parts), use_multipart=False))

    def put_stream(self, key: str, parts: Iterable[bytes]) -> None:
        options = {"chunk_size": _UPLOAD_PART_BYTES, "max_concurrency": 4}
        self.call(lambda store: store.put(key, iter(parts), **options))

    def move(self, key: str, to: str) -> None:
        is_s3 = self.location.startswith("s3://")
        size = self.call(lambda store: store.head(key))["size"] if is_s3 else 0
        if size <= _LARGEST_S3_COPY:
            self.call(lambda store: store.rename(key, to))
            return
        # S3 renames by copying, and copies no larger object in one request.
        step = _UPLOAD_PART_BYTES
        spans = (Span(key, start, min(step, size - start)) for start in range(0, size, step))
        self.put_stream(to, read_in_order(self, spans))
        self.delete(key)

    def delete(self, key: str) -> None:
        self._unless_missing(lambda store: store.delete(key))

    def delete_folder(self, prefix: str) -> None:
        keys = list(self.sizes(prefix))
        if keys:
            self.call(lambda store: store.delete(keys))

    def names(self, prefix: str = "") -> list[str]:
        listing = self.call(lambda store: store.list_with_delimiter(prefix or None))
        paths = [entry["path"] for entry in listing["objects"]]
        paths += filter(self._holds_objects, listing["common_prefixes"])
        return [path.rstrip("/").rpartition("/")[2] for path in paths]

    def sizes(self, prefix: str = "") -> dict[str, int]:
        entries = self.call(lambda store: store.list(prefix or None).collect())
        return {entry["path"]: entry["size"] for entry in entries}

    def free_bytes(self) -> float:
        return math.inf

    def call[Result](self, action: Callable[[Any], Result]) -> Result:
        """Do something with obstore's own store."""
        return with_store(self.location, action)

    def _holds_objects(self, prefix: str) -> bool:
        """Some servers go on listing a folder whose last object is gone."""
        return self.call(lambda store: any(store.list(prefix, chunk_size=1)))

    def _unless_missing[Result](self, action: Callable[[Any], Result]) -> Result | None:
        try:
            return self.call(action)
        except FileNotFoundError:
            return None


Storage = LocalStorage | ObjectStorage


def storage_at(location: str | Path) -> Storage:
    """The storage that a path or a URL names."""
    text = str(location).removeprefix("file://")
    if is_object_url(text):
        if re.search(r"\?|://[^/]*:[^/]*@", text):
            raise CubeError(
                f"The URL {redacted(text)} was given with a token or a password, which would be "
                "kept in results. Leave it out, and set the cloud's variables instead, such as "
                "AZURE_STORAGE_SAS_KEY or AWS_ACCESS_KEY_ID."
            )
        return ObjectStorage(text)
    if "://" in text:
        raise CubeError(
            f"Cannot keep data at {redacted(text)}. Give a path, or an s3://, az:// or gs:// URL."
        )
    return LocalStorage(Path(text).expanduser().resolve())


def read_in_order(storage: Storage, spans: Iterable[Span]) -> Iterator[bytes]:
    """The bytes of each span, with the next few on their way."""
    begun: deque[Future[list[bytes]]] = deque()
    with ThreadPoolExecutor(_READS_AT_ONCE) as pool:
        for key, start, length in spans:
            begun.append(pool.submit(storage.get_ranges, key, [(start, length)]))
            if len(begun) == _READS_AT_ONCE:
                yield from begun.popleft().result()
        while begun:
            yield from begun.popleft().result()
