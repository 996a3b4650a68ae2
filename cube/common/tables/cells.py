"""Converting cells, as people and spreadsheets spell them, to text, numbers and dates."""

import re
import unicodedata
from datetime import UTC, date, datetime
from pathlib import Path
from typing import Any, Literal

import pyarrow as pa
import pyarrow.compute
from dateutil import parser as date_parser

from ..errors import CubeError

pc: Any = pyarrow.compute  # Its functions are generated on import, out of a type checker's sight.

# "key" is text that keeps Parquet's integers and never reads "NA" as empty; "raw" is not converted.
Kind = Literal["key", "text", "number", "date", "raw"]

FORMULA_START = r"[=+\-@\t\r]"

MISSING_WORDS = ("", "na", "n/a", "#n/a", "nan", "null", "<na>", "nat", "-", "\\n")
_EMPTY = {
    "key": pa.array([""]),
    "text": pa.array(MISSING_WORDS),  # "None" can be the name of a class.
    "number": pa.array([*MISSING_WORDS, "none"]),
    "date": pa.array([*MISSING_WORDS, "none"]),
}
_PADDING = ' \t\r\n\xa0\u202f\u200b\u3000\ufeff"'
_NUMBER = r"(?i)^[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf)$"
_WHOLE = r"^(\d+)\.0+$"
_THOUSANDS = r"^[+-]?[1-9]\d{0,2},\d{3}$"
_TIME = re.compile(r"[T\s,]+\d{1,2}:\d\d.*$")
_YEAR_LAST = re.compile(r"(\d{1,2})[-/. ]+(\d{1,2})[-/. ]+(\d\d|\d{4})")
_YEAR_FIRST_OR_NAMED = re.compile(r"\d{4}\D+\d{1,2}\D+\d{1,2}\D?|\d{8}|.*[A-Za-z]{3}.*")
# Earth Engine's `system:time_start`, which its CSV export writes as 1.5593472E12.
_MILLISECONDS = re.compile(r"1\d{12}(\.0+)?|1(\.\d+)?[Ee]\+?12")
_FULL_WIDTH = {0xFEE0 + code: code for code in range(ord("!"), ord("~") + 1)}
_CHINESE_DATE = _FULL_WIDTH | str.maketrans("年月", "--", "日")
_NUMBER_REMEDY = "Write numbers like 1234.5"
_DATE_REMEDY = "Write dates like 2019-06-30"


class CellError(CubeError):
    """A cell that cannot be converted."""

    column = ""
    text = ""
    """The cell, without padding."""
    reason = ""


def parse_date(text: str | date, option: str) -> date:
    """A date typed as an option."""
    day = CellReader(option).dates([str(text).strip()], "date")[0]
    assert day is not None
    return day


def number_as_text(number: float) -> str:
    """A whole number has no decimals: codes become floats when some are missing."""
    return str(int(number)) if number.is_integer() else repr(number)


def without_padding(cell: str) -> str:
    """One cell, as `trimmed` leaves it."""
    return cell.strip(_PADDING)


def trimmed(cells: pa.Array, kind: Kind) -> pa.Array:
    """Cells as text without padding; null where they stand for a missing value of this kind."""
    if pa.types.is_floating(cells.type):
        spelled = [None if cell is None else number_as_text(cell) for cell in cells.to_pylist()]
        cells = pa.array(spelled, pa.string())
    cells = pc.utf8_trim(cells.cast(pa.string()), _PADDING)
    return pc.if_else(pc.is_in(pc.ascii_lower(cells), _EMPTY[kind]), None, cells)


def without_formula_guard(text: pa.Array) -> pa.Array:
    """Takes off the apostrophe that keeps a spreadsheet from running a cell."""
    return pc.replace_substring_regex(text, f"^'('*{FORMULA_START})", r"\1")


def _narrow_digits(text: pa.Array) -> pa.Array:
    """Chinese and Japanese keyboards can type full-width digits."""
    if pc.all(pc.string_is_ascii(text)).as_py():
        return text
    return pa.array(
        [cell and cell.translate(_FULL_WIDTH) for cell in text.to_pylist()], pa.string()
    )


def _day_part(cell: str) -> str:
    return _TIME.sub("", cell.translate(_CHINESE_DATE))


def _all_match(text: pa.Array, pattern: str) -> bool:
    return bool(pc.all(pc.match_substring_regex(text, pattern)).as_py())


class CellReader:
    """Converts one file's cells. It remembers what earlier rows showed of the file's spelling."""

    def __init__(self, source: Path | str) -> None:
        self.source = source
        self.day_first: set[bool] = set()
        self.decimal_comma = False

    def read(self, cells: pa.Array, name: str, kind: Kind) -> pa.Array:
        """One column as its kind, with null for empty cells."""
        if isinstance(cells, pa.DictionaryArray):
            cells = cells.dictionary_decode()
        is_integer = pa.types.is_integer(cells.type)
        if kind == "raw" or (kind == "key" and is_integer):
            return cells
        if kind == "number" and (is_integer or pa.types.is_floating(cells.type)):
            return cells.cast(pa.float64(), safe=False)
        if kind == "number":
            return self.numbers(trimmed(cells, kind), name)
        if pa.types.is_null(cells.type):
            cells = cells.cast(pa.string())
        # Each distinct value is converted once.
        coded = pc.dictionary_encode(cells)
        values = trimmed(coded.dictionary, kind)
        if kind == "date":
            values = pa.array(self.dates(values.to_pylist(), name), pa.date32())
        else:
            values = _names(values, kind)
        return values.take(coded.indices)

    def numbers(self, cells: pa.Array, name: str, has_thousands: bool = True) -> pa.Array:
        """Trimmed cells, with a decimal point or a decimal comma.

        Without `has_thousands`, as for degrees, a comma can only mark decimals.
        """
        try:
            return cells.cast(pa.float64())
        except pa.ArrowInvalid:
            text = _narrow_digits(cells)
        has_comma = pc.match_substring(text, ",")
        if has_thousands and pc.any(has_comma).as_py():
            self.decimal_comma |= not _all_match(text.filter(has_comma), _THOUSANDS)
            if not self.decimal_comma:
                fault = "has a comma that may mark decimals or thousands"
                raise self.error(name, cells.filter(has_comma)[0], fault, _NUMBER_REMEDY)
        plain = pc.replace_substring(text, ",", ".")
        plain = pc.replace_substring(plain, "\u2212", "-")
        bad = cells.filter(pc.invert(pc.match_substring_regex(plain, _NUMBER)))
        if len(bad):
            raise self.error(name, bad[0], "is not a number", _NUMBER_REMEDY)
        return plain.cast(pa.float64())

    def dates(self, cells: list[str | None], name: str) -> list[date | None]:
        """Dates in any usual form. Whether the day or the month is first must show somewhere."""
        distinct = [cell for cell in dict.fromkeys(cells) if cell is not None]
        for cell in distinct:
            self._learn_order(_day_part(cell))
        days = {cell: self._date(cell, name) for cell in distinct}
        return [None if cell is None else days[cell] for cell in cells]

    def _learn_order(self, text: str) -> None:
        parts = _YEAR_LAST.fullmatch(text)
        if parts and (int(parts[1]) > 12 or "." in text):
            self.day_first.add(True)
        if parts and int(parts[2]) > 12:
            self.day_first.add(False)

    def _date(self, cell: str, name: str) -> date:
        if _MILLISECONDS.fullmatch(cell):
            return self._day_of_milliseconds(cell, name)
        text = _day_part(cell)
        year_last = bool(_YEAR_LAST.fullmatch(text))
        if year_last and len(self.day_first) != 1:
            raise self.error(name, cell, "may have its day or its month first", _DATE_REMEDY)
        day_first = year_last and True in self.day_first
        try:
            # A part that the text lacks would come from the default, and so differ.
            readings = {
                date_parser.parse(text, default=default, dayfirst=day_first, ignoretz=True)
                for default in (datetime(2000, 1, 1), datetime(2004, 3, 2))
            }
        except ValueError, OverflowError:
            raise self.error(name, cell, "is not a date", _DATE_REMEDY) from None
        if len(readings) > 1 or not (year_last or _YEAR_FIRST_OR_NAMED.fullmatch(text)):
            raise self.error(name, cell, "is not a whole date", _DATE_REMEDY)
        return readings.pop().date()

    def _day_of_milliseconds(self, cell: str, name: str) -> date:
        """The day in UTC. Excel rounds such numbers to a few digits when it saves a CSV file."""
        if "+" in cell and len(cell) < len("1.5593472E+12"):
            raise self.error(name, cell, "was rounded by a spreadsheet", _DATE_REMEDY)
        return datetime.fromtimestamp(float(cell) / 1000, UTC).date()

    def error(self, name: str, value: object, fault: str, remedy: str) -> CellError:
        """The error for one cell."""
        reason = f"the {name} '{str(value)[:60]}' {fault}. {remedy}."
        error = CellError(f"{self.source}: {reason}")
        error.column = name
        error.text = str(value)
        error.reason = reason
        return error


def _names(values: pa.Array, kind: Kind) -> pa.Array:
    """Text or keys, each in one spelling."""
    values = without_formula_guard(values)
    if kind == "text":
        # pyarrow's own utf8_normalize leaves text decomposed before version 25.
        composed = [text and unicodedata.normalize("NFC", text) for text in values.to_pylist()]
        values = pa.array(composed, pa.string())
    # Codes are often saved as 1200.0. But among the keys 1.1 and 1.2, 1.0 is a name.
    if kind == "text" or _all_match(values, _WHOLE):
        values = pc.replace_substring_regex(values, _WHOLE, r"\1")
    return values
