"""Class names and colours. A pixel holds a class's position in the legend, or NO_LABEL."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain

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
_UNLABELLED_COLOUR = "#ffffff"
_CHANNEL_LEVELS = range(15, 256, 20)
_SCATTER_STEP = 839
# How much a difference in red, in green and in blue counts for the eye.
_CHANNEL_WEIGHTS = (3, 4, 2)


def class_name(text: object) -> str:
    """Classes match by name, whatever their letter case or spacing."""
    return " ".join(str(text).split()).casefold()


def class_colours(names: Iterable[str]) -> dict[str, str]:
    """A different colour for each class. Classes added at the end change no earlier colour."""
    generated = _generated_colours()
    spare = chain(_SPARE_COLOURS, generated)
    colours: dict[str, str] = {}
    for name in dict.fromkeys(names):
        if name not in _KNOWN_COLOURS:
            colours[name] = next(spare)
        elif _KNOWN_COLOURS[name] in colours.values():  # Such as corn beside maize.
            colours[name] = next(generated)
        else:
            colours[name] = _KNOWN_COLOURS[name]
    return colours


def rgb(colour: str) -> tuple[int, ...]:
    """Red, green and blue, from 0 to 255, of a colour written as #rrggbb."""
    return tuple(bytes.fromhex(colour[1:]))


def _generated_colours() -> Iterator[str]:
    """Each is the colour least like all before it, the listed ones included."""
    candidates = np.stack(np.meshgrid(*[_CHANNEL_LEVELS] * 3), axis=-1).reshape(-1, 3)
    # Scattered, or ties would give neighbouring classes the same hue.
    candidates = candidates[np.arange(len(candidates)) * _SCATTER_STEP % len(candidates)]

    def distances(colour: str) -> np.ndarray:
        return (candidates - rgb(colour)) ** 2 @ _CHANNEL_WEIGHTS

    listed = [_UNLABELLED_COLOUR, *_KNOWN_COLOURS.values(), *_SPARE_COLOURS]
    nearest = np.min([distances(colour) for colour in listed], axis=0)
    while True:
        colour = "#{:02x}{:02x}{:02x}".format(*candidates[nearest.argmax()])
        nearest = np.minimum(nearest, distances(colour))
        yield colour


@dataclass(frozen=True)
class Legend:
    """The classes of a label source, a run or a map, in the order of their pixel values."""

    names: tuple[str, ...]

    def __post_init__(self) -> None:
        if len(self.names) >= NO_LABEL:
            raise CubeError(
                f"{len(self.names)} classes are more than the {NO_LABEL - 1} that a legend holds. "
                "Check that the values are classes, or merge some with --codes."
            )

    @classmethod
    def of(cls, names: Iterable[object]) -> Legend:
        """The distinct names, in order of first appearance."""
        return cls(tuple(dict.fromkeys(class_name(name) for name in names)))

    def __len__(self) -> int:
        return len(self.names)

    def position(self, name: object) -> int:
        """A class's pixel value."""
        return self.names.index(class_name(name))

    @property
    def colours(self) -> tuple[str, ...]:
        """A different colour for each class, as #rrggbb."""
        colours = class_colours(self.names)
        return tuple(colours[name] for name in self.names)

    def lookup_into(self, other: Legend) -> np.ndarray:
        """A table from this legend's pixel values to `other`'s; NO_LABEL where it lacks a class."""
        lookup = np.full(NO_LABEL + 1, NO_LABEL, np.uint8)
        for position, name in enumerate(self.names):
            if name in other.names:
                lookup[position] = other.names.index(name)
        return lookup

    def translate(self, pixels: np.ndarray, other: Legend) -> np.ndarray:
        """Pixels of this legend in `other`; the same array where no class moves."""
        if self.names == other.names[: len(self)]:
            return pixels
        return self.lookup_into(other)[pixels]
