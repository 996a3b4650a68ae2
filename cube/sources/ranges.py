"""Byte ranges of a file on disk, on a web server or in an object store."""

import io
import os
from datetime import timedelta
from functools import cache, partial
from pathlib import Path
from threading import Semaphore
from typing import Any

import requests

from ..common import http
from ..common.errors import CubeError, ReadError
from ..common.object_stores import is_object_url, with_store
from .providers import Provider, S3Access, provider_of_file

PAGE = 32 * 1024
_LARGEST_WITHOUT_RANGES = 32 * 1024**2

_free_connections: dict[str, Semaphore] = {}


def is_remote(href: str) -> bool:
    return http.is_http(href) or is_object_url(href)


def read_range(href: str, start: int, stop: int) -> tuple[bytes, int]:
    """The bytes from `start` up to `stop` or the end of the file, and the file's size."""
    try:
        if not is_remote(href):
            return _read_local(href, start, stop)
        provider = provider_of_file(href)
        if provider is None:
            return _read_remote(href, start, stop, None)
        with _free_connections.setdefault(provider.name, Semaphore(provider.connections)):
            return _read_remote(href, start, stop, provider)
    except OSError as error:
        raise ReadError(f"Cannot read {href}: {error.strerror or 'not found'}.") from None


def _read_local(path: str, start: int, stop: int) -> tuple[bytes, int]:
    with Path(path).open("rb") as file:
        size = file.seek(0, io.SEEK_END)
        file.seek(start)
        return file.read(max(min(stop, size) - start, 0)), size


def _read_remote(href: str, start: int, stop: int, provider: Provider | None) -> tuple[bytes, int]:
    if http.is_http(href):
        headers = {"Range": f"bytes={start}-{stop - 1}", "Accept-Encoding": "identity"}
        sign = provider.sign if provider else None
        return http.request(href, partial(_read_answer, start, stop), sign=sign, headers=headers)
    scheme, _, bucket, key = href.split("/", 3)

    def get(store: Any) -> tuple[bytes, int]:
        answer = store.get(key, options={"range": (start, stop)})
        size = answer.meta["size"]
        return bytes(answer.bytes()), size

    if provider is None or provider.s3 is None:
        return with_store(f"{scheme}//{bucket}", get)
    from obstore import exceptions

    access = provider.s3
    try:
        return get(_own_store(bucket, access.region, *s3_settings(access), os.getpid()))
    except exceptions.PermissionDeniedError, exceptions.UnauthenticatedError:
        raise CubeError(
            f"Access to {href} was denied. Check {access.key_variable} and "
            f"{access.secret_variable}: keys expire, and new ones come from {access.keys_from}."
        ) from None
    except exceptions.BaseError as error:
        cause = str(error).splitlines()[0].partition("<")[0]
        raise ReadError(f"Cannot read {href} ({cause}).") from None


def s3_settings(access: S3Access) -> tuple[str, str, str]:
    """The endpoint, key and secret of a provider's own S3 service."""
    key = os.environ.get(access.key_variable)
    secret = os.environ.get(access.secret_variable)
    if not (key and secret):
        raise CubeError(
            f"These scenes need S3 keys of their own. Get them from {access.keys_from}, and set "
            f"{access.key_variable} and {access.secret_variable}, on the workers too."
        )
    return os.environ.get(access.endpoint_variable) or access.endpoint, key, secret


@cache
def _own_store(bucket: str, region: str, endpoint: str, key: str, secret: str, process: int) -> Any:
    """Every setting that the library would take from the cube's AWS_* variables is overridden."""
    from obstore.store import S3Store

    config: Any = {
        "endpoint": endpoint,
        "aws_endpoint_url_s3": endpoint,
        "region": region,
        "virtual_hosted_style_request": False,
        "skip_signature": False,
        "request_payer": False,
    }
    keys: Any = {"access_key_id": key, "secret_access_key": secret, "expires_at": None}
    return S3Store(
        bucket,
        config=config,
        credential_provider=lambda: keys,
        client_options={"allow_http": True, "timeout": timedelta(minutes=10)},
        retry_config={"max_retries": 20, "retry_timeout": timedelta(minutes=3)},
    )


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
        self._href = href
        self._position = 0
        self.head, self.size = read_range(href, 0, PAGE)
        self._pages = {0: self.head}

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self.size)[whence]
        return self._position

    def readinto(self, buffer: memoryview) -> int:  # pyright: ignore[reportIncompatibleMethodOverride]
        start = self._position
        stop = min(start + len(buffer), self.size)
        if stop <= start:
            return 0
        pages = b"".join(map(self._page, range(start // PAGE, (stop - 1) // PAGE + 1)))
        content = pages[start % PAGE : start % PAGE + stop - start]
        memoryview(buffer).cast("B")[: len(content)] = content
        self._position += len(content)
        return len(content)

    def _page(self, number: int) -> bytes:
        if number not in self._pages:
            self._pages[number], _ = read_range(self._href, number * PAGE, (number + 1) * PAGE)
        return self._pages[number]
