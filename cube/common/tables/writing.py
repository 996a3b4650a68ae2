"""Writing result tables as CSV, Excel, Parquet, GeoPackage or GeoJSON, by the file's suffix."""

import codecs
import json
import re
import shutil
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from ..errors import CubeError
from ..files import staged
from .cells import FORMULA_START
from .formats import CSV_SUFFIXES, PARQUET_SUFFIXES, check_gdal_path, is_parquet
from .shape_table import ShapeTable

TABLE_SUFFIXES = (*CSV_SUFFIXES, ".xlsx", *PARQUET_SUFFIXES)
MAP_DRIVERS = {".gpkg": "GPKG", ".geojson": "GeoJSON"}
EXCEL_ROWS = 1_048_575
_PIECE_ROWS = 100_000


def check_table_path(path: Path, shapes: bool = True, rows: int = 0) -> None:
    """Refuses, before the work is done, a name that `write_table` could not write."""
    suffix = path.suffix.lower()
    if suffix not in TABLE_SUFFIXES and not (shapes and suffix in MAP_DRIVERS):
        choices = ".csv, .xlsx, .parquet or .gpkg" if shapes else ".csv, .xlsx or .parquet"
        raise CubeError(f"Cannot write a table to {path}. End its name with {choices}.")
    if suffix in MAP_DRIVERS:
        check_gdal_path(path)
    if suffix == ".xlsx" and rows > EXCEL_ROWS:
        raise CubeError(
            f"An Excel sheet holds {EXCEL_ROWS:,} rows, which is too few for {path}. "
            "Write it in another format."
        )


def write_table(rows: pd.DataFrame, path: Path) -> None:
    """Writes a DataFrame or GeoDataFrame, whole or not at all. CSV and Excel omit the shapes.

    Text that a spreadsheet would run as a formula stays text.
    """
    write_tables({path.stem: rows}, path)


def write_tables(tables: Mapping[str, pd.DataFrame], path: Path) -> None:
    """`write_table` for named sheets or layers. Other formats hold only the first table."""
    check_table_path(path, rows=max(map(len, tables.values())))
    _refuse_other_layers(path, tables)
    suffix = path.suffix.lower()
    first = next(iter(tables.values()))
    with staged(path) as draft:
        if suffix in MAP_DRIVERS:
            from .geopackage import write_layers

            write_layers(tables, draft, MAP_DRIVERS[suffix])
        elif suffix == ".xlsx":
            from .workbook import write_sheets

            write_sheets({name: _without_shapes(rows) for name, rows in tables.items()}, draft)
        elif is_parquet(path):
            first.to_parquet(draft, index=False, compression="zstd")
        else:
            rows = _without_shapes(first)
            starts = range(0, max(len(rows), 1), _PIECE_ROWS)
            _write_csv((rows.iloc[start : start + _PIECE_ROWS] for start in starts), draft)


def write_shape_table(table: ShapeTable, path: Path) -> None:
    """`write_table` for shapes that are held as WKB."""
    check_table_path(path, rows=len(table))
    _refuse_other_layers(path, [path.stem])
    suffix = path.suffix.lower()
    if suffix in MAP_DRIVERS:
        from .geopackage import write_layers

        with staged(path) as draft:
            write_layers({path.stem: table}, draft, MAP_DRIVERS[suffix])
    elif is_parquet(path):
        column = {"encoding": "WKB", "geometry_types": [], "crs": table.crs.to_json_dict()}
        name = table.geometry_name
        geo = {"version": "1.0.0", "primary_column": name, "columns": {name: column}}
        write_batches(
            _pieces(table.to_arrow().replace_schema_metadata({"geo": json.dumps(geo)})), path
        )
    else:
        write_batches(_pieces(table.attributes), path)


def _refuse_other_layers(path: Path, names: Collection[str]) -> None:
    """`--overwrite` replaces a result, and not a user's other layers or sheets in its file."""
    suffix = path.suffix.lower()
    if not path.is_file() or suffix not in (".gpkg", ".xlsx"):
        return
    if suffix == ".gpkg":
        from .geopackage import foreign_layers
    else:
        from .workbook import foreign_sheets as foreign_layers
    others = foreign_layers(path, names)
    if others:
        raise CubeError(
            f"{path} holds {', '.join(others[:10])}, which this command did not write and would "
            "erase. Choose another --out."
        )


def _pieces(table: pa.Table) -> Iterator[pa.Table]:
    for start in range(0, len(table), _PIECE_ROWS):
        yield table.slice(start, _PIECE_ROWS)


def _to_pandas(table: pa.Table) -> pd.DataFrame:
    return table.to_pandas(date_as_object=False, integer_object_nulls=True, ignore_metadata=True)


def write_batches(batches: Iterable[pa.Table], path: Path) -> None:
    """`write_table` a piece at a time, for tables that are too long to hold in memory."""
    check_table_path(path, shapes=False)
    if path.suffix.lower() == ".xlsx":
        held: list[pa.Table] = []
        for batch in batches:
            held.append(batch)
            check_table_path(path, rows=sum(map(len, held)))
        write_table(_to_pandas(pa.concat_tables(held)), path)
        return
    with staged(path) as draft:
        if is_parquet(path):
            _write_parquet(batches, draft)
        else:
            _write_csv(map(_to_pandas, batches), draft)


def _without_shapes(rows: pd.DataFrame) -> pd.DataFrame:
    shapes = [name for name, dtype in rows.dtypes.items() if dtype.name == "geometry"]
    return pd.DataFrame(rows.drop(columns=shapes))


def _write_parquet(batches: Iterable[pa.Table], path: Path) -> None:
    with ExitStack() as stack:
        writer = None
        for batch in batches:
            if writer is None:
                # Measurements seldom repeat, so a dictionary only makes them slower and larger.
                repeating = [field.name for field in batch.schema if field.type != pa.float32()]
                options: dict[str, Any] = {"compression": "zstd", "use_dictionary": repeating}
                writer = pq.ParquetWriter(path, batch.schema, **options)
                stack.enter_context(writer)
            writer.write_table(batch)


def _write_csv(pieces: Iterable[pd.DataFrame], path: Path) -> None:
    """UTF-8. Excel needs a byte order mark to see that, so a file that is not ASCII gets one."""
    separator = "\t" if path.suffix.lower() == ".tsv" else ","
    is_ascii = True
    with path.open("wb") as file:
        for number, rows in enumerate(pieces):
            text = _guard_formulas(rows).to_csv(index=False, header=number == 0, sep=separator)
            is_ascii &= text.isascii()
            file.write(text.encode())
    if not is_ascii:
        with staged(path) as marked, marked.open("wb") as target, path.open("rb") as source:
            target.write(codecs.BOM_UTF8)
            shutil.copyfileobj(source, target)


def _guard_formulas(rows: pd.DataFrame) -> pd.DataFrame:
    """Puts an apostrophe before text that starts like a formula. Reading takes it off again."""
    guarded = rows.copy(deep=False)
    for name in rows.select_dtypes(["object", "string", "category"]):
        is_binary = pd.api.types.infer_dtype(rows[name]) == "bytes"
        text = rows[name].map(bytes.hex, na_action="ignore") if is_binary else rows[name]
        text = text.astype("string")
        is_number = text.str.fullmatch(r"-\d+(\.\d+)?").fillna(False)
        escaped = text.str.replace(f"^('*{FORMULA_START})", r"'\1", regex=True)
        guarded[name] = text.where(is_number, escaped)
    return guarded.rename(columns=lambda name: re.sub(f"^(?={FORMULA_START})", "'", str(name)))
