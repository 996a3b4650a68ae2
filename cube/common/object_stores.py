"""S3-compatible storage, configured by the usual AWS_* variables."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import lru_cache
from typing import TYPE_CHECKING

from .errors import ReadError

if TYPE_CHECKING:
    from obstore.store import S3Store

_CREDENTIALS = (
    "AWS_ACCESS_KEY_ID",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
    "AWS_CONTAINER_CREDENTIALS_FULL_URI",
    "AWS_METADATA_ENDPOINT",
)


def is_s3(href: str) -> bool:
    return href.startswith("s3://")


def s3_store(url: str) -> "S3Store":
    settings = tuple(sorted(item for item in os.environ.items() if item[0].startswith("AWS_")))
    return _connect(url, settings, os.getpid())


@lru_cache(maxsize=16)
def _connect(url: str, settings: tuple[tuple[str, str], ...], process: int) -> "S3Store":
    from obstore.store import S3Store

    environment = dict(settings)
    return S3Store.from_url(
        url,
        # Without credentials, go anonymous: the library would ask the cloud's metadata service.
        skip_signature=not any(environment.get(name) for name in _CREDENTIALS),
        client_options={"allow_http": True, "timeout": timedelta(minutes=10)},
        retry_config={"max_retries": 8, "retry_timeout": timedelta(minutes=3)},
    )


@contextmanager
def s3_errors(url: str) -> Iterator[None]:
    """Turn the library's errors, which quote whole responses, into one line."""
    from obstore import exceptions

    try:
        yield
    except (exceptions.PermissionDeniedError, exceptions.UnauthenticatedError):
        raise ReadError(
            f"Access to {url} was denied. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, "
            "on the workers too."
        ) from None
    except exceptions.BaseError as error:
        cause = str(error).splitlines()[0].partition("<")[0]
        raise ReadError(
            f"Cannot use {url} ({cause}). Check that the bucket exists, and check "
            "AWS_ENDPOINT_URL, AWS_REGION and the credentials."
        ) from None
