"""Seasons and their checkpoints. A season is named after the year of its last checkpoint."""

import calendar
import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, timedelta

import numpy as np

from ..common.errors import CubeError
from .table import ParcelTable

MONTH_ENDS = ("04-30", "05-31", "06-30", "07-31", "08-31", "09-30")
REVISIT = timedelta(days=10)
_LEAD_IN = timedelta(days=30)
# The wait for a next scene: from one radar satellite's repeat to a cloudy spell.
_WAIT_DAYS = (12, 20)
_LONG_SILENCE = timedelta(days=30)


def complete_until(dates: np.ndarray, as_of: date | None = None) -> date:
    """The last day for which a table with these dates has all the scenes that it will get.

    The user's word for it holds unless the table stops long before. Without one, the next scene
    may be as far off as any in the table has been.
    """
    last: date = dates[-1].item()
    if as_of:
        return min(as_of, last + _LONG_SILENCE)
    longest = np.diff(dates).astype(int).max(initial=0)
    return last + timedelta(days=int(np.clip(longest, *_WAIT_DAYS)))


def parse_checkpoints(checkpoints: str | Sequence[str]) -> tuple[str, ...]:
    """`MM-DD` days in the order of the season, which may cross the new year once."""
    if isinstance(checkpoints, str):
        checkpoints = re.split(r"[,;\s]+", checkpoints.strip())
    days = []
    for text in checkpoints:
        parts = re.fullmatch(r"(?:\d{4}-)?(\d{1,2})-(\d{1,2})", text)
        try:
            days.append(f"{date(2000, *map(int, parts.groups() if parts else (0, 0))):%m-%d}")
        except ValueError:
            raise CubeError(
                f"The checkpoint '{text}' is not a month and day. Write them like 05-31,06-30."
            ) from None
    start = days.index(min(days)) if days else 0
    if not days or days[start:] + days[:start] != sorted(set(days)):
        raise CubeError("Give each checkpoint once, in the order of the season: 05-31,06-30.")
    return tuple(days)


@dataclass(frozen=True)
class Season:
    year: int
    month_days: tuple[str, ...] = MONTH_ENDS

    def __post_init__(self) -> None:
        if not 1900 < self.year < 2200:
            raise CubeError(f"{self.year} is not a year of satellite images. Write it like 2019.")

    @classmethod
    def around(cls, day: date, month_days: tuple[str, ...]) -> "Season":
        """The season whose checkpoints lie nearest to a day."""

        def distance(season: Season) -> timedelta:
            return max(season.checkpoints[0] - day, day - season.checkpoints[-1])

        return min((cls(day.year + shift, month_days) for shift in (0, -1, 1)), key=distance)

    @classmethod
    def of(cls, table: ParcelTable, month_days: tuple[str, ...]) -> "Season":
        """The latest season that the table covers well."""
        if not table.dates.size:
            raise CubeError(f"{table.source} has no observations to work with.")
        years = range(table.dates[0].item().year, table.dates[-1].item().year + 2)
        covered = {year: cls(year, month_days).covered_by(table) for year in years}
        if not (most := max(covered.values())):
            raise CubeError(
                f"{table.source} has dates from {table.dates[0]} to {table.dates[-1]}, none near "
                f"the checkpoints {', '.join(month_days)}. Add dates, or train with --checkpoints."
            )
        return cls(max(year for year in years if 2 * covered[year] >= most), month_days)

    @property
    def checkpoints(self) -> tuple[date, ...]:
        def dated(text: str) -> date:
            year, (month, day) = self.year - (text > self.month_days[-1]), map(int, text.split("-"))
            return date(year, month, min(day, calendar.monthrange(year, month)[1]))

        return tuple(map(dated, self.month_days))

    def reached(self, day: date) -> tuple[date, ...]:
        return tuple(checkpoint for checkpoint in self.checkpoints if checkpoint <= day)

    def days(self, dates: np.ndarray | Sequence[date]) -> np.ndarray:
        """Days since 1 January of the season's year; negative in the autumn before."""
        return (np.asarray(dates, "M8[D]") - np.datetime64(f"{self.year}-01-01")).astype(np.float32)

    def date_of(self, day: float) -> date:
        return date(self.year, 1, 1) + timedelta(days=float(day))

    def covered_by(self, table: ParcelTable) -> int:
        """How many of the table's dates fall among the checkpoints, or just before the first."""
        first, last = np.array([self.checkpoints[0] - _LEAD_IN, self.checkpoints[-1]], "M8[D]")
        return int(np.count_nonzero((table.dates >= first) & (table.dates <= last)))
