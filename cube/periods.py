"""Seasons and their periods, for cubes, runs, labels and parcel tables alike.

A season is named after the year in which it ends. A `Period` is a dated stretch of one. A
`SeasonDay` is a day of any season, which is how a run remembers its periods and checkpoints.
"""

import calendar
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from itertools import groupby, pairwise
from typing import Literal, NamedTuple, cast

from .common.errors import CubeError, unknown
from .common.options import as_text, month_number

PeriodLength = Literal["month", "half-month", "10d"]
Months = str | int | Sequence[int] | Sequence[str]
"""`--months`, as the command line or Python gives it."""

FIRST_YEAR = 2014
LONGEST_SEASON_MONTHS = 24
FIRST_DAYS: dict[PeriodLength, tuple[int, ...]] = {
    "month": (1,),
    "half-month": (1, 16),
    "10d": (1, 11, 21),
}
"""The days of each month on which periods start."""

# `10-11,2-4` skips a winter. `8,7` would skip most of a year, so it is merely out of order.
_LONGEST_WINTER_MONTHS = 7
_DATED_MONTH = r"\s*(\d{4})-(\d\d?)\s*"
_DATED_MONTHS = re.compile(rf"{_DATED_MONTH}(?:(?:\.\.|[:/]|to){_DATED_MONTH})?")


class SeasonDay(NamedTuple):
    """A day of any season. These sort in order of time."""

    year_offset: int
    """0 in the year in which the season ends, and -1 in the year before."""
    month: int
    day: int = 1

    @classmethod
    def of(cls, day: date, season_year: int) -> SeasonDay:
        """The inverse of `in_season`."""
        return cls(day.year - season_year, day.month, day.day)

    def in_season(self, season_year: int) -> date:
        """The date in one season. Outside leap years, 29 February is the 28th."""
        year = season_year + self.year_offset
        last_day = calendar.monthrange(year, self.month)[1]
        return date(year, self.month, min(self.day, last_day))

    @property
    def month_position(self) -> float:
        """Time in months: 6 on 1 June, 6.5 in mid-June, and -1 on the previous 1 November."""
        return 12 * self.year_offset + self.month + (self.day - 1) / 30


@dataclass(frozen=True, order=True)
class Period:
    """The days whose scenes make one composite."""

    start: date
    length: PeriodLength = "month"

    @classmethod
    def containing(cls, day: date, length: PeriodLength = "month") -> Period:
        first_day = max(first for first in FIRST_DAYS[length] if first <= day.day)
        return cls(date(day.year, day.month, first_day), length)

    @classmethod
    def named(cls, name: str, length: PeriodLength = "month") -> Period:
        """The inverse of `name`."""
        return cls(date.fromisoformat(f"{name}-01"[:10]), length)

    @property
    def name(self) -> str:
        """`2019-06` for a month, and the first day, as `2019-06-11`, for a shorter period."""
        return self.month if self.length == "month" else self.start.isoformat()

    @property
    def month(self) -> str:
        """As `2019-06`."""
        return f"{self.start:%Y-%m}"

    @property
    def end(self) -> date:
        """The last day."""
        for first_day in FIRST_DAYS[self.length]:
            if first_day > self.start.day:
                return self.start.replace(day=first_day) - timedelta(days=1)
        return self.start.replace(day=calendar.monthrange(self.start.year, self.start.month)[1])

    def __str__(self) -> str:
        return self.name


def parse_period_length(period: str) -> PeriodLength:
    """The value of `--period`."""
    length = period.strip().lower()
    if length not in FIRST_DAYS:
        raise unknown("period", period, FIRST_DAYS)
    return cast(PeriodLength, length)


def season_periods(year: int, months: Months, length: PeriodLength = "month") -> tuple[Period, ...]:
    """The periods of `--year`, `--months` and `--period`, in order of time."""
    if not FIRST_YEAR <= year <= date.today().year + 1:
        raise CubeError(f"There are no Sentinel scenes for {year}. They start in {FIRST_YEAR}.")
    season_months, named_year = _parse(months)
    if named_year not in (None, year):
        raise CubeError(
            f"The months {as_text(months)} end in {named_year}, and --year is {year}. "
            "Give the year in which the season ends."
        )
    return tuple(
        Period(month.in_season(year).replace(day=first_day), length)
        for month in season_months
        for first_day in FIRST_DAYS[length]
    )


def season_year(periods: Iterable[Period]) -> int:
    """The year that names the season of these periods."""
    return max(periods).start.year


def season_days(periods: Sequence[Period]) -> tuple[SeasonDay, ...]:
    """The periods' first days, free of their year."""
    year = season_year(periods)
    return tuple(SeasonDay.of(period.start, year) for period in periods)


def in_one_season(month_days: Sequence[tuple[int, int]]) -> tuple[SeasonDay, ...]:
    """(month, day) pairs in the order of a season. Each step back starts a new year."""
    years = [0]
    for earlier, later in pairwise(month_days):
        years.append(years[-1] + 1 if later <= earlier else years[-1])
    return tuple(
        SeasonDay(year - years[-1], month, day)
        for year, (month, day) in zip(years, month_days, strict=False)
    )


def parse_months(months: Months) -> tuple[int, ...]:
    """Calendar months from `6-9`, `7,8`, `jun-sep` or `10-4`, in the order of the season."""
    season_months, _ = _parse(months)
    return tuple(each.month for each in season_months)


def select_months(
    periods: Sequence[Period], months: Months | None, holder: str = "The cube"
) -> tuple[Period, ...]:
    """The periods of `--months`, in order of time, from the latest season that has them all."""
    periods = sorted(periods)
    if months is None:
        return tuple(periods)
    asked, named_year = _parse(months)
    held = {period.start.replace(day=1) for period in periods}
    years = [named_year] if named_year else sorted({start.year for start in held}, reverse=True)
    choices = [{month.in_season(year) for month in asked} for year in years]
    numbers = {month.month for month in asked}
    same_numbers = {start for start in held if start.month in numbers}
    # In a winter cube, `1,12` can only mean its one December and its one January.
    in_one_year = named_year is None and asked[0].year_offset == 0
    if in_one_year and sorted(start.month for start in same_numbers) == sorted(numbers):
        choices.append(same_numbers)
    for starts in choices:
        if starts <= held:
            return tuple(period for period in periods if period.start.replace(day=1) in starts)
    missing = sorted(numbers - {start.month for start in held})
    fault = f"has no one season of the months {as_text(months)}"
    if missing:
        fault = f"lacks month {', '.join(map(str, missing))}"
    raise CubeError(
        f"{holder} {fault}: it has {describe_periods(periods)}. "
        "Add months with `cube build --months`, or choose others."
    )


def match_season(days: Sequence[SeasonDay], periods: Sequence[Period]) -> dict[SeasonDay, Period]:
    """The cube's period for each of a run's, all of one season. Those it lacks are left out.

    Of several whole seasons, the latest is taken. Parts of two seasons are never joined.
    """
    by_start = {period.start: period for period in periods}
    years = {start.year - day.year_offset for start in by_start for day in days}
    seasons = []
    for year in sorted(years, reverse=True):
        starts = {day: day.in_season(year) for day in days}
        found = {day: by_start[start] for day, start in starts.items() if start in by_start}
        if found:
            seasons.append(found)
    best = max(seasons, key=len, default={})
    calendar_days = {day[1:] for season in seasons for day in season}
    if calendar_days != {day[1:] for day in best}:
        first_year = min(by_start).year
        wanted = [Period(day.in_season(first_year + 1)) for day in days]
        raise CubeError(
            f"The run's season is {wanted[0].start:%B} to {wanted[-1].start:%B}, and the cube, "
            f"{describe_periods(periods)}, holds parts of two such seasons. "
            "Build a cube of one whole season, with the run's --months."
        )
    return best


def describe_periods(periods: Sequence[Period]) -> str:
    """For messages: `2019-06, 2019-07`, or `2018-10 to 2019-09` where no month is missing."""
    months = sorted({period.start.replace(day=1) for period in periods})
    if len(months) > 4 and _months_between(months[0], months[-1]) == len(months) - 1:
        return f"{months[0]:%Y-%m} to {months[-1]:%Y-%m}"
    return ", ".join(f"{month:%Y-%m}" for month in months)


def require_one_season(periods: Iterable[Period]) -> None:
    """Refuse periods that span more than the longest season."""
    starts = sorted(period.start for period in periods)
    if _months_between(starts[0], starts[-1]) >= LONGEST_SEASON_MONTHS:
        raise CubeError(
            f"{starts[0]:%Y-%m} to {starts[-1]:%Y-%m} is longer than the {LONGEST_SEASON_MONTHS} "
            "months that a season may last. Make a cube for each season."
        )


def _months_between(first: date, last: date) -> int:
    return 12 * (last.year - first.year) + last.month - first.month


def _parse(months: Months) -> tuple[tuple[SeasonDay, ...], int | None]:
    """The first day of each month, and the season's year if the months name it."""
    text = as_text(months)
    parts = text.split(",")
    dated = [match for match in map(_DATED_MONTHS.fullmatch, parts) if match]
    if len(dated) == len(parts):
        season_months, year = _dated_months(dated, text)
    else:
        numbers = [number for part in parts for number in _month_range(part, text)]
        season_months = in_one_season([(number, 1) for number in _in_season_order(numbers)])
        year = None
    if season_months[-1].month_position - season_months[0].month_position >= LONGEST_SEASON_MONTHS:
        raise CubeError(
            f"The months '{text}' span more than the {LONGEST_SEASON_MONTHS} that a season may "
            "last. Make a cube for each season."
        )
    return season_months, year


def _dated_months(ranges: list[re.Match[str]], text: str) -> tuple[tuple[SeasonDay, ...], int]:
    counted: set[int] = set()
    for match in ranges:
        first_year, first_month, last_year, last_month = match.groups()
        last_month = last_month or first_month
        first = 12 * int(first_year) + int(first_month) - 1
        last = 12 * int(last_year or first_year) + int(last_month) - 1
        if not (month_number(first_month) and month_number(last_month)) or last < first:
            raise _unreadable(text)
        counted.update(range(first, last + 1))
    year = max(counted) // 12
    return tuple(SeasonDay(count // 12 - year, count % 12 + 1) for count in sorted(counted)), year


def _month_range(part: str, text: str) -> list[int]:
    ends = [month_number(end) for end in re.split("[-\u2013]", part)]
    if len(ends) > 2 or not all(ends):
        raise _unreadable(text)
    count = (ends[-1] - ends[0]) % 12 + 1
    return [(ends[0] - 1 + step) % 12 + 1 for step in range(count)]


def _in_season_order(numbers: list[int]) -> list[int]:
    """As written if every step back skips a winter. Otherwise, each month once, in order."""
    numbers = [number for number, _ in groupby(numbers)]
    steps = list(pairwise(numbers))
    skipped = [later + 12 - earlier for earlier, later in steps if later < earlier]
    if all(months <= _LONGEST_WINTER_MONTHS for months in skipped):
        return numbers
    start = numbers[0] if (12, 1) in steps else 1
    return sorted(set(numbers), key=lambda number: (number - start) % 12)


def _unreadable(text: str) -> CubeError:
    return CubeError(
        f"Cannot read the months '{text}'. Write them as 6-9, 7,8, 10-4 or 2018-03..2019-10."
    )
