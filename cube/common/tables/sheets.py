"""Reading one sheet of an Excel workbook."""

import warnings
import zlib
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from datetime import datetime
from itertools import islice
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError
from zipfile import BadZipFile, ZipFile

import openpyxl
import pyarrow as pa

from ..errors import CubeError
from ..file_options import FileOptions
from .cells import number_as_text
from .headers import HEADER_WITHIN_LINES, names_shown


@dataclass(frozen=True)
class Sheet:
    header: list[str]
    rows: dict[int, tuple[Any, ...]]
    """Those below the header that are not empty, by their number."""

    def batches(self, positions: Sequence[int]) -> list[list[pa.Array]]:
        """The columns at these positions, as one batch."""
        return [[_typed_column(self._cells(position)) for position in positions]]

    def numbered_cells(self, position: int) -> Iterator[tuple[int, str]]:
        """A column's cells as text, each with its row's number."""
        return zip(self.rows, _as_texts(self._cells(position)), strict=True)

    def _cells(self, position: int) -> list[Any]:
        return [row[position] if position < len(row) else None for row in self.rows.values()]


def read_sheet(path: Path, wanted: Collection[str], options: FileOptions) -> Sheet:
    """The sheet that `--layer` names, or else the one whose header has the `wanted` names."""
    try:
        # openpyxl warns of styles and extensions that it would not keep on saving.
        with warnings.catch_warnings(action="ignore"):
            # Its faster, read-only mode does not see merged cells.
            book = openpyxl.load_workbook(
                path, read_only=not _has_merged_cells(path), data_only=True
            )
            with closing(book):
                rows = list(_rows(_choose_sheet(path, book, wanted, options)))
    except (BadZipFile, KeyError, ParseError, ValueError, zlib.error) as error:
        raise CubeError(
            f"Cannot read {path} as an Excel workbook ({error}). Save it again as .xlsx, "
            "without a password."
        ) from None
    tops = [_as_texts(row) for _, row in rows[:HEADER_WITHIN_LINES]] or [[]]
    header = max(tops, key=lambda cells: names_shown(cells, wanted))
    return Sheet(header, dict(rows[tops.index(header) + 1 :]))


def _has_merged_cells(path: Path) -> bool:
    with ZipFile(path) as archive:
        sheets = [name for name in archive.namelist() if name.startswith("xl/worksheets/")]
        return any(b"mergeCell " in archive.read(name) for name in sheets)


def _fill_merged_rows(sheet: Any) -> None:
    """A cell that is merged down several rows holds its value for each of them."""
    for merged in list(sheet.merged_cells.ranges):
        value = sheet.cell(merged.min_row, merged.min_col).value
        sheet.unmerge_cells(merged.coord)
        for row in range(merged.min_row, merged.max_row + 1):
            sheet.cell(row, merged.min_col, value)


def _rows(sheet: Any) -> Iterator[tuple[int, tuple[Any, ...]]]:
    """The rows that are not empty, with their numbers."""
    if sheet.parent.read_only:
        sheet.reset_dimensions()  # Some programs save a wrong size.
    else:
        _fill_merged_rows(sheet)
    for number, row in enumerate(sheet.iter_rows(values_only=True), 1):
        if any(cell is not None for cell in row):
            yield number, tuple(row)


def _choose_sheet(path: Path, book: Any, wanted: Collection[str], options: FileOptions) -> Any:
    """Without `--layer`, sheets of notes or code lists are passed over."""

    def shows_wanted_names(sheet: Any) -> bool:
        tops = islice(_rows(sheet), HEADER_WITHIN_LINES)
        return any(names_shown(_as_texts(row), wanted) >= min(len(wanted), 2) for _, row in tops)

    sheets = book.worksheets
    if options.layer is None:
        visible = [sheet for sheet in sheets if sheet.sheet_state == "visible"]
        sheets = list(filter(shows_wanted_names, visible)) or visible[:1]
    return book[options.choose_layer(path, [sheet.title for sheet in sheets], "sheet")]


def _typed_column(cells: list[Any]) -> pa.Array:
    """Numbers or dates if all its cells are; otherwise text."""
    types = {type(cell) for cell in cells if cell is not None}
    if types in ({int}, {float}, {int, float}, {datetime}, {bool}):
        try:
            return pa.array(cells)
        except OverflowError, pa.ArrowInvalid:
            pass  # Whole numbers of over 64 bits stay exact as text.
    return pa.array([text or None for text in _as_texts(cells)], pa.string())


def _as_texts(cells: Sequence[Any]) -> list[str]:
    return [_as_text(cell) for cell in cells]


def _as_text(cell: Any) -> str:
    if cell is None:
        return ""
    return number_as_text(cell) if isinstance(cell, float) else str(cell)
