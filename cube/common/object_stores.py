"""S3, Azure and Google storage by URL, configured by each cloud's usual variables."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import timedelta
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

from .errors import CubeError, ReadError

if TYPE_CHECKING:
    from obstore.store import ObjectStore


class _Cloud(NamedTuple):
    prefix: str
    """Of its environment variables."""
    credentials: tuple[str, ...]
    """Any of these variables means that requests are signed. Errors name the first."""
    settings: str


_S3 = _Cloud(
    "AWS_",
    (
        "AWS_ACCESS_KEY_ID",
        "AWS_WEB_IDENTITY_TOKEN_FILE",
        "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
        "AWS_CONTAINER_CREDENTIALS_FULL_URI",
        "AWS_METADATA_ENDPOINT",
    ),
    "AWS_ENDPOINT_URL, AWS_REGION",
)
_AZURE = _Cloud(
    "AZURE_",
    (
        "AZURE_STORAGE_ACCOUNT_KEY",
        "AZURE_STORAGE_ACCESS_KEY",
        "AZURE_STORAGE_SAS_KEY",
        "AZURE_STORAGE_SAS_TOKEN",
        "AZURE_STORAGE_TOKEN",
        "AZURE_STORAGE_USE_EMULATOR",
        "AZURE_CLIENT_ID",
        "AZURE_USE_AZURE_CLI",
    ),
    "AZURE_STORAGE_ACCOUNT_NAME",
)
_GOOGLE = _Cloud(
    "GOOGLE_",
    ("GOOGLE_APPLICATION_CREDENTIALS", "GOOGLE_SERVICE_ACCOUNT", "GOOGLE_SERVICE_ACCOUNT_KEY"),
    "its name",
)
_CLOUDS = {"s3": _S3, "az": _AZURE, "abfs": _AZURE, "abfss": _AZURE, "gs": _GOOGLE}

_bucket_regions: dict[str, str] = {}


class ConditionFailed(CubeError):
    """Someone else wrote an object first."""


def is_object_url(href: str) -> bool:
    scheme, separator, _ = href.partition("://")
    return bool(separator) and scheme in _CLOUDS


def object_store(url: str, config: Mapping[str, Any] | None = None) -> ObjectStore:
    """The store at a bucket or prefix. `config` takes the place of the environment's settings."""
    cloud = _CLOUDS[url.partition("://")[0]]
    environment = sorted(item for item in os.environ.items() if item[0].startswith(cloud.prefix))
    # Without credentials, go anonymous: the library would ask the cloud's metadata service.
    settings: dict[str, Any] = {"skip_signature": not any(map(os.environ.get, cloud.credentials))}
    if cloud is _S3:
        settings["conditional_put"] = "etag"
    if _bucket(url) in _bucket_regions:
        settings["region"] = _bucket_regions[_bucket(url)]
    settings |= config or {}
    return _connect(url, tuple(settings.items()), tuple(environment), os.getpid())


def with_store[Result](
    url: str, action: Callable[[Any], Result], config: Mapping[str, Any] | None = None
) -> Result:
    """Do `action(store)`, following a bucket to its region. Errors become one line.

    A missing object raises FileNotFoundError.
    """
    from obstore import exceptions

    cloud = _CLOUDS[url.partition("://")[0]]
    region_before = _bucket_regions.get(_bucket(url))
    try:
        return action(object_store(url, config))
    except exceptions.AlreadyExistsError, exceptions.PreconditionError:
        raise ConditionFailed(f"Another process is writing to {url}.") from None
    except exceptions.PermissionDeniedError, exceptions.UnauthenticatedError:
        secret = " and AWS_SECRET_ACCESS_KEY" if cloud is _S3 else ""
        raise ReadError(
            f"Access to {url} was denied. Set {cloud.credentials[0]}{secret}, on the workers too."
        ) from None
    except exceptions.BaseError as error:
        elsewhere = cloud is _S3 and not config and re.search("(?i)redirect|region", str(error))
        if elsewhere and region_before is None and _find_region(url):
            return with_store(url, action)
        # The library quotes whole responses, and URLs with their tokens.
        cause = re.sub(r"\?\S*", "", str(error).splitlines()[0].partition("<")[0])
        raise ReadError(
            f"Cannot use {url} ({cause}). Check that the bucket exists, and check "
            f"{cloud.settings} and the credentials."
        ) from None


@lru_cache(maxsize=32)
def _connect(
    url: str, settings: tuple[tuple[str, Any], ...], environment: object, process: int
) -> ObjectStore:
    """The last two arguments only key the cache: a store is bound to both."""
    from obstore.store import from_url

    config: Any = dict(settings)
    return from_url(
        url,
        config=config,
        client_options={"allow_http": True, "timeout": timedelta(minutes=10)},
        retry_config={"max_retries": 8, "retry_timeout": timedelta(minutes=3)},
    )


def _bucket(url: str) -> str:
    return url.split("/")[2]


def _find_region(url: str) -> bool:
    """S3 names a bucket's region in every answer about it, which obstore does not pass on."""
    import requests

    bucket = _bucket(url)
    endpoint = os.environ.get("AWS_ENDPOINT_URL") or "https://s3.amazonaws.com"
    with suppress(requests.RequestException, KeyError):
        answer = requests.head(f"{endpoint.rstrip('/')}/{bucket}", timeout=10)
        _bucket_regions[bucket] = answer.headers["x-amz-bucket-region"]
    return bucket in _bucket_regions
