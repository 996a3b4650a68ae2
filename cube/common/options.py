"""Options that the command line gives as text, and Python as text or objects."""

import re
from collections.abc import Mapping, Sequence
from datetime import date
from itertools import pairwise
from typing import Any

import numpy as np

from .errors import CubeError

FIRST_YEAR = 2014
MONTH_NAMES = (
    *("january", "february", "march", "april", "may", "june", "july"),
    *("august", "september", "october", "november", "december"),
)


def as_text(given: Any) -> str:
    """One value or several, as the command line would give them."""
    several = np.iterable(given) and not isinstance(given, str)
    return ",".join(map(str, given)) if several else str(given)


def parse_months(months: str | int | Sequence[int]) -> tuple[int, ...]:
    """Calendar months from `6-9`, `7,8`, `jun-sep` or `10-4`, in the order of the season."""
    text = as_text(months)
    found: list[int] = []
    for part in text.split(","):
        ends = [month_number(end) for end in re.split("[-\u2013]", part)]
        if len(ends) > 2 or not all(ends):
            raise CubeError(f"Cannot read the months '{text}'. Write them as 6-9, 7,8 or 10-4.")
        found += [(ends[0] - 1 + step) % 12 + 1 for step in range((ends[-1] - ends[0]) % 12 + 1)]
    crosses_new_year = (12, 1) in pairwise(found)
    start = found[0] if crosses_new_year else 1
    return tuple(sorted(set(found), key=lambda month: (month - start) % 12))


def month_number(word: str) -> int:
    """1 to 12 for a month's number or English name; 0 for anything else."""
    word = word.strip().lower()
    if word.isdecimal():
        return int(word) if int(word) <= 12 else 0
    named = (n for n, name in enumerate(MONTH_NAMES, 1) if len(word) > 2 and name.startswith(word))
    return next(named, 0)


def season(year: int, months: str | int | Sequence[int]) -> tuple[str, ...]:
    """Months as `YYYY-MM`. A season that crosses the new year ends in `year`."""
    if not FIRST_YEAR <= year <= date.today().year + 1:
        raise CubeError(f"There are no Sentinel scenes for {year}. They start in {FIRST_YEAR}.")
    numbers = parse_months(months)
    return tuple(f"{year - (month > numbers[-1])}-{month:02}" for month in numbers)


def calendar_months(months: Sequence[str]) -> list[int]:
    """The numbers of months given as `YYYY-MM`."""
    return [int(month[5:]) for month in months]


def parse_pairs(pairs: str | Mapping[Any, str] | None, option: str, example: str) -> dict[str, str]:
    """A mapping from `a=b,c=d`."""
    if not isinstance(pairs, str):
        return {str(key): value for key, value in (pairs or {}).items()}
    result: dict[str, str] = {}
    for pair in filter(str.strip, pairs.split(",")):
        key, _, value = (part.strip() for part in pair.partition("="))
        if not key or not value:
            raise CubeError(f"Cannot read '{pair}' in {option}. Write it as {example}.")
        if result.setdefault(key, value) != value:
            raise CubeError(f"{option} gives '{key}' two meanings. Keep one.")
    return result


def parse_names(names: str | Sequence[str] | None) -> tuple[str, ...]:
    parts = names.split(",") if isinstance(names, str) else names or ()
    return tuple(dict.fromkeys(part.strip().lower() for part in parts if part.strip()))
