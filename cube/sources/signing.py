"""Planetary Computer's tokens: fetched at read time, one per container."""

import os
import re
from datetime import UTC, datetime, timedelta
from threading import Lock

from ..common import http

TOKEN_SERVICE = "https://planetarycomputer.microsoft.com/api/sas/v1/token"
_CONTAINER = re.compile(r"https://(\w+)\.blob\.core\.windows\.net/([a-z0-9-]+)/")
_RENEW_BEFORE = timedelta(minutes=2)

_tokens: dict[tuple[str, str], tuple[str, datetime]] = {}
_lock = Lock()


def sign(url: str, refused: str | None = None) -> str:
    """`url` with a live token in place of any that it carries. Only for the service's own files."""
    match = _CONTAINER.match(url)
    if not match:
        return url
    container = (match[1], match[2])
    with _lock:
        token, renew_at = _tokens.get(container, ("", datetime.min.replace(tzinfo=UTC)))
        if datetime.now(UTC) >= renew_at or (refused and refused.endswith(f"?{token}")):
            token, _ = _tokens[container] = _new_token(*container)
    return f"{url.partition('?')[0]}?{token}"


def _new_token(account: str, container: str) -> tuple[str, datetime]:
    key = os.environ.get("PC_SDK_SUBSCRIPTION_KEY")
    answer = http.request(
        f"{TOKEN_SERVICE}/{account}/{container}",
        http.read_json,
        headers={"Ocp-Apim-Subscription-Key": key} if key else {},
        allow_redirects=False,  # A redirect would carry the key to another host.
    )
    now = datetime.now(UTC)
    expiry = datetime.fromisoformat(answer["msft:expiry"])
    # With a wrong clock every token looks spent; use it until the server says so.
    return answer["token"], max(expiry - _RENEW_BEFORE, now + timedelta(seconds=30))
