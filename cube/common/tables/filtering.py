"""`--where` for tables, evaluated by SQLite as it is for a GeoPackage."""

import sqlite3
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

import numpy as np
import pyarrow as pa

from ..file_options import FileOptions
from .cells import pc, trimmed


def filter_columns(header: Sequence[str], options: FileOptions) -> list[int]:
    """The positions of the columns that `--where` may name."""
    condition = (options.where or "").casefold()
    positions = {name.strip().casefold(): position for position, name in enumerate(header)}
    return [position for name, position in positions.items() if name and name in condition]


def selected_rows(
    path: Path, header: Sequence[str], columns: Sequence[pa.Array], options: FileOptions
) -> np.ndarray:
    """The numbers of the rows that meet `--where`. `columns` are the `filter_columns`."""
    names = [header[position].strip() for position in filter_columns(header, options)]
    if not names:
        raise options.wrong_filter(path, header)
    condition = options.condition(path, header)
    try:
        texts = [trimmed(_plain_type(column), "key") for column in columns]
        definitions = ", ".join(map(_definition, names, texts, strict=True))
        with closing(sqlite3.connect(":memory:")) as database:
            database.execute(f"CREATE TABLE rows ({definitions})")
            database.executemany(
                f"INSERT INTO rows VALUES ({', '.join('?' * len(names))})",
                zip(*(text.to_pylist() for text in texts), strict=True),
            )
            found = database.execute(f"SELECT _rowid_ - 1 FROM rows WHERE ({condition})")
            return np.array([number for (number,) in found], np.int64)
    except sqlite3.Error, pa.ArrowException:
        raise options.wrong_filter(path, header) from None


def _plain_type(column: pa.Array) -> pa.Array:
    return column.cast(pa.int8()) if pa.types.is_boolean(column.type) else column


def _definition(name: str, text: pa.Array) -> str:
    """Numbers compare as numbers, but codes such as 007 stay text."""
    has_leading_zeros = pc.any(pc.match_substring_regex(text, r"^0\d")).as_py()
    quoted = name.replace('"', '""')
    return f'"{quoted}" {"TEXT" if has_leading_zeros else "NUMERIC"}'
