"""Options that the command line gives as text, and Python as text or objects."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .errors import CubeError

MONTH_NAMES = (
    *("january", "february", "march", "april", "may", "june", "july"),
    *("august", "september", "october", "november", "december"),
)


def as_text(given: Any) -> str:
    """One value or several, as the command line would give them."""
    several = np.iterable(given) and not isinstance(given, str)
    return ",".join(map(str, given)) if several else str(given)


def month_number(word: str) -> int:
    """1 to 12 for a month's number or English name; 0 for anything else."""
    word = word.strip().lower()
    if word.isdecimal():
        return int(word) if int(word) <= 12 else 0
    named = (n for n, name in enumerate(MONTH_NAMES, 1) if len(word) > 2 and name.startswith(word))
    return next(named, 0)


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
    """Distinct names in lower case, from `a,b` or a list."""
    parts = [] if names is None else as_text(names).split(",")
    return tuple(dict.fromkeys(part.strip().lower() for part in parts if part.strip()))
