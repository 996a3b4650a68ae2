"""Every item that a STAC API holds for a search, although servers drop links and fail on size."""

import json
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from pystac_client import ItemSearch
from pystac_client.stac_api_io import StacApiIO

from ...common import http
from ...common.errors import CubeError, ReadError

PAGE_SIZES = (100, 25, 5)
# An oversized page comes back as a bare server error.
_TOO_LARGE = (413, 500, 502, 504)
# Servers may cap a page below what was asked, without saying so.
_USUAL_CAPS = (10, 20, 25, 50)
_PAGE_FOR_ONE_MOMENT = 1000
_STALE_PAGES = 5
_SECOND = timedelta(seconds=1)

type Json = dict[str, Any]


@dataclass(frozen=True)
class Search:
    url: str
    method: str
    collection: str
    bbox: tuple[float, ...]
    query: Json | None

    def items(self, start: datetime, end: datetime) -> list[Json]:
        for size in PAGE_SIZES[:-1]:
            try:
                return list(self._all(start, end, size).values())
            except http.StatusError as error:
                if error.status not in _TOO_LARGE:
                    raise
        return list(self._all(start, end, PAGE_SIZES[-1]).values())

    def _all(self, start: datetime, end: datetime, size: int) -> dict[str, Json]:
        """Where pages may be missing, the interval is cut at its middle item and searched again."""
        if start > end:
            return {}
        items, matched, may_be_cut = self._pages(start, end, size)
        times = sorted(time for time in map(_time, items.values()) if time and start <= time <= end)
        if may_be_cut and times:
            middle = times[len(times) // 2]
            before = max(start, middle - _SECOND)
            after = min(end, middle + _SECOND)
            items |= self._pages(before, after, _PAGE_FOR_ONE_MOMENT)[0]
            items |= self._all(start, middle - _SECOND, size)
            items |= self._all(middle + _SECOND, end, size)
        if may_be_cut and len(items) < matched:
            raise ReadError(
                f"{http.redacted(self.url)} sent {len(items)} of {matched} items. Try again later."
            )
        return items

    def _pages(
        self, start: datetime, end: datetime, size: int
    ) -> tuple[dict[str, Json], int, bool]:
        """The items, the server's count or 0, and whether more pages may have been due."""
        can_shrink = size in PAGE_SIZES[:-1]
        search = ItemSearch(
            self.url,
            method=self.method,
            stac_io=PageClient(_TOO_LARGE if can_shrink else ()),
            collections=[self.collection],
            bbox=list(self.bbox),
            # Full timestamps: some servers end a date-only interval as its last day begins.
            datetime=f"{_stamp(start)}/{_stamp(end)}",
            query=self.query,
            limit=size,
        )
        items: dict[str, Json] = {}
        matched = 0
        received = 0
        stale = 0
        ends_full = False
        for page in search.pages_as_dicts():
            known = len(items)
            items |= {item["id"]: item for item in page["features"]}
            count = len(page["features"])
            received += count
            matched = matched or page.get("numberMatched") or page.get("context", {}).get("matched")
            links_onward = any(link.get("rel") == "next" for link in page.get("links", []))
            ends_full = not links_onward and (count >= size or count in _USUAL_CAPS)
            stale = stale + 1 if len(items) == known else 0
            if stale == _STALE_PAGES:
                raise ReadError(f"{http.redacted(self.url)} keeps sending one page. Try later.")
        return items, matched or 0, received < matched if matched else ends_full


def _stamp(time: datetime) -> str:
    return time.isoformat().replace("+00:00", "Z")


def _time(item: Json) -> datetime | None:
    """None for an invalid item, which the caller reports."""
    try:
        time = datetime.fromisoformat(item["properties"]["datetime"])
    except KeyError, TypeError, ValueError:
        return None
    return time if time.tzinfo else None


class PageClient(StacApiIO):
    """pystac-client's paging over our requests, which time out and retry."""

    def __init__(self, give_up_soon_on: tuple[int, ...] = ()) -> None:
        super().__init__()
        self._give_up_soon_on = give_up_soon_on

    def read_json(self, source: Any, *args: Any, **kwargs: Any) -> Json:
        href = getattr(source, "href", source)
        if not http.is_http(href):
            raise CubeError(f"The catalog's next page is '{http.redacted(href)}', which is no URL.")
        return json.loads(self.read_text(source, *args, **kwargs))

    def request(
        self,
        href: str,
        method: str | None = None,
        headers: dict[str, str] | None = None,
        parameters: Json | None = None,
    ) -> str:
        body: Json = {"json" if method == "POST" else "params": parameters}
        return http.request(
            href,
            _page_text,
            method=method or "GET",
            give_up_soon_on=self._give_up_soon_on,
            headers=headers,
            **body,
        )


def _page_text(response: Any) -> str:
    # pystac-client would take any other answer for the end of the results.
    if not {"features", "collections"} & set(http.read_json(response)):
        raise http.Truncated("the answer is not a page of results")
    return response.content.decode()
