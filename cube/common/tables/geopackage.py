"""Writing GeoPackage and GeoJSON files through GDAL, and checking that they are whole."""

import sqlite3
import warnings
from collections.abc import Collection, Mapping
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import geopandas
import pandas as pd
import pyarrow as pa
import pyogrio

from .shape_table import ShapeTable

_OUR_LAYER = "Written by cropcube"


def foreign_layers(path: Path, names: Collection[str]) -> list[str]:
    """The layers of a GeoPackage that are neither among `names` nor earlier results of ours."""
    try:
        with closing(sqlite3.connect(path)) as database:
            layers = database.execute(
                "SELECT table_name, description FROM gpkg_contents"
            ).fetchall()
    except sqlite3.Error:
        return []
    return [name for name, made in layers if made != _OUR_LAYER and name not in names]


def write_layers(tables: Mapping[str, pd.DataFrame | ShapeTable], path: Path, driver: str) -> None:
    """Raises OSError unless every row can be read back: GDAL can miss a full disk."""
    layers = list(tables.items())
    if driver != "GPKG":
        layers = layers[:1]
    try:
        with warnings.catch_warnings(action="ignore"):
            for name, rows in layers:
                _write_layer(rows, path, name, driver)
        if driver == "GPKG":
            with closing(sqlite3.connect(path)) as database:
                if database.execute("PRAGMA quick_check").fetchall() != [("ok",)]:
                    raise OSError("the file was not written whole")
    except (RuntimeError, sqlite3.Error) as error:
        raise OSError(str(error)[-200:]) from None
    finally:
        path.with_name(f"{path.name}-journal").unlink(missing_ok=True)


def _write_layer(rows: pd.DataFrame | ShapeTable, path: Path, name: str, driver: str) -> None:
    if name.lower().startswith(("gpkg", "sqlite_")) or not name[:1].isalnum():
        name = f"layer_{name}"  # A GeoPackage reserves these names.
    if isinstance(rows, ShapeTable):
        rows = replace(rows, attributes=_storable(rows.attributes))
    request: dict[str, Any] = {"layer": name, "driver": driver}
    if driver == "GPKG":
        request["layer_options"] = _own_column_names(rows) | {"DESCRIPTION": _OUR_LAYER}
    if isinstance(rows, ShapeTable):
        pyogrio.write_arrow(
            rows.to_arrow(),
            path,
            geometry_name=rows.geometry_name,
            geometry_type=rows.geometry_type(),
            crs=rows.crs.to_wkt(),
            **request,
        )
    else:
        frame = rows.reset_index(drop=True)
        pyogrio.write_dataframe(frame, path, promote_to_multi=False, use_arrow=True, **request)
    written: Any = pyogrio.read_info(path, name, force_feature_count=True)
    needs_index = driver == "GPKG" and isinstance(rows, geopandas.GeoDataFrame | ShapeTable)
    lacks_index = needs_index and not written["capabilities"]["fast_spatial_filter"]
    if written["features"] != len(rows) or lacks_index:
        raise OSError("the file was not written whole")


def _storable(attributes: pa.Table) -> pa.Table:
    """GDAL needs names that differ by more than letter case, and has no type for some columns."""
    names: list[str] = []
    columns = []
    for name, column in zip(attributes.column_names, attributes.columns, strict=True):
        names.append(_free_name(name, {each.lower() for each in names}))
        if pa.types.is_null(column.type) or pa.types.is_duration(column.type):
            texts = [None if cell is None else str(cell) for cell in column.to_pylist()]
            column = pa.array(texts, pa.string())
        columns.append(column)
    return pa.table(columns, names)


def _own_column_names(rows: pd.DataFrame | ShapeTable) -> dict[str, str]:
    """Names for a GeoPackage's key and geometry. A `fid` column that can be the key is the key."""
    if isinstance(rows, ShapeTable):
        names = rows.attributes.column_names
        key = rows.attributes["fid"].to_pandas() if "fid" in names else None
    else:
        names = [str(name) for name, dtype in rows.dtypes.items() if dtype.name != "geometry"]
        key = rows.get("fid")
    taken = {name.lower() for name in names}
    if key is not None and _can_be_key(key):
        taken.remove("fid")
    return {"FID": _free_name("fid", taken), "GEOMETRY_NAME": _free_name("geom", taken)}


def _can_be_key(column: Any) -> bool:
    """Rows are read back in the order of their keys, so these must already rise."""
    if not pd.api.types.is_integer_dtype(column) or column.hasnans:
        return False
    return column.is_unique and column.is_monotonic_increasing and (column >= 0).all()


def _free_name(name: str, taken: Collection[str]) -> str:
    while name.lower() in taken:
        name += "_"
    return name
