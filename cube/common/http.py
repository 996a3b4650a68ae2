"""HTTP requests that time out, retry, and keep query strings (where tokens live) out of errors."""

from __future__ import annotations

import os
import random
import re
from collections import Counter
from collections.abc import Callable, Container
from functools import cache
from typing import TYPE_CHECKING, Any

import requests
from requests.adapters import HTTPAdapter
from requests.structures import CaseInsensitiveDict
from requests.utils import requote_uri
from urllib3.exceptions import HTTPError as TransportError

from .errors import ReadError

if TYPE_CHECKING:
    from tenacity import RetryCallState

TIMEOUT_SECONDS = (10, 60)
FIRST_WAIT_SECONDS = 0.2
ATTEMPTS = 11
"""With waits that double up to half a minute, these outlast an outage of 100 seconds."""
CONNECTIONS = 32
NO_CONNECTION = 0
"""The status of a request that reached no server."""
_FEW_ATTEMPTS = 4
_LONGEST_WAIT_FACTOR = 150
_LONGEST_ASKED_WAIT_SECONDS = 120
_PATIENCE_SECONDS = 360
# 202 promises the file for later; 408 and 429 ask for patience.
_PASSING_STATUSES = (202, 408, 429)


class StatusError(ReadError):
    """A request failed at every try. `status` is that of the last answer, if there was one."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class Truncated(Exception):
    """The answer ended early or made no sense, which another try may fix."""


class _FailedTry(Exception):
    def __init__(self, cause: str, status: int | None = None, asked_wait: int = 0) -> None:
        super().__init__(cause)
        self.status = status
        self.asked_wait = asked_wait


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


def request[Result](
    url: str,
    read: Callable[[requests.Response], Result],
    *,
    method: str = "GET",
    sign: Callable[[str, str | None], str] | None = None,
    give_up_soon_on: Container[int | None] = (),
    **options: Any,
) -> Result:
    """Send a request and `read` its answer, trying again if either fails.

    `sign(url, refused)` gives the URL to send; `refused` is the last one, if the server denied it.
    Refusals, and the statuses in `give_up_soon_on`, get only a few tries.
    """
    from tenacity import Retrying, retry_if_exception_type, stop_after_attempt, stop_after_delay

    refused = None
    tries: Counter[str] = Counter()

    def attempt() -> Result:
        nonlocal refused
        sent = sign(url, refused) if sign else url
        tries["all"] += 1
        try:
            return _send(method, sent, read, options)
        except _FailedTry as failure:
            refused = sent if failure.status in (401, 403) else None
            if _is_refusal(failure.status) or failure.status in give_up_soon_on:
                tries["hopeless"] += 1
            raise

    patience = stop_after_attempt(ATTEMPTS) | stop_after_delay(_PATIENCE_SECONDS)
    retrying = Retrying(
        retry=retry_if_exception_type(_FailedTry),
        wait=_wait,
        stop=lambda state: patience(state) or tries["hopeless"] == _FEW_ATTEMPTS,
        reraise=True,
    )
    try:
        return retrying(attempt)
    except _FailedTry as failure:
        message = f"Cannot read {redacted(url)}: {failure}, after {tries['all']} tries."
        raise StatusError(message, failure.status) from None


def _is_refusal(status: int | None) -> bool:
    """These are asked again too, briefly: tokens expire, and caches may answer 404 for a moment."""
    return status is not None and 200 < status < 500 and status not in _PASSING_STATUSES


def _wait(state: RetryCallState) -> float:
    factor = min(2 ** (state.attempt_number - 1), _LONGEST_WAIT_FACTOR)
    backoff = FIRST_WAIT_SECONDS * factor * random.uniform(0.75, 1.25)
    failure = state.outcome and state.outcome.exception()
    asked = failure.asked_wait if isinstance(failure, _FailedTry) else 0
    return max(backoff, min(asked, _LONGEST_ASKED_WAIT_SECONDS))


def _send[Result](
    method: str, url: str, read: Callable[[requests.Response], Result], options: dict[str, Any]
) -> Result:
    try:
        with _response(method, url, options) as response:
            if response.status_code in (200, 203, 206):
                return read(response)
            cause = f"HTTP {response.status_code} {response.reason}"
            if response.status_code < 300:
                cause = f"the server answered {cause} and sent no file"
            asked = response.headers.get("Retry-After", "")
            raise _FailedTry(cause, response.status_code, int(asked) if asked.isdecimal() else 0)
    except (requests.RequestException, TransportError, Truncated) as error:
        raise _in_our_words(error) from None


def _response(method: str, url: str, options: dict[str, Any]) -> requests.Response:
    session = _session(os.getpid())
    origin = "/".join(url.split("/")[:3])
    settings: dict[str, Any] = _environment(origin) | {"timeout": TIMEOUT_SECONDS}
    if "Range" in (options.get("headers") or {}) and "@" not in origin:
        # A build makes thousands of these, and the session's own work would triple their cost.
        bare = requests.PreparedRequest()
        bare.method = method
        bare.url = requote_uri(url)
        bare.headers = CaseInsensitiveDict(options["headers"] | {"User-Agent": "cropcube"})
        response = session.get_adapter(url).send(bare, **settings)
        if not response.is_redirect:
            return response
        response.close()
    return session.request(method, url, **settings | options)


def _in_our_words(error: Exception) -> _FailedTry:
    """The libraries' messages quote the whole URL."""
    if isinstance(error, Truncated):
        return _FailedTry(str(error))
    if isinstance(error, requests.exceptions.SSLError):
        return _FailedTry("the secure connection failed", NO_CONNECTION)
    if "timed out" in str(error).lower():
        return _FailedTry("no answer in time")
    return _FailedTry("the connection failed", NO_CONNECTION)


def read_json(response: requests.Response) -> Any:
    try:
        return response.json()
    except ValueError:
        raise Truncated("the answer is not JSON") from None
