"""Reading GeoParquet, and points or shapes from a CSV, Excel or Parquet table."""

import json
from pathlib import Path

import geopandas
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import shapely
from pyproj import CRS

from ..common.errors import CubeError
from ..common.file_options import FileOptions
from ..common.tables import coordinates, is_parquet, pc
from ..common.tables.cells import CellReader, trimmed, without_formula_guard
from ..common.tables.formats import open_table
from ..common.tables.headers import find_column
from ..common.tables.reading import naming_bad_rows, selected_batches
from .projection import LON_LAT
from .stored_features import StoredFeatures

_AXES: tuple[str, str] = ("longitude", "latitude")


def read_table_features(path: Path, options: FileOptions) -> StoredFeatures:
    """All of a table's columns, unconverted, and each row's shape."""
    with open_table(path, coordinates.PLACE_NAMES, options) as file:
        header = file.header
        if not header:
            raise options.nothing_selected(path)
        geo = (pq.read_schema(path).metadata or {}).get(b"geo") if is_parquet(path) else None
        if not geo:
            _require_places(path, header)
        batches = selected_batches(path, file, range(len(header)), options)
        pieces = [pa.table([cells[n] for n in range(len(header))], header) for cells in batches]
    if not pieces:
        raise options.nothing_selected(path)
    table = pa.concat_tables(pieces)
    if geo:
        return _from_geoparquet(path, table, json.loads(geo))
    if not is_parquet(path):
        table = _tidied(table)
    positions = dict(zip(_AXES, coordinates.coordinate_columns(path, header) or (), strict=False))
    with naming_bad_rows(path, file, positions):
        return _with_shapes(path, table)


def _require_places(path: Path, header: list[str]) -> None:
    has_shapes = find_column(path, header, coordinates.GEOMETRY_NAMES) is not None
    if not has_shapes and coordinates.coordinate_columns(path, header) is None:
        raise CubeError(
            f"{path} has no coordinates. Name two columns longitude and latitude, or one WKT. "
            f"Its header reads: {', '.join(header)[:300]}."
        )


def _from_geoparquet(path: Path, table: pa.Table, geo: dict) -> StoredFeatures:
    name = geo["primary_column"]
    described = geo["columns"][name]
    crs = described.get("crs", LON_LAT)
    if crs is None:
        raise CubeError(f"{path} has no CRS. Set one on it.")
    if described["encoding"].upper() == "WKB":
        wkb = table[name].cast(pa.binary())
    else:
        extension = {"ARROW:extension:name": f"geoarrow.{described['encoding']}"}
        schema = pa.schema([table.field(name).with_metadata(extension)])
        shapes = geopandas.GeoDataFrame.from_arrow(pa.table([table[name]], schema=schema)).geometry
        wkb = pa.chunked_array([pa.array(shapely.to_wkb(shapes.to_numpy()), pa.binary())])
    # The boxes that speed up spatial filters, and pandas' row numbers, are not the user's columns.
    boxes = described.get("covering", {}).get("bbox", {}).get("xmin", [None])[0]
    kept = [each for each in table.column_names if each not in (name, boxes, "__index_level_0__")]
    return StoredFeatures(table.select(kept), wkb, CRS.from_user_input(crs), path)


def _tidied(table: pa.Table) -> pa.Table:
    """A spreadsheet without its empty rows, and with a name of its own for each used column."""
    columns: dict[str, pa.Array] = {}
    filled = np.zeros(len(table), bool)
    for number, (name, chunks) in enumerate(zip(table.column_names, table.columns, strict=True), 1):
        column = chunks.combine_chunks()
        has_value = pc.is_valid(trimmed(column, "key"))
        if pa.types.is_string(column.type):
            column = pc.if_else(has_value, without_formula_guard(column), None)
        name = name.strip(' \t\xa0\u200b\ufeff"')
        if not name and not pc.any(has_value).as_py():
            continue
        if not name or name in columns:
            name = f"{name or 'column'}_{number}"
        columns[name] = column
        filled |= has_value.to_numpy(zero_copy_only=False)
    return pa.table(columns).filter(filled)


def _with_shapes(path: Path, table: pa.Table) -> StoredFeatures:
    """A column of shapes is preferred to coordinates, unless it is empty or projected."""
    header = table.column_names
    position = find_column(path, header, coordinates.GEOMETRY_NAMES)
    lon_lat = coordinates.coordinate_columns(path, header)
    shapes = np.full(len(table), None)
    if position is not None:
        shapes = coordinates.read_shapes(path, table[position].combine_chunks(), header[position])
    lon, lat = shapely.get_coordinates(shapes).T
    if lon_lat and not (len(lon) and coordinates.are_degrees(lon, lat).all()):
        reader = CellReader(path)
        lon, lat = (
            np.asarray(coordinates.read_degrees(reader, table[at].combine_chunks(), axis))
            for at, axis in zip(lon_lat, _AXES, strict=True)
        )
        shapes = np.asarray(shapely.points(lon, lat))
        shapes[np.isnan(lon + lat)] = None
    elif position is not None:
        table = table.remove_column(position)
    coordinates.check_degrees(path, lon, lat)
    wkb = pa.chunked_array([pa.array(shapely.to_wkb(shapes), pa.binary())])
    return StoredFeatures(table, wkb, CRS(LON_LAT), path)
