"""What the names of an exported file and of its bands say."""

import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from datetime import date
from pathlib import Path

from ..band_names import band_name
from ..common.errors import CubeError
from ..common.options import month_number
from ..indices import INDICES
from ..periods import FIRST_DAYS, Period, PeriodLength
from ..sensors import S1, S2, SENSORS

_PAPERS_CHANNELS = (
    *(*S2.bands, "NDVI", "EVI", "LSWI", "GCVI", "NDRE"),
    *(*S1.bands, "VV_minus_VH", "VV_over_VH"),
)
_UNNAMED_BANDS = {16: _PAPERS_CHANNELS, 9: S2.bands + S1.bands, 7: S2.bands, 2: S1.bands}
_SHARD_SUFFIX = re.compile(r"-?\d{10}-\d{10}$")
_YEAR = r"(?<!\d)(20[1-9]\d)"
_MONTH = r"(0[1-9]|1[0-2])"
_DAY = rf"{_YEAR}([-_.]?){_MONTH}\2([0-3]\d)(?!\d)"
_RANGE = re.compile(r"(?<!\d)(20\d\d-?\d\d-?\d\d)[-_ ]+(?:to[-_ ]+)?(20\d\d-?\d\d-?\d\d)(?![\dT])")
_SIZE_OR_LENGTH = re.compile(r"(?i)(?<=[-_. ])\d\d(m|d|days?)(?![a-z\d])")
_CHINESE_DATE = re.compile(r"(\d{4})年(\d\d?)月(?:(\d\d?)日)?")
_LONGEST_PERIOD_DAYS = 31


def band_numbers(
    descriptions: Sequence[str | None], path: Path
) -> tuple[dict[str, int], list[str]]:
    """The number in the file of each band that a cube can hold, and the names of the others.

    Indices are not among those: a cube derives them again.
    """
    texts = [text or "" for text in descriptions]
    if all(_is_placeholder(text, number) for number, text in enumerate(texts, 1)):
        texts = list(_UNNAMED_BANDS.get(len(texts), ()))
    known = [band for sensor in SENSORS.values() for band in sensor.all_bands]
    numbers: dict[str, int] = {}
    others = []
    for number, text in enumerate(texts, 1):
        name = band_name(text) or ""
        if name in numbers:
            raise CubeError(f"{path} holds {name} twice. Export one period or date a file.")
        if name in known:
            numbers[name] = number
        elif not any(index.lower() in text.lower() for index in INDICES):
            others.append(text or f"band {number}")
    if not numbers:
        raise CubeError(
            f"{path} lacks the bands of Sentinel-2 and Sentinel-1, or their names. Export bands "
            "with names such as B2, B3, B4, B8, VV and VH."
        )
    return numbers, others


def _is_placeholder(text: str, number: int) -> bool:
    return re.fullmatch(rf"((b|band)[ _]?0?{number})?", text.strip(), re.I) is not None


def named_day(path: Path, year: int | None) -> tuple[date, bool]:
    """The date in a file's name, or else in its folder's, and whether it names the day too.

    Names are such as jilin_2019_06, 20190611, 2019-June or month_6.
    """
    for name in (_SHARD_SUFFIX.sub("", path.stem), path.parent.name):
        name = _with_plain_dates(name)
        _refuse_long_range(name, path)
        match = re.search(_DAY, name)
        if match:
            month = Period(date(int(match[1]), int(match[3]), 1))
            if 1 <= int(match[4]) <= month.end.day:
                return month.start.replace(day=int(match[4])), True
        match = re.search(rf"{_YEAR}(?:[-_]?{_MONTH}|[-_]([1-9]))(?!\d)", name)
        if match:
            return date(int(match[1]), int(match[2] or match[3]), 1), False
        words = re.findall(r"(?<![a-z])(?:m|month)[-_]?(\d\d?)(?!\d)|([a-z]{3,})", name.lower())
        months = {month_number(number or word) for number, word in words} - {0}
        named_year = re.search(rf"{_YEAR}(?!\d)", f"{name} {path.parent.name}")
        own_year = int(named_year[1]) if named_year else year
        if len(months) == 1 and own_year:
            return date(own_year, months.pop(), 1), False
    raise CubeError(
        f"Cannot tell the year and month of {path.name}. Put them in its name, as in "
        "jilin_2019_06.tif; if only the year is missing, give --year."
    )


def _with_plain_dates(name: str) -> str:
    """Without a `10m` or `10d` that would pass for a day, and with Chinese dates as ISO ones."""

    def in_digits(match: re.Match[str]) -> str:
        return "-".join(f"{int(part):02}" for part in match.groups() if part)

    return _CHINESE_DATE.sub(in_digits, _SIZE_OR_LENGTH.sub("", name))


def _refuse_long_range(name: str, path: Path) -> None:
    match = _RANGE.search(name)
    if not match:
        return
    with suppress(ValueError):
        first, last = map(date.fromisoformat, match.groups())
        if (last - first).days > _LONGEST_PERIOD_DAYS:
            raise CubeError(
                f"By its name, {path.name} spans {first} to {last}, and a cube's periods last a "
                "month at most. Export each month on its own."
            )


def period_length_of(days: Collection[date]) -> PeriodLength:
    """The longest periods that all begin, or all end, on these days; otherwise months."""
    for length in FIRST_DAYS:
        periods = {day: Period.containing(day, length) for day in days}
        if all(period.start == day for day, period in periods.items()):
            return length
        if len(periods) > 1 and all(period.end == day for day, period in periods.items()):
            return length
    return "month"
