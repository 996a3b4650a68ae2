"""Where a cube's objects live: a local folder or an S3 prefix."""

import io
import os
import shutil
from collections.abc import Sequence
from pathlib import Path
from uuid import uuid4

from .errors import CubeError
from .http import redacted
from .object_stores import is_s3, s3_errors, s3_store

DRAFTS = "provenance/drafts"


class LocalStorage:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.location = str(folder)

    def get(self, key: str) -> bytes | None:
        try:
            return (self.folder / key).read_bytes()
        except (FileNotFoundError, NotADirectoryError):
            return None

    def get_tail(self, key: str, size: int) -> bytes | None:
        try:
            with (self.folder / key).open("rb") as file:
                file.seek(max(file.seek(0, os.SEEK_END) - size, 0))
                return file.read()
        except FileNotFoundError:
            return None

    def get_ranges(self, key: str, ranges: Sequence[tuple[int, int]]) -> list[bytes]:
        with io.FileIO(f"{self.location}/{key}") as file:  # A Path would slow a patch by 5%.
            return [(file.seek(start), file.read(size))[1] for start, size in ranges]

    def put(self, key: str, *parts: bytes) -> None:
        """All of it or none: readers never see half an object."""
        draft, path = self.folder / DRAFTS / uuid4().hex, self.folder / key
        try:
            draft.parent.mkdir(parents=True, exist_ok=True)
            path.parent.mkdir(parents=True, exist_ok=True)
            with draft.open("wb") as file:
                file.writelines(parts)
            draft.replace(path)
        except OSError as error:
            draft.unlink(missing_ok=True)
            raise CubeError(
                f"Cannot write to {self.location}: {error.strerror}. Mend that and run the same "
                "command again; what is finished is kept."
            ) from None

    def delete(self, key: str) -> None:
        (self.folder / key).unlink(missing_ok=True)

    def delete_folder(self, prefix: str) -> None:
        if (self.folder / prefix).exists():
            shutil.rmtree(self.folder / prefix)

    def names(self, prefix: str = "") -> list[str]:
        """The objects and folders directly under `prefix`."""
        path = self.folder / prefix
        return [child.name for child in path.iterdir()] if path.is_dir() else []

    def free_bytes(self) -> float:
        return shutil.disk_usage(
            next(p for p in (self.folder, *self.folder.parents) if p.exists())
        ).free


class S3Storage:
    def __init__(self, url: str) -> None:
        self.location = url.rstrip("/")

    def get(self, key: str) -> bytes | None:
        return self._get(key)

    def get_tail(self, key: str, size: int) -> bytes | None:
        return self._get(key, size)

    def _get(self, key: str, tail: int | None = None) -> bytes | None:
        with s3_errors(self.location):
            try:
                store = s3_store(self.location)
                answer = store.get(key, options={"range": {"suffix": tail}} if tail else {})
                return bytes(answer.bytes())
            except FileNotFoundError:
                return None

    def get_ranges(self, key: str, ranges: Sequence[tuple[int, int]]) -> list[bytes]:
        starts, lengths = zip(*ranges, strict=True)
        with s3_errors(self.location):
            parts = s3_store(self.location).get_ranges(key, starts=starts, lengths=lengths)
        return [bytes(part) for part in parts]

    def put(self, key: str, *parts: bytes) -> None:
        with s3_errors(self.location):
            s3_store(self.location).put(key, b"".join(parts), use_multipart=False)

    def delete(self, key: str) -> None:
        with s3_errors(self.location):
            s3_store(self.location).delete(key)

    def delete_folder(self, prefix: str) -> None:
        with s3_errors(self.location):
            store = s3_store(self.location)
            if keys := [entry["path"] for entry in store.list(prefix).collect()]:
                store.delete(keys)

    def names(self, prefix: str = "") -> list[str]:
        with s3_errors(self.location):
            listing = s3_store(self.location).list_with_delimiter(prefix or None)
        paths = [*listing["common_prefixes"], *(entry["path"] for entry in listing["objects"])]
        return [path.rstrip("/").rpartition("/")[2] for path in paths]

    def free_bytes(self) -> float:
        return float("inf")


Storage = LocalStorage | S3Storage


def storage_at(location: str | Path) -> Storage:
    text = str(location)
    if is_s3(text):
        return S3Storage(text)
    if "://" in text.removeprefix("file://"):
        raise CubeError(f"Cannot keep a cube at {redacted(text)}. Give a path or an s3:// URL.")
    return LocalStorage(Path(text.removeprefix("file://")).expanduser().resolve())
