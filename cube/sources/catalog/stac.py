"""Raw items from a STAC API or a static catalog."""

import json
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urljoin, urlsplit
from urllib.request import url2pathname

from pystac_client import ItemSearch
from pystac_client.stac_api_io import StacApiIO

from ...common import http
from ...common.errors import CubeError, ReadError, unknown
from ..ranges import is_remote, read_range

PROVIDERS = {
    "planetary-computer": "https://planetarycomputer.microsoft.com/api/stac/v1",
    "earth-search": "https://earth-search.aws.element84.com/v1",
}
PAGE_SIZES = (100, 25, 5)
_ATTEMPTS_AT_FIRST_CONTACT = 5
_LARGEST_DOCUMENT = 1024**3
_STALE_PAGES = 5

Json = dict[str, Any]


class Found(NamedTuple):
    item: Json
    base: str
    """What the item's relative links start from."""


def locate(catalog: str | Path) -> str:
    """The URL or absolute path that a user's CATALOG stands for."""
    text = str(catalog).strip()
    if text.lower() in PROVIDERS:
        return PROVIDERS[text.lower()]
    if is_remote(text):
        return text
    path = Path(resolve(text, "") if text.startswith("file:") else text).expanduser().resolve()
    candidates = [path, path / "catalog.json", path / "collection.json"]
    if found := next(filter(Path.is_file, candidates), None):
        return str(found)
    raise CubeError(
        f"{unknown('catalog', http.redacted(text), PROVIDERS)} Or give a STAC API's URL, or the "
        "URL or path of a catalog.json that exists."
    )


def resolve(href: str, base: str) -> str:
    """An absolute link. What came from the network may not name a local file."""
    if is_remote(href):
        return href
    if is_remote(base):
        scheme, _, rest = base.partition("://")
        if not urlsplit(href).scheme:  # `urljoin` does not know s3://.
            return f"{scheme}:{urljoin(f'http://{rest}', href).removeprefix('http:')}"
    elif href.startswith("file:"):
        return url2pathname(urlsplit(href).path)
    elif "://" not in href and not href.startswith("/vsi"):
        return str(Path(base).parent / href)
    raise CubeError(
        f"The catalog links to '{http.redacted(href)}'. Links must be http(s) or s3 URLs; only a "
        "catalog on this computer may name local files."
    )


class Catalog:
    def __init__(self, catalog: str | Path) -> None:
        self.href = locate(catalog)
        try:
            self.root = _read(self.href, _ATTEMPTS_AT_FIRST_CONTACT)
        except ReadError as error:
            raise ReadError(f"{error} Check --catalog and the network.") from None
        if not {"links", "features", "assets"} & self.root.keys():
            raise CubeError(f"{http.redacted(self.href)} is not a STAC catalog. Check --catalog.")
        self._searches = _links(self.root, "search") if http.is_http(self.href) else []

    @property
    def is_api(self) -> bool:
        return bool(self._searches)

    def collection(self, name: str) -> Json:
        if self.is_api:
            return _read(f"{self.href.rstrip('/')}/collections/{name}")
        if name not in self._walked[1]:
            raise unknown("collection", name, self._walked[1])
        return self._walked[1][name]

    @cached_property
    def collections(self) -> list[str]:
        if not self.is_api:
            return sorted({found.item.get("collection") or "" for found in self._walked[0]})
        listing = [link["href"] for link in _links(self.root, "data")]
        url = resolve(listing[0], self.href) if listing else f"{self.href.rstrip('/')}/collections"
        return [each["id"] for page in _Client().get_pages(url) for each in page["collections"]]

    def items(
        self, collection: str, bbox: tuple[float, ...], interval: str, query: Json | None = None
    ) -> Iterator[Found]:
        """At least the matching items; callers filter again, since servers differ."""
        if not self.is_api:
            yield from (
                f for f in self._walked[0] if (f.item.get("collection") or "") == collection
            )
            return
        # A server that does not declare the query extension may answer one with nothing.
        declared = any(uri.endswith("item-search#query") for uri in self.root.get("conformsTo", []))
        items: list[Json] = []
        for size in PAGE_SIZES:
            try:
                items = self._search(collection, bbox, interval, query if declared else None, size)
                break
            except http.StatusError as error:
                # An oversized page comes back as a bare server error.
                if size == PAGE_SIZES[-1] or error.status not in (413, 500, 502, 504):
                    raise
        for item in items:
            own = [link["href"] for link in _links(item, "self") if http.is_http(link["href"])]
            yield Found(item, own[0] if own else f"{self.href.rstrip('/')}/")

    def _search(
        self, collection: str, bbox: tuple[float, ...], interval: str, query: Json | None, size: int
    ) -> list[Json]:
        link = max(self._searches, key=lambda link: link.get("method") == "POST")
        search = ItemSearch(
            resolve(link["href"], self.href),
            method=link.get("method", "GET"),
            stac_io=_Client(None if size == PAGE_SIZES[-1] else _ATTEMPTS_AT_FIRST_CONTACT),
            collections=[collection],
            bbox=list(bbox),
            datetime=interval,
            query=query,
            limit=size,
        )
        items: dict[str, Json] = {}
        matched = received = stale = 0
        for page in search.pages_as_dicts():
            known = len(items)
            items |= {item["id"]: item for item in page["features"]}
            received += len(page["features"])
            matched = matched or page.get("numberMatched") or 0
            stale = stale + 1 if len(items) == known else 0
            if stale == _STALE_PAGES:
                raise ReadError(f"{http.redacted(self.href)} keeps sending one page. Try later.")
        if received < matched:
            raise ReadError(
                f"{http.redacted(self.href)} sent {received} of {matched} items. Try again later."
            )
        return list(items.values())

    @cached_property
    def _walked(self) -> tuple[list[Found], dict[str, Json]]:
        items, collections = [], {}
        level, seen = [(self.href, self.root, "")], {self.href}
        with ThreadPoolExecutor(http.CONNECTIONS if is_remote(self.href) else 1) as pool:
            while level:
                below: dict[str, str] = {}
                for href, document, collection in level:
                    if document.get("type") == "Collection":
                        collection = document["id"]
                        collections[collection] = document
                    held = [document] if "properties" in document else document.get("features", [])
                    items += [Found({"collection": collection} | item, href) for item in held]
                    for link in _links(document, "child") + _links(document, "item"):
                        target = resolve(link["href"], href)
                        below[target if is_remote(target) else str(Path(target).resolve())] = (
                            collection
                        )
                fresh = [href for href in below if href not in seen]
                seen.update(fresh)
                level = [
                    (h, d, below[h]) for h, d in zip(fresh, pool.map(_read, fresh), strict=True)
                ]
        return items, collections


class _Client(StacApiIO):
    """pystac-client's paging over our requests, which time out and retry."""

    def __init__(self, attempts: int | None = None) -> None:
        super().__init__()
        self._attempts = attempts

    def read_json(self, source: Any, *args: Any, **kwargs: Any) -> Json:
        if not http.is_http(href := getattr(source, "href", source)):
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
            attempts=self._attempts,
            headers=headers,
            **body,
        )


def _page_text(response: Any) -> str:
    # pystac-client would take any other answer for the end of the results.
    if not {"features", "collections"} & set(http.read_json(response)):
        raise http.Truncated("the answer is not a page of results")
    return response.content.decode()


def _links(document: Json, relation: str) -> list[Json]:
    return [link for link in document.get("links", []) if link.get("rel") == relation]


def _read(href: str, attempts: int | None = None) -> Json:
    if http.is_http(href):
        document = http.request(href, http.read_json, attempts=attempts)
    else:
        try:
            document = json.loads(read_range(href, 0, _LARGEST_DOCUMENT)[0])
        except ValueError:
            document = None
    if not isinstance(document, dict):
        raise CubeError(f"{http.redacted(href)} is not a STAC document. Check the catalog.")
    return document
