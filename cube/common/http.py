"""HTTP requests that time out, retry, and keep query strings (where tokens live) out of errors."""

import os
import random
import re
import time
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

import requests
from requests.adapters import HTTPAdapter
from urllib3.exceptions import HTTPError as TransportError

from .errors import ReadError

TIMEOUT_SECONDS = (10, 60)
FIRST_WAIT_SECONDS = 0.2
LONGEST_WAIT_SECONDS = 120
ATTEMPTS = 9
CONNECTIONS = 32
# A refusal is asked again too: tokens expire, and caches briefly answer 404.
_ATTEMPTS_WHEN_REFUSED = 4

Result = TypeVar("Result")


class StatusError(ReadError):
    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class Truncated(Exception):
    """The answer ended early or made no sense, which another try may mend."""


def is_http(href: str) -> bool:
    return href.lower().startswith(("http://", "https://"))


def redacted(href: str) -> str:
    """`href` without credentials or a query string."""
    if "://" not in href:
        return href
    return re.sub(r"://[^/?]*@", "://", href).partition("?")[0]


@cache
def _session(process: int) -> requests.Session:
    session = requests.Session()
    for scheme in ("http://", "https://"):
        session.mount(scheme, HTTPAdapter(pool_maxsize=2 * CONNECTIONS))
    # Proxies and certificates are looked up once per host, in `_environment`.
    session.trust_env = False
    return session


@cache
def _environment(origin: str) -> dict[str, Any]:
    return dict(requests.Session().merge_environment_settings(origin, {}, True, None, None))


def request(
    url: str,
    read: Callable[[requests.Response], Result],
    *,
    method: str = "GET",
    sign: Callable[[str, str | None], str] | None = None,
    attempts: int | None = None,
    **options: Any,
) -> Result:
    """Send a request and `read` its answer, trying again if either fails.

    `sign(url, refused)` gives the URL to send; `refused` is the last one, if the server denied it.
    """
    refused, refusals = None, 0
    for attempt in range(1, (attempts or ATTEMPTS) + 1):
        sent = sign(url, refused) if sign else url
        status, refused = None, None
        wait = FIRST_WAIT_SECONDS * 2 ** (attempt - 1) * random.uniform(0.75, 1.25)
        try:
            settings = _environment("/".join(url.split("/")[:3])) | options
            session = _session(os.getpid())
            with session.request(method, sent, timeout=TIMEOUT_SECONDS, **settings) as response:
                if response.status_code < 300:
                    return read(response)
                status = response.status_code
                cause = f"HTTP {status} {response.reason}"
                if (asked := response.headers.get("Retry-After", "")).isdecimal():
                    wait = max(wait, int(asked))
        except (requests.RequestException, TransportError, Truncated) as error:
            cause = _cause(error)
        if status in (401, 403):
            refused = sent
        refusals += status is not None and status < 500 and status not in (408, 429)
        if attempt == (attempts or ATTEMPTS) or refusals == _ATTEMPTS_WHEN_REFUSED:
            message = f"Cannot read {redacted(url)}: {cause}, after {attempt} tries."
            raise StatusError(message, status)
        time.sleep(min(wait, LONGEST_WAIT_SECONDS))
    raise AssertionError("unreachable")


def _cause(error: Exception) -> str:
    """In our own words: the libraries' messages quote the whole URL."""
    if isinstance(error, Truncated):
        return str(error)
    if isinstance(error, requests.exceptions.SSLError):
        return "the secure connection failed"
    if "timed out" in str(error).lower():
        return "no answer in time"
    return "the connection failed"


def read_json(response: requests.Response) -> Any:
    try:
        return response.json()
    except ValueError:
        raise Truncated("the answer is not JSON") from None
