"""Seasons and their checkpoints. A season is named after the year of its last checkpoint."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, timedelta

import numpy as np

from ..common.errors import CubeError
from ..periods import in_one_season
from .table import DatedRows

MONTH_ENDS = ("04-30", "05-31", "06-30", "07-31", "08-31", "09-30")
REVISIT = timedelta(days=10)
_LEAD_IN = timedelta(days=30)
# From before autumn sowing until the winter after the harvest, for the default checkpoints.
_BEFORE_FIRST_CHECKPOINT = timedelta(days=245)
_AFTER_LAST_CHECKPOINT = timedelta(days=125)
# The wait for a next scene: from one radar satellite's repeat to a cloudy spell.
_WAIT_DAYS = (12, 20)
_LONG_SILENCE = timedelta(days=30)
_SHARE_OF_BEST_SEASON = 1 / 3

type Days = tuple[date, date]
"""A first and a last day."""


def within(dates: np.ndarray, days: Days) -> np.ndarray:
    """Which of the dates fall on these days."""
    return (dates >= np.datetime64(days[0])) & (dates <= np.datetime64(days[1]))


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
    days = [f"{_in_leap_year(text):%m-%d}" for text in checkpoints]
    start = days.index(min(days)) if days else 0
    if not days or days[start:] + days[:start] != sorted(set(days)):
        raise CubeError("Give each checkpoint once, in the order of the season: 05-31,06-30.")
    return tuple(days)


def _in_leap_year(text: str) -> date:
    try:
        month, day = re.sub(r"^\d{4}-", "", text).split("-")
        return date(2000, int(month), int(day))
    except ValueError, OverflowError:
        raise CubeError(
            f"The checkpoint '{text}' is not a month and day. Write them like 05-31,06-30."
        ) from None


@dataclass(frozen=True)
class Season:
    year: int
    month_days: tuple[str, ...] = MONTH_ENDS

    def __post_init__(self) -> None:
        if not 1900 < self.year < 2200:
            raise CubeError(f"{self.year} is not a year of satellite images. Write it like 2019.")

    @classmethod
    def around(cls, day: date, month_days: tuple[str, ...]) -> Season:
        """The season whose checkpoints lie nearest to a day."""

        def distance(season: Season) -> timedelta:
            return max(season.checkpoints[0] - day, day - season.checkpoints[-1])

        return min((cls(day.year + shift, month_days) for shift in (0, -1, 1)), key=distance)

    @classmethod
    def covered(cls, table: DatedRows, month_days: tuple[str, ...]) -> list[Season]:
        """The seasons, earliest first, that have any of the table's dates among their own."""
        if not table.dates.size:
            return []
        years = range(table.dates[0].item().year, table.dates[-1].item().year + 2)
        seasons = [cls(year, month_days) for year in years]
        return [season for season in seasons if season.covered_by(table)]

    @classmethod
    def of(cls, table: DatedRows, month_days: tuple[str, ...]) -> Season:
        """The latest season that the table covers well."""
        if not table.dates.size:
            raise CubeError(f"{table.source} has no observations to work with.")
        seasons = cls.covered(table, month_days)
        if not seasons:
            raise CubeError(
                f"{table.source} has dates from {table.dates[0]} to {table.dates[-1]}, none near "
                f"the checkpoints {', '.join(month_days)}. Add dates, or train with --checkpoints."
            )
        most = max(season.covered_by(table) for season in seasons)
        return [season for season in seasons if 2 * season.covered_by(table) >= most][-1]

    @property
    def checkpoints(self) -> tuple[date, ...]:
        days = in_one_season([(int(text[:2]), int(text[3:])) for text in self.month_days])
        return tuple(day.in_season(self.year) for day in days)

    @property
    def core(self) -> Days:
        """From just before the first checkpoint to the last."""
        return self.checkpoints[0] - _LEAD_IN, self.checkpoints[-1]

    @property
    def own_days(self) -> Days:
        """The days that lie nearer to this season's core than to another's."""
        first, last = self.core
        half_gap = max(timedelta(days=365) - (last - first), timedelta()) // 2
        return first - half_gap + timedelta(days=1), last + half_gap

    @property
    def widest(self) -> Days:
        """All days that may tell of this season's crop. They overlap the next season's."""
        checkpoints = self.checkpoints
        return checkpoints[0] - _BEFORE_FIRST_CHECKPOINT, checkpoints[-1] + _AFTER_LAST_CHECKPOINT

    def reached(self, day: date) -> tuple[date, ...]:
        """The checkpoints on or before a day."""
        return tuple(checkpoint for checkpoint in self.checkpoints if checkpoint <= day)

    def days(self, dates: np.ndarray | Sequence[date]) -> np.ndarray:
        """Days since 1 January of the season's year; negative in the autumn before."""
        return (np.asarray(dates, "M8[D]") - np.datetime64(f"{self.year}-01-01")).astype(np.float32)

    def date_of(self, day: float) -> date:
        """The inverse of `days`."""
        return date(self.year, 1, 1) + timedelta(days=float(day))

    def covered_by(self, table: DatedRows) -> int:
        """How many of the table's dates fall in the season's core."""
        return int(np.count_nonzero(within(table.dates, self.core)))


def observed_in(seasons: Sequence[Season], parcel: np.ndarray, dates: np.ndarray) -> np.ndarray:
    """(parcel, season): whether the parcel's rows make up that season. Give seasons earliest first.

    A parcel's best covered season takes its rows first, with the autumn before and the winter
    after, so that these are not mistaken for seasons of their own.
    """
    parcels = int(parcel.max(initial=-1)) + 1
    observed = np.zeros((parcels, len(seasons)), bool)
    untaken = np.ones(len(dates), bool)
    fewest_rows = None
    for _ in seasons:
        cores = [parcel[untaken & within(dates, season.core)] for season in seasons]
        counts = np.column_stack([np.bincount(rows, minlength=parcels) for rows in cores])
        if fewest_rows is None:
            fewest_rows = np.maximum(_SHARE_OF_BEST_SEASON * counts.max(1), 1)
        latest_best = len(seasons) - 1 - counts[:, ::-1].argmax(1)
        for position, season in enumerate(seasons):
            is_under_way = not (dates >= np.datetime64(season.core[1] - REVISIT)).any()
            enough = counts[:, position] >= (1 if is_under_way else fewest_rows)
            takers = (latest_best == position) & enough
            observed[takers, position] = True
            untaken &= ~(takers[parcel] & within(dates, season.widest))
    # Early in a season, the autumn before may be the better covered of the two.
    for position, following in enumerate(seasons[1:]):
        earlier_rows = parcel[dates < np.datetime64(following.widest[0])]
        only_lead_in = np.bincount(earlier_rows, minlength=parcels) == 0
        observed[only_lead_in & observed[:, position + 1], position] = False
    return observed
