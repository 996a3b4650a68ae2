"""Which channels and periods a network takes."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

from ...cube.common.errors import CubeError
from ...cube.features import CHANNELS, channel_name, sensor_of
from ...cube.periods import (
    FIRST_DAYS,
    Period,
    PeriodLength,
    SeasonDay,
    in_one_season,
    parse_period_length,
    select_months,
)
from ...cube.sensors import S1, S2, SENSORS

CALENDAR = range(1, 13)
_ANY_YEAR = 2023


@dataclass(frozen=True)
class InputLayout:
    """The time and channel axes of a network's input. Optical channels come before radar's."""

    channels: tuple[str, ...]
    optical_channels: int
    period: PeriodLength
    periods: tuple[SeasonDay, ...]

    @classmethod
    def of(
        cls,
        months: Sequence[int] = (6, 7, 8, 9),
        period: str = "month",
        channels: Sequence[str] | None = None,
    ) -> InputLayout:
        """Every period of these calendar months. By default, a default cube's channels."""
        if not len(months) or any(month not in CALENDAR for month in months):
            raise CubeError(f"Months must be one or more numbers from 1 to 12, not {list(months)}.")
        length = parse_period_length(period)
        first_days = [(month, day) for month in months for day in FIRST_DAYS[length]]
        names = CHANNELS if channels is None else tuple(map(channel_name, channels))
        return cls.for_periods(in_one_season(first_days), length, names)

    @classmethod
    def for_periods(
        cls, periods: Sequence[SeasonDay], period: PeriodLength, channels: Sequence[str]
    ) -> InputLayout:
        """These periods of a season, which need not fill their months."""
        if not channels or tuple(channels) != optical_first(channels):
            raise CubeError("Give one or more channels, with the optical ones before radar's.")
        optical_channels = sum(sensor_of(name) == S2.name for name in channels)
        return cls(tuple(channels), optical_channels, period, tuple(periods))

    @property
    def optical(self) -> slice:
        return slice(0, self.optical_channels)

    @property
    def sar(self) -> slice:
        return slice(self.optical_channels, len(self.channels))

    def require(self, *sensors: str) -> None:
        """For a network with a stream of its own for each of these sensors."""
        counts = {S2.name: size(self.optical), S1.name: size(self.sar)}
        for sensor in sensors:
            if not counts[sensor]:
                raise CubeError(
                    f"This network needs a channel of {SENSORS[sensor].title}. "
                    "Add one to the recipe's channels, or choose another model."
                )

    @property
    def months(self) -> tuple[int, ...]:
        return months_of(self.periods)

    @property
    def days(self) -> tuple[float, ...]:
        """The middle of each period, in days since the first began."""
        periods = self._dated()
        first = periods[0].start
        return tuple(
            ((period.start - first).days + (period.end - first).days + 1) / 2 for period in periods
        )

    def times(self, months: Sequence[int]) -> tuple[int, ...]:
        """Where the periods of these calendar months lie on the time axis."""
        if any(month not in self.months for month in months):
            raise CubeError(f"Months must be among the run's, {self.months}, not {tuple(months)}.")
        if len(set(self.months)) == len(self.months):
            return tuple(
                time
                for month in months
                for time, day in enumerate(self.periods)
                if day.month == month
            )
        periods = self._dated()
        return tuple(map(periods.index, select_months(periods, months, "The run")))

    @property
    def by_calendar(self) -> bool:
        """Whether a calendar month is enough to name a period, as in the papers."""
        return self.period == "month" and len(set(self.months)) == len(self.periods)

    @property
    def slot_months(self) -> tuple[int, ...]:
        """The calendar month of each row of a table that is looked up by period.

        Row 0 is unused. The others are the twelve months where those name the periods, as in the
        papers, and otherwise the periods themselves.
        """
        months = CALENDAR if self.by_calendar else [day.month for day in self.periods]
        return (0, *months)

    @property
    def slots(self) -> tuple[int, ...]:
        """Each period's row in such a table."""
        return self.months if self.by_calendar else tuple(range(1, len(self.periods) + 1))

    def _dated(self) -> list[Period]:
        return [Period(day.in_season(_ANY_YEAR), self.period) for day in self.periods]


def months_of(periods: Sequence[SeasonDay]) -> tuple[int, ...]:
    """Calendar months in the order of the season. One of over a year has some twice."""
    return tuple(month for (_, month), _ in groupby(day[:2] for day in periods))


def optical_first(channels: Sequence[str]) -> tuple[str, ...]:
    """In the order of a network's input, and otherwise as given."""
    return tuple(sorted(channels, key=lambda name: sensor_of(name) != S2.name))


def size(channels: slice) -> int:
    """How many channels a slice of the channel axis holds."""
    return channels.stop - channels.start
