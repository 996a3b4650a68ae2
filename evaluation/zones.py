"""Named zones from a vector file, such as counties. They may overlap."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import shapely

from ..cube.common.errors import CubeError
from ..cube.common.file_options import WHOLE_FILE, FileOptions
from ..cube.common.tables import column_named
from ..cube.geo.grid import box
from ..cube.geo.projection import moved
from ..cube.geo.scan_line import pixel_runs
from ..cube.geo.vectors import placed, read_register
from ..cube.geo.warp import Lattice
from ..cube.geo.window import Window
from .row_spans import RowSpans

if TYPE_CHECKING:
    from geopandas import GeoDataFrame

WHOLE_MAP = "(whole map)"
"""Stands for a zone's name in tables, on the rows that give the totals."""
_NO_NAME = "(no name)"
_BATCH_PIXELS = 8_000_000


@dataclass
class ZoneShapes:
    """Polygons in a grid's pixel coordinates, in the order of their zones."""

    shapes: np.ndarray
    zone: np.ndarray

    @cached_property
    def _tree(self) -> shapely.STRtree:
        return shapely.STRtree(self.shapes)

    def near(self, tile: Window) -> ZoneShapes:
        """Those that may touch a tile, cut down to it."""
        touching = np.sort(self._tree.query(box(tile)))
        shapes = self.shapes[touching]
        left, top, right, bottom = shapely.bounds(shapes).T
        crosses = (left < tile.left) | (top < tile.top) | (right > tile.right)
        crosses |= bottom > tile.bottom
        shapes[crosses] = shapely.intersection(shapes[crosses], box(tile))
        has_area = shapely.area(shapes) > 0
        return ZoneShapes(shapes[has_area], self.zone[touching][has_area])

    def spans(self, tile: Window) -> Iterator[RowSpans]:
        """The pixels whose centres each zone holds, a few zones at a time. Call `near` first."""
        sizes = shapely.area(self.shapes)
        before = np.cumsum(sizes) - sizes
        batch_of = before[np.searchsorted(self.zone, self.zone)] // _BATCH_PIXELS
        for batch in np.unique(batch_of):
            chosen = batch_of == batch
            shape, rows, starts, ends = pixel_runs(self.shapes[chosen])
            row_starts = (rows - tile.top) * tile.shape[1] - tile.left
            spans = RowSpans(self.zone[chosen][shape], row_starts + starts, row_starts + ends)
            yield _without_overlaps(spans, tile.pixels)

    def holding(self, rows: np.ndarray, columns: np.ndarray) -> dict[int, np.ndarray]:
        """For each zone that has any, which of these pixels it holds."""
        pixel, shape = self._tree.query(shapely.points(columns + 0.5, rows + 0.5), "intersects")
        groups: Any = pd.Series(pixel).groupby(self.zone[shape]).indices
        return {zone: np.unique(pixel[members]) for zone, members in groups.items()}


@dataclass
class Zones:
    path: Path
    names: list[str]
    features: GeoDataFrame
    """In the file's own CRS, with each feature's position among the names as `zone`."""

    @classmethod
    def read(
        cls, path: str | Path | None, column: str | None, options: FileOptions = WHOLE_FILE
    ) -> Zones | None:
        """The zones of `--zones` and `--column`. Features of one name make one zone."""
        if path is None:
            if column:
                raise CubeError("--column names a column of --zones. Give that file too.")
            return None
        path = Path(path).expanduser()
        features: Any = read_register(path, options)
        features = features[~(features.geometry.isna() | features.geometry.is_empty)]
        zone, names = pd.factorize(_names(features, column))
        features = features[[features.geometry.name]].assign(zone=zone)
        return cls(path, list(names), features.sort_values("zone", kind="stable"))

    def on(self, lattice: Lattice, whole: Window) -> ZoneShapes:
        """The zones on a grid, which at least one must touch."""
        shapes = self.features.geometry.to_numpy()
        on_ground = placed(shapes, self.features.crs, lattice.crs, self.path)
        shapes = moved(on_ground, ~lattice.transform)
        if (shapely.get_dimensions(self.features.geometry.to_numpy()) < 2).any():
            raise CubeError(f"{self.path} has features that are not polygons. Zones need an area.")
        if not shapely.intersects(box(whole), shapes).any():
            raise CubeError(
                f"No zone in {self.path} touches the map. Check their place and their CRS."
            )
        return ZoneShapes(shapes, self.features["zone"].to_numpy())

    def with_shapes(self, rows: pd.DataFrame) -> GeoDataFrame:
        """A table with a `zone` column of names, and each zone's shape in the file's own CRS."""
        from geopandas import GeoDataFrame

        features: Any = self.features
        if len(features) > len(self.names):
            features = features.set_geometry(features.make_valid(method="structure"))
            features = features.dissolve("zone")
        shapes = pd.Series(features.geometry.to_numpy(), self.names)
        return GeoDataFrame(rows, geometry=np.asarray(shapes[rows["zone"]]), crs=features.crs)


def _names(features: Any, column: str | None) -> pd.Series:
    columns = [name for name in features.columns if name != features.geometry.name]
    if column:
        values = features[column_named(column, columns)]
    else:
        # One that tells every zone apart, since merging two would go unnoticed.
        distinct = [name for name in columns if _is_distinct(features[name])]
        if not distinct:
            return pd.Series(features.index + 1).astype(str)
        values = features[min(distinct, key=_unlike_a_name)]
    names = values.convert_dtypes().astype("string").str.strip()
    return names.replace("", None).fillna(_NO_NAME)


def _is_distinct(values: pd.Series) -> bool:
    return not values.hasnans and values.astype(str).str.strip().is_unique


def _unlike_a_name(column: str) -> tuple[bool, bool]:
    return "name" not in str(column).casefold(), str(column).casefold() == "fid"


def _without_overlaps(spans: RowSpans, tile_pixels: int) -> RowSpans:
    """Features of one zone may overlap, and their shared pixels count once."""
    order = np.argsort(spans.zone * tile_pixels + spans.start, kind="stable")
    zone, start, end = (each[order] for each in spans)
    offset = zone * tile_pixels
    reached = np.maximum.accumulate(offset + end)
    start[1:] = np.maximum(start[1:], reached[:-1] - offset[1:])
    kept = start < end
    return RowSpans(zone[kept], start[kept], end[kept])
