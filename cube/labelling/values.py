"""Class values as people type them: one spelling for each, and those that name no class."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from ..common.console import note
from ..common.errors import CubeError
from ..legend import class_name

_WITH_ZERO_DECIMALS = re.compile(r"(-?\d+)\.0+")
_INVISIBLE = re.compile("[\0\xad\u200b\u200e\u200f\u2060\ufeff]")
# Chinese has no spaces, but short names are often padded to line up with longer ones.
_SPACE_IN_CHINESE = re.compile(r"(?<=[\u3400-\u9fff]) (?=[\u3400-\u9fff])")
_LETTER = r"[^\W\d_]"
# Signs next to a digit stay: 1.1, 1-1 and 11 are three codes.
_STRAY_SIGNS = re.compile(rf"(?<={_LETTER})([\s_.,;-]+(?={_LETTER})|[.,;\u3001\u3002]+$)")
_PLACEHOLDER = re.compile(
    r"[\W_]*|.*[?\uff1f]\W*|[?\uff1f].*|n[./ ]+[ad]\.?|#(ref|value|div/0|num|null)!"
    r"|(un|not )(known|sure|certain|clear|decided|labell?ed|visible|available)"
    r"|(can(no|')t|do(n't| not)) (tell|say|know|see)|no[ _]?data|missing|skip(ped)?|tb[cd]|to ?do"
    r"|不确定|未知|不清楚|不详|不明|待定|无法判断"
)
_MOST_SHOWN = 40


def spelled(value: object) -> str:
    """One spelling for a value, whatever its letter case, and whether it was saved as 1 or 1.0."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    text = _INVISIBLE.sub("", unicodedata.normalize("NFC", str(value)))
    text = class_name(text.strip().strip('"'))
    text = _SPACE_IN_CHINESE.sub("", text)
    whole = _WITH_ZERO_DECIMALS.fullmatch(text)
    return whole[1] if whole else text


def is_placeholder(value: str) -> bool:
    """Whether a value in lower case says that the class is not known, as `?` or `maize?` does."""
    return bool(_PLACEHOLDER.fullmatch(value))


def usual_spellings(counts: Mapping[str, int], named: Collection[str] = ()) -> dict[str, str]:
    """Values that differ only in spaces or stray signs all get the commonest of their spellings.

    A `named` value keeps its own, and is preferred for the others.
    """
    usual: dict[str, str] = {}
    for value in [*named, *sorted(counts, key=lambda each: (-counts[each], each))]:
        usual.setdefault(_bare(value), value)
    return {value: value if value in named else usual[_bare(value)] for value in counts}


def column_values(column: Any, named: Collection[str] = ()) -> list[str | None]:
    """Each cell of a pandas column, spelled. Empty cells, NA and NULL are None, unless `named`."""
    from ..common.tables.cells import MISSING_WORDS  # It loads pyarrow.

    try:
        positions, distinct = column.factorize()
    except TypeError:
        raise CubeError(
            f"The column {column.name} holds lists. Give it one value for each row."
        ) from None
    values = [spelled(value) for value in distinct]
    values = [None if value in MISSING_WORDS and value not in named else value for value in values]
    return np.array([*values, None], object)[positions].tolist()


def class_values(column: Any, named: Collection[str] = ()) -> list[str | None]:
    """`column_values` for classes: each has one spelling, and a placeholder is None too."""
    values = column_values(column, named)
    counts = Counter(filter(None, values))
    placeholders = [value for value in counts if is_placeholder(value) and value not in named]
    if placeholders:
        note(f"In the column {column.name}, these are taken as empty: {listed(placeholders)}")
    for value in placeholders:
        del counts[value]
    spellings = usual_spellings(counts, named)
    merged = [f"'{value}' as '{usual}'" for value, usual in spellings.items() if value != usual]
    if merged:
        note(f"In the column {column.name}, reading {listed(merged)}.")
    return [spellings.get(value or "") for value in values]


def listed(values: list[str]) -> str:
    """The first few values, for a message."""
    more = f" and {len(values) - _MOST_SHOWN} more" if len(values) > _MOST_SHOWN else ""
    return ", ".join(values[:_MOST_SHOWN]) + more


def _bare(value: str) -> str:
    return _STRAY_SIGNS.sub("", unicodedata.normalize("NFKC", value))
