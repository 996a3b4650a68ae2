"""Writing Excel workbooks in which text is never a formula and long codes keep their digits."""

import math
import re
from collections.abc import Collection, Mapping
from contextlib import closing, suppress
from datetime import date, datetime
from pathlib import Path
from typing import Any
from zipfile import ZIP_DEFLATED, BadZipFile, ZipFile

import numpy as np
import openpyxl
import pandas as pd
from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, WriteOnlyCell
from openpyxl.styles import Font
from openpyxl.utils import get_column_letter
from openpyxl.writer.excel import ExcelWriter
from rich.cells import cell_len

from ..errors import CubeError

_LONGEST_TEXT = 32_767
_LARGEST_EXACT = 10**15 - 1
_LONGEST_SHEET_NAME = 31
_NARROWEST = 10
_WIDEST = 40


def foreign_sheets(path: Path, names: Collection[str]) -> list[str]:
    """The sheets of a workbook that are neither among `names` nor earlier results of ours."""
    try:
        with closing(openpyxl.load_workbook(path, read_only=True)) as book:
            ours = {*map(_title, names), *(book.properties.keywords or "").split("/")}
            return [title for title in book.sheetnames if title not in ours]
    except BadZipFile, KeyError:
        return []


def _title(name: str) -> str:
    return re.sub(r"[\\/*?:\[\]']", "_", name)[:_LONGEST_SHEET_NAME]


def write_sheets(tables: Mapping[str, pd.DataFrame], path: Path) -> None:
    """One sheet for each table, with a bold header that stays in view."""
    book: Any = openpyxl.Workbook(write_only=True)
    try:
        for name, rows in tables.items():
            _fill(book.create_sheet(_title(name)), rows)
        book.properties.keywords = "/".join(book.sheetnames)  # Tells ours from any added later.
        with ZipFile(path, "w", ZIP_DEFLATED) as archive:
            ExcelWriter(book, archive).write_data()
    finally:
        # After a failure, a sheet that is left open would print a traceback when it is collected.
        for sheet in book.worksheets:
            with suppress(Exception):
                sheet.close()


def _fill(sheet: Any, rows: pd.DataFrame) -> None:
    sheet.freeze_panes = "A2"
    for number, (name, column) in enumerate(rows.head(100).items(), 1):
        texts = [str(name), *(value for value in column if isinstance(value, str))]
        width = np.clip(max(map(cell_len, texts)), _NARROWEST, _WIDEST)
        sheet.column_dimensions[get_column_letter(number)].width = int(width) + 2
    header = [_text_cell(sheet, str(name)) for name in rows.columns]
    for cell in header:
        cell.font = Font(bold=True)
    sheet.append(header)
    for row in rows.itertuples(index=False, name=None):
        sheet.append([_cell(sheet, value) for value in row])


def _cell(sheet: Any, value: Any) -> Any:
    if isinstance(value, np.generic):
        value = value.item()
    if pd.api.types.is_scalar(value) and pd.isna(value):
        return None
    if isinstance(value, float) and math.isfinite(value):
        return value
    if isinstance(value, int) and abs(value) <= _LARGEST_EXACT:
        return value
    if isinstance(value, datetime) and not value.utcoffset():  # Excel has no time zones.
        value = value.replace(tzinfo=None)
        return value.date() if value.time() == datetime.min.time() else value
    if isinstance(value, date) and not isinstance(value, datetime):
        return value
    return _text_cell(sheet, value.hex() if isinstance(value, bytes) else str(value))


def _text_cell(sheet: Any, text: str) -> Any:
    if len(text) > _LONGEST_TEXT:
        raise CubeError(
            f"The text '{text[:30]}...' is longer than an Excel cell. Write another format."
        )
    cell = WriteOnlyCell(sheet, ILLEGAL_CHARACTERS_RE.sub("\ufffd", text))
    cell.data_type = "s"
    return cell
