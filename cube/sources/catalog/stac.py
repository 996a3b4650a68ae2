"""Raw items from a STAC API or a static catalog."""

import json
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urljoin, urlsplit
from urllib.request import url2pathname

from ...common import http
from ...common.errors import CubeError, ReadError, unknown
from ..providers import PROVIDERS, Provider
from ..ranges import is_remote, read_range

_LARGEST_DOCUMENT = 1024**3

type Json = dict[str, Any]


class CatalogItem(NamedTuple):
    item: Json
    base: str
    """What the item's relative links start from."""


class _Tree(NamedTuple):
    items: list[CatalogItem]
    collections: dict[str, Json]


def local_path(text: str) -> Path:
    return Path(resolve(text, "") if text.startswith("file:") else text).expanduser().resolve()


def locate(catalog: str | Path) -> str:
    """The URL or absolute path of the STAC document that a user's CATALOG stands for."""
    text = str(catalog).strip()
    if text.lower() in PROVIDERS:
        return PROVIDERS[text.lower()].url
    if is_remote(text):
        return text
    path = local_path(text)
    for candidate in (path, path / "catalog.json", path / "collection.json"):
        if candidate.is_file():
            return str(candidate)
    raise CubeError(
        f"{unknown('catalog', http.redacted(text), PROVIDERS)} Or give a STAC API's URL, or the "
        "path of a catalog.json, a product or a folder that exists."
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
        f"The catalog links to '{http.redacted(href)}'. Links must be http(s) or object-store "
        "URLs; only a catalog on this computer may name local files."
    )


class Catalog:
    """A STAC API, or a static catalog, collection or list of items."""

    def __init__(self, catalog: str | Path) -> None:
        self.href = locate(catalog)
        same_url = [each for each in PROVIDERS.values() if each.url == self.href.rstrip("/")]
        self.provider = same_url[-1] if same_url else Provider(name="", url=self.href)
        try:
            # A mistyped address should not be waited for, as a busy server is.
            self.root = _read(self.href, give_up_soon_on=(http.NO_CONNECTION,))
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
        if name not in self._tree.collections:
            raise unknown("collection", name, self._tree.collections)
        return self._tree.collections[name]

    @cached_property
    def collections(self) -> list[str]:
        if not self.is_api:
            return sorted({found.item.get("collection") or "" for found in self._tree.items})
        from .paging import PageClient

        listing = [link["href"] for link in _links(self.root, "data")]
        url = resolve(listing[0], self.href) if listing else f"{self.href.rstrip('/')}/collections"
        return [each["id"] for page in PageClient().get_pages(url) for each in page["collections"]]

    def items(
        self, collection: str, bbox: tuple[float, ...], interval: str, query: Json | None = None
    ) -> Iterator[CatalogItem]:
        """At least the matching items; callers filter again, since servers differ.

        `interval` is two full timestamps with a slash between them.
        """
        if not self.is_api:
            for found in self._tree.items:
                if (found.item.get("collection") or "") == collection:
                    yield found
            return
        from .paging import Search

        # A server that does not declare the query extension may answer one with nothing.
        declared = any(uri.endswith("item-search#query") for uri in self.root.get("conformsTo", []))
        link = max(self._searches, key=lambda link: link.get("method") == "POST")
        url = resolve(link["href"], self.href)
        search = Search(
            url, link.get("method", "GET"), collection, bbox, query if declared else None
        )
        start, end = map(datetime.fromisoformat, interval.split("/"))
        for item in search.items(start, end):
            own = [link["href"] for link in _links(item, "self") if http.is_http(link["href"])]
            yield CatalogItem(item, own[0] if own else f"{self.href.rstrip('/')}/")

    @cached_property
    def _tree(self) -> _Tree:
        """A static catalog, read level by level."""
        tree = _Tree([], {})
        documents = {self.href: self.root}
        collection_of = {self.href: ""}
        with ThreadPoolExecutor(http.CONNECTIONS if is_remote(self.href) else 1) as pool:
            while documents:
                below = []
                for href, document in documents.items():
                    collection = _add_to_tree(tree, href, document, collection_of[href])
                    for target in _children(href, document):
                        if target not in collection_of:
                            collection_of[target] = collection
                            below.append(target)
                documents = dict(zip(below, pool.map(_read, below), strict=True))
        return tree


def _add_to_tree(tree: _Tree, href: str, document: Json, collection: str) -> str:
    """Returns the collection of whatever lies below the document."""
    if document.get("type") == "Collection":
        collection = document["id"]
        tree.collections[collection] = document
    for item in [document] if "properties" in document else document.get("features", []):
        tree.items.append(CatalogItem({"collection": collection} | item, href))
    return collection


def _children(href: str, document: Json) -> Iterator[str]:
    for link in _links(document, "child") + _links(document, "item"):
        target = resolve(link["href"], href)
        yield target if is_remote(target) else str(Path(target).resolve())


def _links(document: Json, relation: str) -> list[Json]:
    return [link for link in document.get("links", []) if link.get("rel") == relation]


def _read(href: str, give_up_soon_on: tuple[int, ...] = ()) -> Json:
    if http.is_http(href):
        document = http.request(href, http.read_json, give_up_soon_on=give_up_soon_on)
    else:
        try:
            document = json.loads(read_range(href, 0, _LARGEST_DOCUMENT)[0])
        except ValueError:
            document = None
    if not isinstance(document, dict):
        raise CubeError(f"{http.redacted(href)} is not a STAC document. Check the catalog.")
    return document
