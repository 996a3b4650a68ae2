"""`--codes`: which class each of a source's values stands for."""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

from ..common.errors import CubeError
from ..common.options import parse_pairs
from .values import listed, spelled

DROPPED = "none"
KEPT = "same"
"""`*=same` leaves the other values their own names."""
REST = "*"
_EXAMPLE = "0=rice,1=maize"
_WHOLE_NUMBER = re.compile(r"[-+]?\d+")
_FULL_WIDTH_MARKS = str.maketrans("\uff0c\uff1d\uff0a", ",=*")


def _as_number(value: str) -> int | None:
    return int(value) if _WHOLE_NUMBER.fullmatch(value) else None


@dataclass(frozen=True)
class Codes:
    classes: dict[str, str]
    """The class of each code, as typed. It may be DROPPED, and the last code may be REST."""
    option: str = "--codes"

    @classmethod
    def parse(cls, codes: str | Mapping[Any, str] | None, option: str = "--codes") -> Codes:
        """From `0=rice,1=maize`, or from a mapping."""
        if isinstance(codes, str):
            codes = codes.translate(_FULL_WIDTH_MARKS)
        classes: dict[str, str] = {}
        for code, name in parse_pairs(codes, option, _EXAMPLE).items():
            if not spelled(name) or (isinstance(codes, str) and "=" in name):
                raise CubeError(f"Cannot read '{code}={name}' in {option}. Write it as {_EXAMPLE}.")
            if classes.setdefault(spelled(code), spelled(name)) != spelled(name):
                raise CubeError(f"{option} gives '{code}' two meanings. Keep one.")
        return cls(classes, option)

    def class_of_number(self, number: float | None) -> str | None:
        """The class that a code of its own gives this number."""
        for code, name in self.classes.items():
            if number is not None and _as_number(code) == number:
                return name
        return None

    def classify(
        self,
        values: Mapping[int, tuple[str, ...]],
        elsewhere: Callable[[], Collection[str]] = tuple,
    ) -> dict[int, str | None]:
        """The class of each of a source's values, or None where it is dropped.

        `values` holds the spellings by which a code may name each: a map's number and its name.
        `elsewhere` gives the values that the source holds beyond those, and may be slow.
        """
        every_spelling = {spelling for each in values.values() for spelling in each}
        matched = {key: self._code_of(each, every_spelling) for key, each in values.items()}
        unnamed = [values[key][0] for key, code in matched.items() if code is None]
        if unnamed and REST not in self.classes:
            raise CubeError(
                f"The labels hold values that --codes does not name: {listed(unnamed)}. "
                f"Name each, drop it with {unnamed[0]}=none, or end the codes with *=same to keep "
                "their names or with *=other to merge them."
            )
        if unnamed:
            self._refuse_unmatched(set(matched.values()), unnamed, elsewhere)
        return {key: self._class_of(code or REST, values[key][-1]) for key, code in matched.items()}

    def translate(self, values: Collection[str]) -> dict[str, str | None]:
        """As `classify`, but a value that no code names is its own class."""
        own = {value: KEPT for value in values if self._code_of((value,), values) is None}
        codes = self if REST in self.classes else Codes(own | self.classes, self.option)
        classes = codes.classify({key: (value,) for key, value in enumerate(values)})
        return dict(zip(values, classes.values(), strict=True))

    def _class_of(self, code: str, own_name: str) -> str | None:
        name = self.classes[code]
        if name == DROPPED:
            return None
        return own_name if name == KEPT else name

    def _code_of(self, spellings: tuple[str, ...], every_spelling: Collection[str]) -> str | None:
        """The code that is spelled the same, or else the one that is the same number: 01 for 1."""
        for spelling in spellings:
            if spelling in self.classes:
                return spelling
        number = _as_number(spellings[0])
        for code in self.classes:
            if number is None or _as_number(code) != number:
                continue
            if code in every_spelling:
                raise CubeError(
                    f"The labels hold both {code} and {spellings[0]}, which may be one code or "
                    f"two. Name each of them in {self.option}."
                )
            return code
        return None

    def _refuse_unmatched(
        self,
        matched: Collection[str | None],
        unnamed: list[str],
        elsewhere: Callable[[], Collection[str]],
    ) -> None:
        """If a code is mistyped, `*` would take the pixels that it was meant for."""
        rest = self.classes[REST]
        unmatched = [code for code, name in self.classes.items() if name != rest]
        unmatched = [code for code in unmatched if code not in matched]
        if not unmatched:
            return
        known: set[str | int | None] = set(elsewhere())
        known |= {_as_number(str(value)) for value in known} - {None}
        unmatched = [code for code in unmatched if not known & {code, _as_number(code)}]
        if unmatched:
            raise CubeError(
                f"No label has the code {listed(unmatched)}, and *={rest} would take these "
                f"values: {listed(unnamed)}. Correct that code in {self.option}, or remove it."
            )
