"""A rectangle of pixels."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple


class Window(NamedTuple):
    top: int
    left: int
    bottom: int
    right: int

    @classmethod
    def whole(cls, shape: tuple[int, ...]) -> Window:
        """All of an array whose last two axes are rows and columns."""
        return cls(0, 0, shape[-2], shape[-1])

    @classmethod
    def square(cls, top: int, left: int, side: int) -> Window:
        return cls(top, left, top + side, left + side)

    @classmethod
    def around(cls, windows: Iterable[Window]) -> Window:
        """The smallest window that holds all their pixels."""
        filled = [each for each in windows if each.pixels]
        if not filled:
            return cls(0, 0, 0, 0)
        tops, lefts, bottoms, rights = zip(*filled, strict=True)
        return cls(min(tops), min(lefts), max(bottoms), max(rights))

    @property
    def shape(self) -> tuple[int, int]:
        return max(self.bottom - self.top, 0), max(self.right - self.left, 0)

    @property
    def pixels(self) -> int:
        return self.shape[0] * self.shape[1]

    @property
    def slices(self) -> tuple[slice, slice]:
        return slice(self.top, self.bottom), slice(self.left, self.right)

    def __and__(self, other: Window) -> Window:
        top = max(self.top, other.top)
        left = max(self.left, other.left)
        bottom = min(self.bottom, other.bottom)
        right = min(self.right, other.right)
        return Window(top, left, max(top, bottom), max(left, right))

    def without(self, other: Window) -> list[Window]:
        """The rest of this window, as up to four rectangles."""
        hole = self & other
        if not hole.pixels:
            return [self] if self.pixels else []
        beside = self._replace(top=hole.top, bottom=hole.bottom)
        rest = (
            self._replace(bottom=hole.top),
            self._replace(top=hole.bottom),
            beside._replace(right=hole.left),
            beside._replace(left=hole.right),
        )
        return [part for part in rest if part.pixels]

    def shifted(self, rows: int, columns: int) -> Window:
        return Window(
            self.top + rows, self.left + columns, self.bottom + rows, self.right + columns
        )

    def padded(self, margin: int) -> Window:
        """Larger by `margin` pixels on every side."""
        top, left, bottom, right = self
        return Window(top - margin, left - margin, bottom + margin, right + margin)

    def within(self, outer: Window) -> tuple[slice, slice]:
        """Where this window lies in an array that holds `outer`."""
        return self.shifted(-outer.top, -outer.left).slices

    def cells(self, height: int, width: int | None = None) -> Iterator[Window]:
        """The cells that this window touches, whole, of a lattice that starts at pixel (0, 0)."""
        width = width or height
        if self.pixels:
            for top in range(self.top // height * height, self.bottom, height):
                for left in range(self.left // width * width, self.right, width):
                    yield Window(top, left, top + height, left + width)

    def tiles(self, height: int, width: int | None = None) -> list[Window]:
        """This window, cut along the lines of that lattice."""
        return [cell & self for cell in self.cells(height, width)]

    def strips(self, height: int) -> list[Window]:
        """This window, cut into strips of full width, counted from its own top."""
        tops = range(self.top, self.bottom, height)
        return [self._replace(top=top, bottom=min(top + height, self.bottom)) for top in tops]
