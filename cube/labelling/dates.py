"""Whether labels are of the cube's season. Crops rotate, so another year's would mislead."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ..common.console import note
from ..common.errors import CubeError
from ..common.stored_files import StoredFile
from ..geo.rasters import PROVENANCE_TAG, open_raster
from ..periods import Period, season_year
from .values import column_values

if TYPE_CHECKING:
    from geopandas import GeoDataFrame

_YEAR_COLUMNS = (
    *("year", "season", "crop_year", "harvest_year", "survey_year"),
    *("年份", "年度", "jahr", "année", "annee", "campagne", "año"),
)
_DATE_COLUMNS = (
    *("date", "survey_date", "obs_date", "observation_date", "valid_time"),
    "system:time_start",
    *("日期", "调查日期", "调查时间", "采集日期", "采集时间", "datum", "fecha"),
)
_YEAR = re.compile(r"(?<!\d)(?:19|20)\d\d(?=\D|$|[01]\d[0-3]\d(?!\d))")
_TWO_YEARS = re.compile(r"(\d{4}) ?[-/\u2013] ?(\d\d|\d{4})")
_SHORT_YEAR = re.compile(r"\d\d?[-/.]\d\d?[-/.](\d\d)\b")
_SPREADSHEET_DAY = re.compile(r"[345]\d{4}(\.\d+)?")
_SPREADSHEET_DAY_ZERO = date(1899, 12, 30)
_EARTH_ENGINE_TIME = re.compile(r"1\d{12}|1\.\d+e12")
# A winter crop is sown a little before its season's first month, and surveyed until after harvest.
_BEFORE = timedelta(days=61)
_AFTER = timedelta(days=122)


@dataclass(frozen=True)
class LabelSeason:
    """The years and days that labels of a cube may be dated."""

    periods: Sequence[Period]

    @property
    def year(self) -> int:
        return season_year(self.periods)

    def has_year(self, year: int) -> bool:
        """The year that names the season, or one of which it covers more than half."""
        months = {period.month for period in self.periods if period.start.year == year}
        return year == self.year or len(months) > 6

    def has_day(self, day: date) -> bool:
        """A day of the season's year; or, if it crosses the new year, one in or near it."""
        first = min(self.periods).start
        if first.year == self.year:
            return day.year == self.year
        return first - _BEFORE <= day <= max(self.periods).end + _AFTER

    def require_year(self, year: int | None, source: object) -> None:
        """Refuses a source that is known to be of another year."""
        if year is not None and not self.has_year(year):
            raise self.mismatch(f"{source} is of {year}")

    def mismatch(self, fact: str) -> CubeError:
        """The error for labels of another season."""
        return CubeError(
            f"{fact}, and the cube's season is {self.year}. Crops change from year to year: give "
            "labels of that season, or use these all the same with --any-year."
        )

    def rows_in_season(self, features: GeoDataFrame, path: Path) -> np.ndarray:
        """False for rows that a year column, or else a date column, puts in another season."""
        from ..common.tables.headers import plain

        columns = {plain(name): name for name in features.columns}
        for name in (*_YEAR_COLUMNS, *_DATE_COLUMNS):
            if name not in columns:
                continue
            cells = column_values(features[columns[name]])
            if name in _DATE_COLUMNS:
                cells = [cell and _with_plain_date(cell) for cell in cells]
            distinct = [cell for cell in dict.fromkeys(cells) if cell]
            years = {cell: _year_in(cell, name in _YEAR_COLUMNS) for cell in distinct}
            dated = {cell: year for cell, year in years.items() if year}
            if dated:
                fits = self._fits(dated, name in _YEAR_COLUMNS)
                return self._keep(cells, dated, fits, f"{path} (column {columns[name]})")
        return np.ones(len(features), bool)

    def _fits(self, years: dict[str, int], are_years: bool) -> dict[str, bool]:
        from ..common.tables.cells import CellReader

        if are_years:
            return {cell: self.has_year(year) for cell, year in years.items()}
        try:
            days: Any = CellReader("").dates([cell.upper() for cell in years], "date")
        except CubeError:  # As where day and month cannot be told apart. The year still can.
            covered = {period.start.year for period in self.periods}
            return {cell: year in covered for cell, year in years.items()}
        return {cell: self.has_day(day) for cell, day in zip(years, days, strict=True)}

    def _keep(
        self, cells: list[str | None], years: dict[str, int], fits: dict[str, bool], source: str
    ) -> np.ndarray:
        others = Counter(years[cell] for cell in cells if cell in years and not fits[cell])
        listed = ", ".join(map(str, sorted(others)))
        if not any(fits.values()):
            raise self.mismatch(f"{source} is dated in another season, in {listed}")
        if others:
            note(
                f"Leaving out {others.total():,} rows of {source} that are dated in other seasons "
                f"({listed}). --any-year keeps them."
            )
        return np.array([fits.get(cell or "", True) for cell in cells])


def year_of_map(path: StoredFile) -> int | None:
    """The season of a map that `cube predict` made."""
    with open_raster(path) as raster:
        tag = raster.tags().get(PROVENANCE_TAG)
    try:
        record = json.loads(tag or "{}")
        names = record.get("periods") or record["months"]
        return record.get("year") or season_year(map(Period.named, names))
    except ValueError, KeyError:
        return None


def year_in_name(path: StoredFile) -> int | None:
    """The year in a product's file name, if it has just one."""
    years = set(re.findall(r"(?<!\d)20\d\d(?!\d)", path.stem))
    return int(years.pop()) if len(years) == 1 else None


def _with_plain_date(cell: str) -> str:
    """A date that lost its format is a count of days, or in Earth Engine of milliseconds."""
    if _SPREADSHEET_DAY.fullmatch(cell):
        return str(_SPREADSHEET_DAY_ZERO + timedelta(days=int(float(cell))))
    if _EARTH_ENGINE_TIME.fullmatch(cell):
        return str(datetime.fromtimestamp(float(cell) / 1000, UTC).date())
    return cell


def _year_in(cell: str, is_season: bool) -> int | None:
    two_years = _TWO_YEARS.fullmatch(cell)
    if is_season and two_years and (int(two_years[1]) + 1) % 100 == int(two_years[2]) % 100:
        return int(two_years[1]) + 1
    year = _YEAR.search(cell)
    if year:
        return int(year[0])
    short = _SHORT_YEAR.match(cell)
    return 2000 + int(short[1]) if short else None
