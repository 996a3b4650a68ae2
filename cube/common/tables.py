"""Users' tabular files: Parquet, and CSV as spreadsheets save it."""

import csv
import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack
from datetime import date, datetime
from itertools import islice
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute
import pyarrow.csv
import pyarrow.parquet as pq
from dateutil import parser as date_parser

from .errors import CubeError
from .files import staged

pc: Any = pyarrow.compute  # Its functions are generated on import, out of a type checker's sight.

# "key" is text that keeps Parquet's integers and never reads "NA" as empty; "raw" is not converted.
Kind = Literal["key", "text", "number", "date", "raw"]

PARQUET_SUFFIXES = (".parquet", ".geoparquet", ".pq")
BATCH_ROWS = 500_000
HEADER_WITHIN_LINES = 50

_EMPTY = pa.array(["", "na", "n/a", "#n/a", "nan", "null", "none", "<na>", "nat", "-", "\\n"])
_FORMULA = r"[=+\-@\t\r]"
_NUMBER = r"(?i)^[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf)$"
_WHOLE = r"^(\d+)\.0+$"
_THOUSANDS = r"^[+-]?[1-9]\d{0,2},\d{3}$"
_TIME = re.compile(r"[T\s,]+\d{1,2}:\d\d.*$")
_YEAR_LAST = re.compile(r"(\d{1,2})[-/. ]+(\d{1,2})[-/. ]+(\d\d|\d{4})")
_YEAR_FIRST_OR_NAMED = re.compile(r"\d{4}\D+\d{1,2}\D+\d{1,2}\D?|\d{8}|.*[A-Za-z]{3}.*")


def read_table(
    path: Path, columns: Mapping[str, Kind], required: Collection[str] = ()
) -> pd.DataFrame:
    """Those of `columns` that the file has, whatever their letter case, under the names given."""
    rows = pa.concat_tables(read_batches(path, columns, required))
    return rows.to_pandas(date_as_object=False)


def read_batches(
    path: Path, columns: Mapping[str, Kind], required: Collection[str] = ()
) -> Iterator[pa.Table]:
    """`read_table` a piece at a time. Empty cells are null, and empty rows are left out."""
    if not path.is_file():
        raise CubeError(f"There is no file {path}. Give a CSV or Parquet table.")
    source = _parquet_batches if is_parquet(path) else _csv_batches
    cells, rows = _Cells(path), 0
    try:
        for batch in source(path, columns, required):
            names = batch.schema.names
            clean = pa.table({n: cells.read(batch[n], n, columns[n]) for n in names})
            filled = np.any([pc.is_valid(column).to_numpy() for column in clean.columns], axis=0)
            rows += filled.sum()
            yield clean if filled.all() else clean.filter(filled)
    except (UnicodeError, csv.Error, pa.ArrowException) as error:
        raise CubeError(
            f"Cannot read {path} ({str(error)[:300]}). Save it as Parquet, or as CSV UTF-8 with "
            "the same number of cells in every row."
        ) from None
    if not rows:
        raise CubeError(f"{path} has a header but no rows.")


def write_table(rows: pd.DataFrame, path: Path) -> None:
    """Parquet or CSV, by the suffix. In CSV, text that a spreadsheet would run stays text."""
    with staged(path) as draft:
        if is_parquet(path):
            rows.to_parquet(draft, index=False, compression="zstd")
        else:
            _as_spreadsheet_text(rows).to_csv(draft, index=False, encoding="utf-8")


def write_batches(batches: Iterable[pa.Table], path: Path) -> None:
    """`write_table` a piece at a time."""
    with staged(path) as draft, ExitStack() as stack:
        writer = None
        for number, batch in enumerate(batches):
            if is_parquet(path):
                writer = writer or stack.enter_context(
                    pq.ParquetWriter(draft, batch.schema, compression="zstd")
                )
                writer.write_table(batch)
            else:
                rows = _as_spreadsheet_text(batch.to_pandas(date_as_object=False))
                rows.to_csv(draft, index=False, mode="a" if number else "w", header=not number)


def _as_spreadsheet_text(rows: pd.DataFrame) -> pd.DataFrame:
    """Puts an apostrophe before text that starts like a formula. Reading takes it off again."""
    text = rows.select_dtypes(["object", "string", "category"]).astype("string")
    safe = {name: text[name].str.replace(f"^('*{_FORMULA})", r"'\1", regex=True) for name in text}
    return rows.assign(**safe).rename(columns=lambda name: re.sub(f"^(?={_FORMULA})", "'", name))


def is_parquet(path: Path) -> bool:
    return path.suffix.lower() in PARQUET_SUFFIXES


def parse_date(text: str | date, option: str) -> date:
    """A date typed as an option."""
    day = _Cells(option).dates([str(text).strip()], "date")[0]
    assert day is not None
    return day


def _plain(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.strip(' \t\xa0\ufeff"')).casefold()


def _match(
    path: Path, header: list[str], columns: Collection[str], required: Collection[str]
) -> dict[str, int]:
    """The position in `header` of each column that is there."""
    plain = [_plain(name) for name in header]
    if missing := [name for name in required if _plain(name) not in plain]:
        raise CubeError(
            f"{path} lacks the column{'s' * (len(missing) > 1)} {', '.join(missing)}. "
            f"Its header reads: {', '.join(header)[:300]}."
        )
    if twice := [name for name in columns if plain.count(_plain(name)) > 1]:
        raise CubeError(f"{path} has two columns named {twice[0]}. Remove or rename one.")
    return {name: plain.index(_plain(name)) for name in columns if _plain(name) in plain}


def _parquet_batches(
    path: Path, columns: Collection[str], required: Collection[str]
) -> Iterator[pa.RecordBatch]:
    with pq.ParquetFile(path, pre_buffer=False, buffer_size=1 << 20) as file:
        header = file.schema_arrow.names
        found = _match(path, header, columns, required)
        for batch in file.iter_batches(BATCH_ROWS, columns=[header[i] for i in found.values()]):
            yield batch.rename_columns(list(found))


def _csv_batches(
    path: Path, columns: Collection[str], required: Collection[str]
) -> Iterator[pa.RecordBatch]:
    with path.open(encoding="utf-8-sig") as file:
        lines = list(islice(file, HEADER_WITHIN_LINES)) or [""]
    # The header is the line, and the separator the one, that shows most of the wanted names.
    wanted = {_plain(name) for name in columns}
    line, separator, header = max(
        (
            (number, separator, next(csv.reader([text[:100_000]], delimiter=separator), []))
            for number, text in enumerate(lines)
            for separator in ",;\t|"
        ),
        key=lambda candidate: len(wanted.intersection(map(_plain, candidate[2]))),
    )
    found = _match(path, header, columns, required)
    kept = [str(position) for position in found.values()]
    batches = pyarrow.csv.open_csv(
        path,
        pyarrow.csv.ReadOptions(
            skip_rows=line + 1,
            column_names=[str(position) for position in range(len(header))],
            block_size=1 << 24,
            use_threads=False,
        ),
        pyarrow.csv.ParseOptions(
            delimiter=separator,
            newlines_in_values=True,
            invalid_row_handler=lambda row: "error" if row.text.strip(" \t,;|") else "skip",
        ),
        pyarrow.csv.ConvertOptions(
            include_columns=kept, column_types=dict.fromkeys(kept, pa.string())
        ),
    )
    for batch in batches:
        yield batch.rename_columns(list(found))


def _all_match(text: pa.Array, pattern: str) -> bool:
    return bool(pc.all(pc.match_substring_regex(text, pattern)).as_py())


class _Cells:
    """Converts one file's cells. It remembers what earlier rows showed of the file's spelling."""

    def __init__(self, source: Path | str) -> None:
        self.source = source
        self.day_first: set[bool] = set()
        self.decimal_comma = False

    def read(self, cells: pa.Array, name: str, kind: Kind) -> pa.Array:
        if isinstance(cells, pa.DictionaryArray):
            cells = cells.dictionary_decode()
        whole = pa.types.is_integer(cells.type)
        if kind == "raw" or (kind == "key" and whole):
            return cells
        if kind == "number" and (whole or pa.types.is_floating(cells.type)):
            return cells.cast(pa.float64(), safe=False)
        if kind == "number":
            return self.numbers(self.text(cells, _EMPTY), name)
        coded = pc.dictionary_encode(cells)
        values = self.text(coded.dictionary, _EMPTY[:1] if kind == "key" else _EMPTY)
        if kind == "date":
            values = pa.array(self.dates(values.to_pylist(), name), pa.date32())
        else:
            values = pc.replace_substring_regex(values, f"^'('*{_FORMULA})", r"\1")
        if kind == "text":
            # pyarrow's own utf8_normalize leaves text decomposed before version 25.
            composed = [x and unicodedata.normalize("NFC", x) for x in values.to_pylist()]
            values = pa.array(composed, pa.string())
        # Codes are often saved as 1200.0. But among the keys 1.1 and 1.2, 1.0 is a name.
        if kind == "text" or (kind == "key" and _all_match(values, _WHOLE)):
            values = pc.replace_substring_regex(values, _WHOLE, r"\1")
        return values.take(coded.indices)

    def text(self, cells: pa.Array, empty: pa.Array) -> pa.Array:
        if pa.types.is_floating(cells.type):  # Codes become floats when some are missing.
            spelled = [x if x is None else f"{x:.17g}" for x in cells.to_pylist()]
            cells = pa.array(spelled, pa.string())
        cells = pc.utf8_trim(cells.cast(pa.string()), ' \t\r\n\xa0\u202f\u200b\ufeff"')
        return pc.if_else(pc.is_in(pc.ascii_lower(cells), empty), None, cells)

    def numbers(self, text: pa.Array, name: str) -> pa.Array:
        try:
            return text.cast(pa.float64())
        except pa.ArrowInvalid:
            commas = text.filter(pc.match_substring(text, ","))
        if len(commas):
            self.decimal_comma |= not _all_match(commas, _THOUSANDS)
            if not self.decimal_comma:
                fault = "has a comma that may mark decimals or thousands"
                raise self.error(name, commas[0], fault, "Write numbers like 1234.5")
        plain = pc.replace_substring(pc.replace_substring(text, ",", "."), "\u2212", "-")
        bad = text.filter(pc.invert(pc.match_substring_regex(plain, _NUMBER)))
        if len(bad):
            raise self.error(name, bad[0], "is not a number", "Write numbers like 1234.5")
        return plain.cast(pa.float64())

    def dates(self, texts: list[str | None], name: str) -> list[date | None]:
        remedy = "Write dates like 2019-06-30"
        texts = [text and _TIME.sub("", text) for text in texts]
        parts = {text: m for text in texts if text and (m := _YEAR_LAST.fullmatch(text))}
        self.day_first |= {True for t, m in parts.items() if int(m[1]) > 12 or "." in t}
        self.day_first |= {False for m in parts.values() if int(m[2]) > 12}

        def parse(text: str) -> date:
            if text in parts and len(self.day_first) != 1:
                raise self.error(name, text, "may have its day or its month first", remedy)
            day_first = text in parts and True in self.day_first
            try:
                # A part that the text lacks would come from the default, and so differ.
                one, other = (
                    date_parser.parse(text, default=default, dayfirst=day_first, ignoretz=True)
                    for default in (datetime(2000, 1, 1), datetime(2004, 3, 2))
                )
            except (ValueError, OverflowError):
                raise self.error(name, text, "is not a date", remedy) from None
            if one != other or not (text in parts or _YEAR_FIRST_OR_NAMED.fullmatch(text)):
                raise self.error(name, text, "is not a whole date", remedy)
            return one.date()

        days = {text: parse(text) for text in dict.fromkeys(texts) if text is not None}
        return [None if text is None else days[text] for text in texts]

    def error(self, name: str, value: object, fault: str, remedy: str) -> CubeError:
        return CubeError(f"{self.source}: the {name} '{str(value)[:60]}' {fault}. {remedy}.")
