"""CSV, Excel and Parquet files, each as a header and batches of unconverted cells."""

import codecs
import csv
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from ..errors import CubeError
from ..file_options import FileOptions
from .headers import HEADER_WITHIN_LINES, names_shown

PARQUET_SUFFIXES = (".parquet", ".geoparquet", ".pq")
EXCEL_SUFFIXES = (".xlsx", ".xlsm")
CSV_SUFFIXES = (".csv", ".tsv", ".txt")
OTHER_SPREADSHEET_SUFFIXES = (".xls", ".xlsb", ".ods", ".et", ".numbers")
BATCH_ROWS = 500_000
_SEPARATORS = ",;\t|"
_LONGEST_HEADER = 100_000


@dataclass(frozen=True)
class TableFile:
    header: list[str]
    batches: Callable[[Sequence[int]], Iterable[list[pa.Array]]]
    """Gives the columns at these positions, some rows at a time."""
    numbered_cells: Callable[[int], Iterable[tuple[int, str]]]
    """Gives a column's cells, each with the row number that a spreadsheet shows. It is slow."""


def is_parquet(path: Path) -> bool:
    return path.suffix.lower() in PARQUET_SUFFIXES


def is_table(path: Path) -> bool:
    """Whether the name is that of a CSV, spreadsheet or Parquet file."""
    suffixes = (*CSV_SUFFIXES, *EXCEL_SUFFIXES, *OTHER_SPREADSHEET_SUFFIXES, *PARQUET_SUFFIXES)
    return path.suffix.lower() in suffixes


def check_gdal_path(path: Path) -> None:
    """pyogrio takes these signs for parts of a URL, and would open another file."""
    if "!" in str(path.resolve()) or ";" in path.name:
        raise CubeError(f"GDAL cannot open {path.resolve()}. Use a path without ! or ; in it.")


@contextmanager
def open_table(path: Path, wanted: Collection[str], options: FileOptions) -> Iterator[TableFile]:
    """Opens a table whose header holds some of the `wanted` names. Titles above it are skipped."""
    suffix = path.suffix.lower()
    if not path.is_file():
        raise CubeError(f"There is no file {path}. Give a CSV, Excel or Parquet table.")
    if suffix in OTHER_SPREADSHEET_SUFFIXES:
        raise CubeError(f"Cannot read {suffix} files such as {path}. Save it as .xlsx or CSV.")
    try:
        if suffix in PARQUET_SUFFIXES:
            yield _parquet(path)
        elif suffix in EXCEL_SUFFIXES:
            from .sheets import read_sheet

            sheet = read_sheet(path, wanted, options)
            yield TableFile(sheet.header, sheet.batches, sheet.numbered_cells)
        else:
            yield _csv(path, wanted, options)
    except (UnicodeError, csv.Error, pa.ArrowException, OSError) as error:
        if isinstance(error, UnicodeError) or "invalid UTF8" in str(error):
            raise options.wrong_encoding(path) from None
        remedy = "It may be damaged: copy or save it again"
        if "CSV parse error" in str(error):
            remedy = "Save it with the same number of cells in every row"
        raise CubeError(f"Cannot read {path} ({str(error)[:300]}). {remedy}.") from None


def _parquet(path: Path) -> TableFile:
    header = pq.read_schema(path).names

    def batches(positions: Sequence[int]) -> Iterator[list[pa.Array]]:
        names = [header[position] for position in positions]
        with pq.ParquetFile(path, pre_buffer=False, buffer_size=1 << 20) as file:
            for batch in file.iter_batches(BATCH_ROWS, columns=names):
                yield [batch[name] for name in names]

    def numbered_cells(position: int) -> Iterator[tuple[int, str]]:
        cells = (cell for (column,) in batches([position]) for cell in column.to_pylist())
        return enumerate(map(str, cells), 1)

    return TableFile(header, batches, numbered_cells)


def _csv(path: Path, wanted: Collection[str], options: FileOptions) -> TableFile:
    with path.open("rb") as file:  # A file's own word wins: `--encoding` may be for another.
        codec = "utf-8" if file.read(3) == codecs.BOM_UTF8 else options.codec
    with path.open(encoding=codec) as file:
        lines = [line.lstrip("\ufeff") for line in islice(file, HEADER_WITHIN_LINES)] or [""]
    if "\0" in lines[0]:
        raise options.wrong_encoding(path)
    # The header is the line, and the separator the one, that shows most of the wanted names.
    candidates = []
    for number, line in enumerate(lines):
        for separator in _SEPARATORS:
            cells = next(csv.reader([line[:_LONGEST_HEADER]], delimiter=separator), [])
            candidates.append((number, separator, cells))
    number, separator, header = max(candidates, key=lambda each: names_shown(each[2], wanted))

    def batches(positions: Sequence[int]) -> Iterator[list[pa.Array]]:
        kept = [str(position) for position in positions]
        reading = pyarrow.csv.ReadOptions(
            skip_rows=number + 1,
            column_names=[str(position) for position in range(len(header))],
            block_size=1 << 24,
            use_threads=False,
            encoding=codec,
        )
        parsing = pyarrow.csv.ParseOptions(
            delimiter=separator, newlines_in_values=True, invalid_row_handler=_skip_if_blank
        )
        converting = pyarrow.csv.ConvertOptions(
            include_columns=kept, column_types=dict.fromkeys(kept, pa.string())
        )
        if number + 1 < len(lines) or len(lines) == HEADER_WITHIN_LINES:
            for batch in pyarrow.csv.open_csv(path, reading, parsing, converting):
                yield batch.columns

    def numbered_cells(position: int) -> Iterator[tuple[int, str]]:
        # Python's reader gives up at a very long cell, such as a detailed shape.
        with path.open(encoding=codec, newline="") as file, suppress(csv.Error):
            for row_number, row in enumerate(csv.reader(file, delimiter=separator), 1):
                if row_number > number + 1 and position < len(row):
                    yield row_number, row[position]

    return TableFile(header, batches, numbered_cells)


def _skip_if_blank(row: Any) -> str:
    return "error" if row.text.strip(f" \x1a{_SEPARATORS}") else "skip"
