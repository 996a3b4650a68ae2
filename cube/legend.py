"""Class names and colours. A pixel holds a class's position in the legend, or NO_LABEL."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import cycle

import numpy as np

from .common.errors import CubeError

NO_LABEL = 255
OTHER = "other"

_KNOWN_COLOURS = {
    "rice": "#2b83ba",
    "maize": "#f2b134",
    "corn": "#f2b134",
    "soybean": "#3f9b4b",
    "soybeans": "#3f9b4b",
    OTHER: "#c9c9c9",
}
_SPARE_COLOURS = [
    "#d1495b",
    "#7b5ea7",
    "#00a6a6",
    "#8c564b",
    "#e377c2",
    "#a4b429",
    "#1b4965",
    "#f46d43",
    "#9ecae1",
    "#5c6b27",
    "#fbb4ae",
    "#b39ddb",
    "#7f0000",
    "#98df8a",
    "#c49c94",
    "#ffe680",
    "#4d4d4d",
    "#c51b7d",
    "#66c2a5",
    "#a6761d",
]


def class_name(text: object) -> str:
    """Classes match by name, whatever their letter case or spacing."""
    return " ".join(str(text).split()).casefold()


@dataclass(frozen=True)
class Legend:
    names: tuple[str, ...]

    def __post_init__(self) -> None:
        if len(self.names) >= NO_LABEL:
            raise CubeError(
                f"{len(self.names)} classes are more than the {NO_LABEL - 1} that a legend holds. "
                "Check that the values are classes, or merge some with --codes."
            )

    @classmethod
    def of(cls, names: Iterable[object]) -> "Legend":
        """The distinct names, in order of first appearance."""
        return cls(tuple(dict.fromkeys(class_name(name) for name in names)))

    def __len__(self) -> int:
        return len(self.names)

    def position(self, name: object) -> int:
        return self.names.index(class_name(name))

    @property
    def colours(self) -> tuple[str, ...]:
        spare = cycle(_SPARE_COLOURS)
        return tuple(_KNOWN_COLOURS.get(name) or next(spare) for name in self.names)

    def lookup_into(self, other: "Legend") -> np.ndarray:
        """A table from this legend's pixel values to `other`'s; NO_LABEL where it lacks a class."""
        lookup = np.full(NO_LABEL + 1, NO_LABEL, np.uint8)
        for position, name in enumerate(self.names):
            if name in other.names:
                lookup[position] = other.names.index(name)
        return lookup

    def translate(self, pixels: np.ndarray, other: "Legend") -> np.ndarray:
        """Pixels of this legend in `other`; the same array where no class moves."""
        if self.names == other.names[: len(self)]:
            return pixels
        return self.lookup_into(other)[pixels]
