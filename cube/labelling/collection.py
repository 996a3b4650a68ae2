"""Label maps from a STAC collection."""

from typing import Any

import numpy as np

from ..common.errors import CubeError
from ..geo.date_line import search_boxes
from ..geo.grid import in_lon_lat
from ..sources.catalog import items
from ..sources.catalog.stac import Catalog
from ..sources.scenes.reader import Reader
from ..store.store import Store
from .rasters import RasterLabels


def from_collection(
    catalog: Catalog, collection: str, asset: str | None, store: Store, reader: Reader
) -> RasterLabels:
    """The collection's maps of the cube's region and year."""
    maps = _search(catalog, collection, store)
    key = _asset_key(maps, asset)
    maps = [each for each in maps if key in each.item["assets"]]
    hrefs = [items.asset_of(each, key).href for each in maps]
    described = catalog.collection(collection).get("item_assets", {}).get(key, {})
    described = described | maps[0].item["assets"][key]
    nodata = items.field(described, "nodata")
    (first,) = reader.open(hrefs[:1])
    return RasterLabels(
        hrefs,
        np.dtype(first.dtype),
        first.nodata if nodata is None else float(nodata),
        _class_names(described),
        reader,
        [items.footprint_of(each.item) for each in maps],
    )


def _search(catalog: Catalog, collection: str, store: Store) -> list[Any]:
    ground = in_lon_lat(store.outline.convex_hull, store.grid)
    interval = f"{store.year}-01-01T00:00:00Z/{store.year}-12-31T23:59:59Z"
    by_id = {}
    for bounds in search_boxes(ground):
        for each in catalog.items(collection, bounds, interval):
            is_of_year = items.time_of(each.item).year == store.year
            if is_of_year and items.footprint_of(each.item).intersects(ground):
                by_id[each.item["id"]] = each
    if not by_id:
        raise CubeError(f"The collection {collection} has no map of this region for {store.year}.")
    return [by_id[name] for name in sorted(by_id)]


def _asset_key(maps: list[Any], asset: str | None) -> str:
    keys = set()
    for each in maps:
        assets = each.item["assets"]
        keys.update(key for key in assets if "tiff" in assets[key].get("type", "tiff"))
    if asset is None and len(keys) == 1:
        return keys.pop()
    if asset is None or asset not in keys:
        raise CubeError(
            f"Say which asset holds the classes, with --asset: {', '.join(sorted(keys))}."
        )
    return asset


def _class_names(asset: dict[str, Any]) -> dict[int, str]:
    return {
        entry["value"]: entry.get("title") or entry.get("name") or entry["description"]
        for entry in asset.get("classification:classes", [])
    }
