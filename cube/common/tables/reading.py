"""Reading the columns that a command needs from a user's CSV, Excel or Parquet table."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import shapely

from ..errors import CubeError
from ..file_options import WHOLE_FILE, FileOptions
from . import coordinates
from .cells import CellError, CellReader, Kind, pc, without_padding
from .filtering import filter_columns, selected_rows
from .formats import TableFile, open_table
from .headers import find_column

type Aliases = Mapping[str, Sequence[str]]
_LON_LAT = ("lon", "lat")


def read_table(
    path: Path,
    columns: Mapping[str, Kind],
    required: Collection[str] = (),
    options: FileOptions = WHOLE_FILE,
    aliases: Aliases | None = None,
) -> pd.DataFrame:
    """Those of `columns` that the file has, whatever their letter case, under the names given.

    `aliases` lists other names that a column may have. `lon` and `lat` go by all their usual
    names, or come from a column of shapes, and are checked to be degrees.
    """
    rows = pa.concat_tables(read_batches(path, columns, required, options, aliases))
    return rows.to_pandas(date_as_object=False)


def read_batches(
    path: Path,
    columns: Mapping[str, Kind],
    required: Collection[str] = (),
    options: FileOptions = WHOLE_FILE,
    aliases: Aliases | None = None,
) -> Iterator[pa.Table]:
    """`read_table` a piece at a time. Empty cells are null, and empty rows are left out."""
    names = {name: [name, *(aliases or {}).get(name, ())] for name in columns}
    wanted = set[str]().union(*names.values())
    if set(_LON_LAT) <= set(columns):
        wanted.update(coordinates.PLACE_NAMES)
    reader = CellReader(path)
    row_count = 0
    with open_table(path, wanted, options) as table:
        positions = _find_columns(path, table.header, names, required)
        for cells in selected_batches(path, table, list(positions.values()), options):
            raw = {name: cells[position] for name, position in positions.items()}
            with naming_bad_rows(path, table, positions):
                converted = _lon_lat(path, reader, raw, positions)
                for name in raw:
                    if name not in converted:
                        converted[name] = reader.read(raw[name], name, columns[name])
            batch = pa.table({name: converted[name] for name in raw})
            filled = np.any([pc.is_valid(column).to_numpy() for column in batch.columns], axis=0)
            row_count += filled.sum()
            yield batch if filled.all() else batch.filter(filled)
    if not row_count:
        raise options.nothing_selected(path)


def read_header(
    path: Path, wanted: Collection[str], options: FileOptions = WHOLE_FILE
) -> list[str]:
    """The names of a table's columns: the first row that holds most of the `wanted` names."""
    with open_table(path, wanted, options) as table:
        return table.header


def selected_batches(
    path: Path, table: TableFile, positions: Sequence[int], options: FileOptions
) -> Iterator[dict[int, pa.Array]]:
    """Unconverted columns by their position, with the rows that meet `--where`."""
    tested = filter_columns(table.header, options)
    needed = list(dict.fromkeys([*positions, *tested]))
    for arrays in table.batches(needed):
        cells = dict(zip(needed, arrays, strict=True))
        if options.where:
            rows = selected_rows(path, table.header, [cells[each] for each in tested], options)
            cells = {position: cells[position].take(rows) for position in positions}
        yield cells


@contextmanager
def naming_bad_rows(path: Path, table: TableFile, positions: Mapping[str, int]) -> Iterator[None]:
    """Adds the row's number to the error for a cell in one of these columns."""
    try:
        yield
    except CellError as error:
        for number, cell in table.numbered_cells(positions[error.column]):
            if without_padding(cell) == error.text:
                raise CubeError(f"{path}, row {number}: {error.reason}") from None
        raise


def _find_columns(
    path: Path, header: list[str], names: Aliases, required: Collection[str]
) -> dict[str, int]:
    """The position of each column that is there. `lon` and `lat` may share a column of shapes."""
    found = {name: find_column(path, header, spellings) for name, spellings in names.items()}
    if set(_LON_LAT) <= set(names):
        lon_lat = coordinates.coordinate_columns(path, header)
        if lon_lat:
            found["lon"], found["lat"] = lon_lat
        else:
            found["lon"] = found["lat"] = find_column(path, header, coordinates.GEOMETRY_NAMES)
    missing = [name for name in required if found.get(name) is None]
    if missing:
        noun = "column" if len(missing) == 1 else "columns"
        raise CubeError(
            f"{path} lacks the {noun} {', '.join(missing)}. "
            f"Its header reads: {', '.join(header)[:300]}."
        )
    return {name: position for name, position in found.items() if position is not None}


def _lon_lat(
    path: Path, reader: CellReader, raw: dict[str, pa.Array], positions: dict[str, int]
) -> dict[str, pa.Array]:
    if not set(_LON_LAT) <= set(raw):
        return {}
    if positions["lon"] == positions["lat"]:
        points = shapely.point_on_surface(coordinates.read_shapes(path, raw["lon"], "of shapes"))
        corners = shapely.bounds(points)  # NaN where there is no shape.
        lon = pa.array(corners[:, 0], from_pandas=True)
        lat = pa.array(corners[:, 1], from_pandas=True)
    else:
        lon = coordinates.read_degrees(reader, raw["lon"], "lon")
        lat = coordinates.read_degrees(reader, raw["lat"], "lat")
    coordinates.check_degrees(path, np.asarray(lon), np.asarray(lat))
    return {"lon": lon, "lat": lat}
