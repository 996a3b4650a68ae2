"""The user's field boundaries, grouped into the tiles that are read together."""

import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import shapely
from pyproj import CRS

from ...common.console import note
from ...common.errors import CubeError
from ...common.file_options import WHOLE_FILE, FileOptions
from ...common.tables import column_named, is_parquet
from ...common.tables.headers import plain
from ...geo.projection import LON_LAT, transformer
from ...geo.stored_features import StoredFeatures
from ...geo.vectors import placed, read_stored
from ..register import REGISTER_CRS, ROW, name_in_table

METRES = 10
"""Parcels are read on the grid of Sentinel-2's finest bands."""
TILE_PIXELS = 1024
TILES_ACROSS_A_JOB = 4
MAX_PARCEL_PIXELS = 2048
_DENSE_SHARE = 0.6


@dataclass(frozen=True, eq=False)
class Tile:
    """The parcels whose middles lie in one square. Each is read whole, wherever it reaches."""

    epsg: int
    """Of the UTM zone that it lies in."""
    x: int
    y: int
    rows: np.ndarray
    """In the register."""
    shapes: np.ndarray
    """In longitude and latitude."""

    @property
    def name(self) -> str:
        return f"{self.epsg}_{self.x}_{self.y}"

    @property
    def crs(self) -> str:
        return f"EPSG:{self.epsg}"

    @cached_property
    def box(self) -> shapely.Polygon:
        return shapely.box(*shapely.total_bounds(self.shapes))


def neighbourhoods(tiles: list[Tile]) -> Iterator[list[Tile]]:
    """The tiles, in groups that are worth reading as one. Those of scattered parcels stay apart."""
    left = {tile.epsg: tile.x for tile in sorted(tiles, key=lambda tile: -tile.x)}
    top = {tile.epsg: tile.y for tile in sorted(tiles, key=lambda tile: -tile.y)}
    squares = defaultdict(list)
    for tile in tiles:
        column = (tile.x - left[tile.epsg]) // TILES_ACROSS_A_JOB
        row = (tile.y - top[tile.epsg]) // TILES_ACROSS_A_JOB
        squares[tile.epsg, column, row].append(tile)
    for square in squares.values():
        boxes = [tile.box for tile in square]
        around = shapely.box(*shapely.total_bounds(boxes))
        if shapely.area(boxes).sum() >= _DENSE_SHARE * around.area:
            yield square
        else:
            yield from ([tile] for tile in square)


def on_pixels(shapes: np.ndarray, crs: str) -> np.ndarray:
    """From degrees to the columns and rows of the 10 m grid that Sentinel-2 has in a UTM zone."""

    def convert(points: np.ndarray) -> np.ndarray:
        metres = np.column_stack(transformer(LON_LAT, crs).transform(*points.T))
        # Rounding undoes the trip through degrees, which would move edges off the pixel centres.
        return metres.round(4) / (METRES, -METRES)

    return shapely.transform(shapes, convert)


@dataclass(frozen=True)
class Fields:
    """A register of fields. Its frames are indexed by the register's rows."""

    register: StoredFeatures
    attributes: pd.DataFrame
    """For every row: `id`, and any of `label`, `declared`, `block` and `fold`."""
    parcels: pd.DataFrame
    """The same for the rows that have a shape, with `lon`, `lat` and `geometry` in degrees."""
    id_column: str | None

    @classmethod
    def read(
        cls,
        path: Path,
        id_column: str | None,
        label_column: str | None,
        options: FileOptions = WHOLE_FILE,
    ) -> Fields:
        register = read_stored(path, options)
        features = register.to_geopandas()
        columns = _roles(register.attributes.column_names, id_column, label_column)
        cells = {role: _plain(features.loc[:, name]) for role, name in columns.items()}
        if "id" not in cells:
            note(f"{path} has no `id` column, so parcels are numbered from 0. Or give --id-column.")
            cells = {"id": np.arange(len(features)), **cells}
        attributes = pd.DataFrame(cells, features.index)
        bad = attributes.id.isna() | attributes.id.duplicated()
        if bad.any():
            raise CubeError(
                f"{path}: the id '{attributes.id.to_numpy()[bad][0]}' is empty or repeated. "
                "Give each parcel its own, or name another column with --id-column."
            )
        shapes = placed(features.geometry.to_numpy(), register.crs, LON_LAT, path)
        has_shape = ~(shapely.is_missing(shapes) | shapely.is_empty(shapes))
        if not has_shape.any():
            raise CubeError(f"{path} has no features with a geometry.")
        if not has_shape.all():
            listed = ", ".join(map(str, attributes.id[~has_shape][:20]))
            note(f"Cannot observe {np.sum(~has_shape):,} parcels that have no geometry: {listed}.")
        lon, lat = shapely.get_coordinates(shapely.point_on_surface(shapes[has_shape])).T
        parcels = attributes.loc[has_shape].assign(lon=lon, lat=lat, geometry=shapes[has_shape])
        return cls(register, attributes, parcels, columns.get("id"))

    def tiles(self) -> list[Tile]:
        lon, lat = self.parcels[["lon", "lat"]].to_numpy().T
        codes = np.where(lat >= 0, 32601, 32701) + ((lon + 180) // 6 % 60).astype(int)
        tiles = []
        for code in np.unique(codes):
            zone = self.parcels.loc[codes == code]
            shapes = zone["geometry"].to_numpy()
            low, high = np.hsplit(shapely.bounds(on_pixels(shapes, f"EPSG:{code}")), 2)
            huge = ~((high - low) <= MAX_PARCEL_PIXELS).all(1)
            if huge.any():
                raise CubeError(
                    f"Parcel {zone['id'].to_numpy()[huge][0]} spans more than "
                    f"{MAX_PARCEL_PIXELS * METRES // 1000} km. Split it into its fields."
                )
            cells = pd.DataFrame(((low + high) / 2 // TILE_PIXELS).astype(int))
            for (x, y), members in cells.groupby([0, 1]).indices.items():  # pyright: ignore[reportGeneralTypeIssues]
                rows = zone.index.to_numpy()[members]
                tiles.append(Tile(int(code), int(x), int(y), rows, shapes[members]))
        return tiles

    def for_table(self, out: Path) -> tuple[pd.DataFrame, CRS | None]:
        """Every row with all the register's columns, and the CRS of `geometry` unless degrees."""
        rows = self.attributes.join(self.parcels[["lon", "lat", "geometry"]])
        columns = {ROW: pa.array(np.arange(len(rows)))}
        stored = self.register.attributes
        for name, cells in zip(stored.column_names, stored.columns, strict=True):
            if not name == self.id_column == "id":
                columns[name_in_table(name)] = _storable(cells, as_text=not is_parquet(out))
        crs = None
        if is_parquet(out):
            rows["geometry"] = self.register.shapes()
            crs = self.register.crs
        else:
            rows["geometry"] = rows["geometry"].where(rows["lon"].notna(), None)
            columns[REGISTER_CRS] = pa.array([self.register.crs.to_string()] * len(rows))
        return rows.join(pa.table(columns).to_pandas(types_mapper=pd.ArrowDtype)), crs


def _roles(header: list[str], id_column: str | None, label_column: str | None) -> dict[str, str]:
    """The register's column for each part that one can play."""
    named = {"id": id_column, "label": label_column, "declared": None, "block": None, "fold": None}
    columns = {}
    for role, name in named.items():
        if name or role in map(plain, header):
            columns[role] = column_named(name or role, header)
    return columns


def _storable(cells: pa.ChunkedArray, as_text: bool) -> pa.ChunkedArray | pa.Array:
    """Lists become JSON. Whole numbers with gaps would not stay whole in a spreadsheet."""
    if pa.types.is_nested(cells.type):
        texts = [cell and json.dumps(cell, default=str) for cell in cells.to_pylist()]
        return pa.array([text or None for text in texts], pa.string())
    if pa.types.is_dictionary(cells.type):
        return cells.cast(cells.type.value_type)
    return cells.cast(pa.string()) if as_text and pa.types.is_integer(cells.type) else cells


def _plain(column: pd.Series) -> pd.Series:
    """Whole numbers as such, even where gaps made them floats, and anything else as text."""
    column = column.convert_dtypes()
    whole = pd.api.types.is_integer_dtype(column) and not column.hasnans
    return column.astype("int64" if whole else "string")
