"""Label sources. Each gives whole-number codes on a window of the cube's grid."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from ..common.errors import CubeError, unknown
from ..common.http import redacted
from ..geo.grid import box, in_lon_lat, rasterize
from ..geo.projection import moved
from ..geo.rasters import class_names, open_raster, place_of, read_window
from ..geo.vectors import read_vectors
from ..geo.warp import Lattice, Warp
from ..geo.window import Window
from ..sources.catalog import items
from ..sources.catalog.stac import Catalog
from ..sources.scenes.reader import Reader
from ..store.store import Store

# Codes that no source holds.
UNLABELLED = np.iinfo(np.int32).min
UNKNOWN = UNLABELLED + 1
"""Beyond the source's extent, or claimed by two classes: not even --background labels it."""

_WINDOW = 2048
_USUAL_COLUMNS = ("class", "label", "crop")


@dataclass
class Rasters:
    """Local files of any format that GDAL reads, or remote GeoTIFFs. Earlier ones win."""

    hrefs: list[str]
    nodata: float | None
    reader: Reader | None = None
    footprints: list[BaseGeometry] = field(default_factory=list)
    names: dict[int, str] = field(default_factory=dict)

    def near(self, store: Store, tile: Window) -> "Rasters":
        if not self.footprints:
            return self
        ground = in_lon_lat(box(tile.padded(256)), store.grid)
        touching = shapely.intersects(ground, self.footprints)
        hrefs = [href for href, touches in zip(self.hrefs, touching, strict=True) if touches]
        return Rasters(hrefs, self.nodata, self.reader)

    def read(self, target: Lattice, tile: Window) -> np.ndarray:
        codes = np.full(tile.shape, UNKNOWN, np.int32)
        for href in self.hrefs:
            for part in tile.tiles(_WINDOW):
                if (found := self._read(href, target, part)) is not None:
                    known = codes[part.within(tile)]
                    np.copyto(known, found, where=(known <= UNKNOWN) & (found != UNKNOWN))
        return codes

    def _read(self, href: str, target: Lattice, part: Window) -> np.ndarray | None:
        if self.reader:
            (tiff,) = self.reader.open([href])
            warp = Warp(tiff.lattice, target, part)
            held = warp.source_window & tiff.window
            pixels = self.reader.windows([(tiff, held)])[0]
        else:
            with open_raster(href) as raster:
                lattice, place = place_of(raster)
                warp = Warp(lattice, target, part)
                held = warp.source_window & place
                pixels = read_window(raster, held.within(place)) if held.pixels else np.empty(0)
        if not held.pixels:
            return None
        missing = np.isnan(pixels) | (pixels == self.nodata)
        if pixels.dtype.kind == "f":
            pixels = np.where(missing, 0, pixels)
            if (pixels != np.rint(pixels)).any() or np.abs(pixels).max() > 2e9:
                raise CubeError(f"{redacted(href)} holds fractions, not classes. Give a class map.")
        codes = np.full(warp.source_window.shape, UNKNOWN, np.int32)
        codes[held.within(warp.source_window)] = pixels
        np.copyto(codes[held.within(warp.source_window)], UNLABELLED, where=missing)
        return warp(codes)


@dataclass
class Shapes:
    """Polygons label the pixels whose centres they hold; a point labels the pixel under it."""

    shapes: np.ndarray
    """In pixel coordinates."""
    codes: np.ndarray
    names: dict[int, str]

    @cached_property
    def _tree(self) -> shapely.STRtree:
        return shapely.STRtree(self.shapes)

    def near(self, store: Store, tile: Window) -> "Shapes":
        touching = self._tree.query(box(tile))
        return Shapes(self.shapes[touching], self.codes[touching], {})

    def read(self, target: Lattice, tile: Window) -> np.ndarray:
        order = np.argsort(self.codes, kind="stable")
        pairs = list(zip(self.shapes[order], self.codes[order].tolist(), strict=True))
        highest, lowest = (
            rasterize(pairs, tile, UNLABELLED),
            rasterize(pairs[::-1], tile, UNLABELLED),
        )
        return np.where(highest == lowest, highest, UNKNOWN)


def is_raster(path: Path) -> bool:
    if path.suffix.lower() in (".tif", ".tiff"):
        return True
    if path.suffix.lower() in (".csv", ".txt", ".tsv"):
        return False
    try:
        with open_raster(path):
            return True
    except CubeError:
        return False


def from_raster(path: Path) -> Rasters:
    with open_raster(path) as raster:
        place_of(raster)
        if raster.count != 1:
            raise CubeError(
                f"{path} has {raster.count} bands. Give a map with one band of classes."
            )
        return Rasters([str(path)], raster.nodata, names=class_names(raster.tags(1)))


def from_vectors(path: Path, column: str | None, store: Store) -> Shapes:
    features = read_vectors(path, store.manifest.crs)
    columns = {str(c).casefold(): c for c in features.columns if c != features.geometry.name}
    guesses = [name for name in _USUAL_COLUMNS if name in columns] or list(columns)
    if column is None and len(guesses) != 1:
        raise CubeError(
            f"Say which column of {path} holds the class, with --column. "
            f"It has: {', '.join(map(str, columns.values())) or 'none'}."
        )
    if (chosen := (column or guesses[0]).strip().casefold()) not in columns:
        raise unknown("column", column, map(str, columns.values()))
    features = features.loc[features[columns[chosen]].notna()]
    values = [_text(value) for value in features[columns[chosen]]]
    names = sorted(set(values) - {""}, key=lambda name: (len(name) * name.isdecimal(), name))
    position = {name: code for code, name in enumerate(names)}
    codes = np.array([position.get(value, -1) for value in values], np.int32)
    shapes = moved(features.geometry.to_numpy(), ~store.grid.transform)
    kept = (codes >= 0) & ~shapely.is_empty(shapes)
    return Shapes(shapes[kept], codes[kept], dict(enumerate(names)))


def from_polygons(path: Path, store: Store) -> Shapes:
    """Every feature as code 1, whatever its columns say."""
    shapes = read_vectors(path, store.manifest.crs).geometry.to_numpy()
    return Shapes(moved(shapes, ~store.grid.transform), np.ones(len(shapes), np.int32), {})


def from_collection(
    catalog: Catalog, collection: str, asset: str | None, store: Store, reader: Reader
) -> Rasters:
    year = int(store.months()[-1][:4])
    ground = in_lon_lat(store.outline.convex_hull, store.grid)
    interval = f"{year}-01-01T00:00:00Z/{year}-12-31T23:59:59Z"
    found = [
        each
        for each in catalog.items(collection, ground.bounds, interval)
        if items.time_of(each.item).year == year
        and items.footprint_of(each.item).intersects(ground)
    ]
    keys = {
        key
        for each in found
        for key, a in each.item["assets"].items()
        if "tiff" in a.get("type", "tiff")
    }
    if not found:
        raise CubeError(f"The collection {collection} has no map of this region for {year}.")
    if (asset is None and len(keys) != 1) or (asset and asset not in keys):
        raise CubeError(
            f"Say which asset holds the classes, with --asset: {', '.join(sorted(keys))}."
        )
    key = asset or keys.pop()
    found = sorted((f for f in found if key in f.item["assets"]), key=lambda f: f.item["id"])
    assets = [items.asset_of(each, key) for each in found]
    described = catalog.collection(collection).get("item_assets", {}).get(key, {})
    described = described | found[0].item["assets"][key]
    nodata = items.field(described, "nodata")
    return Rasters(
        [each.href for each in assets],
        reader.open([assets[0].href])[0].nodata if nodata is None else float(nodata),
        reader,
        [items.footprint_of(each.item) for each in found],
        dict(_described_classes(described)),
    )


def _described_classes(asset: dict[str, Any]) -> Iterator[tuple[int, str]]:
    for entry in asset.get("classification:classes", []):
        yield entry["value"], entry.get("title") or entry.get("name") or entry["description"]


def _text(value: Any) -> str:
    """Whole numbers read the same whether a file stored them as integers or as floats."""
    whole = isinstance(value, float) and value.is_integer()
    return " ".join(str(int(value) if whole else value).split()).casefold()
