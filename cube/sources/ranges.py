"""Byte ranges of a local, HTTP or S3 file."""

import io
from functools import partial
from pathlib import Path

import requests

from ..common import http
from ..common.errors import CubeError, ReadError
from ..common.object_stores import is_s3, s3_errors, s3_store
from .signing import sign

_PAGE = 32 * 1024
_LARGEST_WITHOUT_RANGES = 32 * 1024**2


def is_remote(href: str) -> bool:
    return http.is_http(href) or is_s3(href)


def read_range(href: str, start: int, stop: int) -> tuple[bytes, int]:
    """The bytes from `start` up to `stop` or the end of the file, and the file's size."""
    if http.is_http(href):
        headers = {"Range": f"bytes={start}-{stop - 1}", "Accept-Encoding": "identity"}
        return http.request(href, partial(_read_answer, start, stop), sign=sign, headers=headers)
    try:
        if is_s3(href):
            bucket, _, key = href.removeprefix("s3://").partition("/")
            with s3_errors(href):
                answer = s3_store(f"s3://{bucket}").get(key, options={"range": (start, stop)})
                size = answer.meta["size"]
                return bytes(answer.bytes()), size
        with Path(href).open("rb") as file:
            size = file.seek(0, io.SEEK_END)
            file.seek(start)
            return file.read(max(min(stop, size) - start, 0)), size
    except OSError as error:
        raise ReadError(f"Cannot read {href}: {error.strerror or 'not found'}.") from None


def _read_answer(start: int, stop: int, response: requests.Response) -> tuple[bytes, int]:
    if response.status_code != 206:
        if int(response.headers.get("Content-Length", 0)) > _LARGEST_WITHOUT_RANGES:
            raise CubeError(
                f"The server of {http.redacted(response.url)} ignores range requests. "
                "Serve the files from one that supports them, or read them from disk."
            )
        return response.content[start:stop], len(response.content)
    total = response.headers.get("Content-Range", "").rpartition("/")[2]
    size = int(total) if total.isdecimal() else 2**62
    content = response.raw.read()
    if len(content) != min(stop, size) - start:
        raise http.Truncated("the answer was cut short")
    return content, size


class PagedFile(io.RawIOBase):
    """A read-only file over `read_range`, for libraries that parse a header in small steps."""

    def __init__(self, href: str) -> None:
        self._href, self._position = href, 0
        first, self._size = read_range(href, 0, _PAGE)
        self._pages = {0: first}

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readinto(self, buffer: memoryview) -> int:  # pyright: ignore[reportIncompatibleMethodOverride]
        start, stop = self._position, min(self._position + len(buffer), self._size)
        if stop <= start:
            return 0
        numbers = range(start // _PAGE, (stop - 1) // _PAGE + 1)
        for number in numbers:
            if number not in self._pages:
                self._pages[number] = read_range(self._href, number * _PAGE, (number + 1) * _PAGE)[
                    0
                ]
        content = b"".join(self._pages[number] for number in numbers)[start % _PAGE :][
            : stop - start
        ]
        memoryview(buffer).cast("B")[: len(content)] = content
        self._position += len(content)
        return len(content)
