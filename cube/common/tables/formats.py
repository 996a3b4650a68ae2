"""CSV, Excel and Parquet files, each as a header and batches of unconverted cells."""

import csv
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import datetime
from itertools import islice
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError
from zipfile import BadZipFile

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from ..errors import CubeError
from ..file_options import FileOptions
from .cells import number_as_text
from .headers import names_shown

PARQUET_SUFFIXES = (".parquet", ".geoparquet", ".pq")
EXCEL_SUFFIXES = (".xlsx", ".xlsm")
CSV_SUFFIXES = (".csv", ".tsv", ".txt")
OTHER_SPREADSHEET_SUFFIXES = (".xls", ".xlsb", ".ods", ".et", ".numbers")
BATCH_ROWS = 500_000
HEADER_WITHIN_LINES = 50
_SEPARATORS = ",;\t|"
_LONGEST_HEADER = 100_000


@dataclass(frozen=True)
class TableFile:
    header: list[str]
    batches: Callable[[Sequence[int]], Iterable[list[pa.Array]]]
    """Gives the columns at these positions, some rows at a time."""


def is_parquet(path: Path) -> bool:
    return path.suffix.lower() in PARQUET_SUFFIXES


def is_table(path: Path) -> bool:
    """Whether the name is that of a CSV, spreadsheet or Parquet file."""
    suffixes = (*CSV_SUFFIXES, *EXCEL_SUFFIXES, *OTHER_SPREADSHEET_SUFFIXES, *PARQUET_SUFFIXES)
    return path.suffix.lower() in suffixes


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
            yield _excel(path, wanted, options)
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

    return TableFile(header, batches)


def _csv(path: Path, wanted: Collection[str], options: FileOptions) -> TableFile:
    with path.open(encoding=options.codec) as file:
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
            encoding=options.codec,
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

    return TableFile(header, batches)


def _skip_if_blank(row: Any) -> str:
    return "error" if row.text.strip(f" \x1a{_SEPARATORS}") else "skip"


def _excel(path: Path, wanted: Collection[str], options: FileOptions) -> TableFile:
    import openpyxl

    try:
        # openpyxl warns of styles and extensions that it would not keep on saving.
        with warnings.catch_warnings(action="ignore"):
            book = openpyxl.load_workbook(path, read_only=True, data_only=True)
            with closing(book):
                rows = list(_rows(_choose_sheet(path, book, wanted, options)))
    except (BadZipFile, KeyError, ParseError, ValueError) as error:
        raise CubeError(
            f"Cannot read {path} as an Excel workbook ({error}). Save it again as .xlsx, "
            "without a password."
        ) from None
    tops = [_as_texts(row) for row in rows[:HEADER_WITHIN_LINES]] or [[]]
    header = max(tops, key=lambda cells: names_shown(cells, wanted))
    body = rows[tops.index(header) + 1 :]

    def column(position: int) -> pa.Array:
        return _excel_column([row[position] if position < len(row) else None for row in body])

    return TableFile(header, lambda positions: [[column(position) for position in positions]])


def _rows(sheet: Any) -> Iterator[tuple[Any, ...]]:
    sheet.reset_dimensions()  # Some programs save a wrong size.
    for row in sheet.iter_rows(values_only=True):
        if any(cell is not None for cell in row):
            yield tuple(row)


def _choose_sheet(path: Path, book: Any, wanted: Collection[str], options: FileOptions) -> Any:
    """Without `--layer`, sheets of notes or code lists are passed over."""

    def shows_wanted_names(sheet: Any) -> bool:
        tops = islice(_rows(sheet), HEADER_WITHIN_LINES)
        return any(names_shown(_as_texts(row), wanted) >= min(len(wanted), 2) for row in tops)

    sheets = book.worksheets
    if options.layer is None:
        visible = [sheet for sheet in sheets if sheet.sheet_state == "visible"]
        sheets = list(filter(shows_wanted_names, visible)) or visible[:1]
    return book[options.choose_layer(path, [sheet.title for sheet in sheets], "sheet")]


def _excel_column(cells: list[Any]) -> pa.Array:
    """Numbers or dates if all its cells are; otherwise text."""
    types = {type(cell) for cell in cells if cell is not None}
    if types in ({int}, {float}, {int, float}, {datetime}, {bool}):
        try:
            return pa.array(cells)
        except (OverflowError, pa.ArrowInvalid):
            pass  # Whole numbers of over 64 bits stay exact as text.
    return pa.array([text or None for text in _as_texts(cells)], pa.string())


def _as_texts(cells: Sequence[Any]) -> list[str]:
    return [_as_text(cell) for cell in cells]


def _as_text(cell: Any) -> str:
    if cell is None:
        return ""
    return number_as_text(cell) if isinstance(cell, float) else str(cell)
