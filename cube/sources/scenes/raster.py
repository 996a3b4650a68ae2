"""What the reader needs of a band's file, whatever its format."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field

import numpy as np

from ...common.errors import CubeError
from ...common.http import redacted
from ...geo.warp import Lattice
from ...geo.window import Window
from .local_copies import LocalCopies

Content = bytes | memoryview


@dataclass(frozen=True)
class Block:
    number: int
    window: Window
    """On the lattice, cut to the raster's edge."""


@dataclass(frozen=True, eq=False)
class Raster(ABC):
    """One band as a grid of blocks, each of which is fetched and then decoded."""

    href: str
    lattice: Lattice
    window: Window
    dtype: np.dtype
    nodata: float | None
    block_shape: tuple[int, int]
    overview: Raster | None = field(default=None, kw_only=True)
    """The same band at half the resolution, if the file has one that keeps out its nodata."""
    spread: int = field(default=0, kw_only=True)
    """Of an overview: how many neighbours, on each side, its pixels were mixed with."""

    def key(self, block: Block) -> Hashable:
        """Tells a block from those of other files, and of this file's overview."""
        return self.href, self.window, block.number

    def blocks(self, window: Window) -> list[Block]:
        """The blocks that `window` touches, row by row."""
        height, width = self.block_shape
        top = self.window.top
        left = self.window.left
        across = -(-self.window.shape[1] // width)
        cells = (window & self.window).shifted(-top, -left).cells(height, width)
        return [
            Block(
                cell.top // height * across + cell.left // width,
                cell.shifted(top, left) & self.window,
            )
            for cell in cells
        ]

    @property
    @abstractmethod
    def is_slow_to_fetch(self) -> bool:
        """Whether fetched blocks are worth keeping on disk for another tile."""

    @abstractmethod
    def runs(self, blocks: list[Block]) -> list[list[Block]]:
        """The blocks, in groups that are best fetched together."""

    @abstractmethod
    def fetch(
        self, blocks: list[Block], copies: LocalCopies
    ) -> Iterator[tuple[Block, Content]]: ...

    @abstractmethod
    def decode(self, block: Block, content: Content) -> np.ndarray: ...


def is_tiff(head: bytes) -> bool:
    return head[:4] in (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


def is_jpeg_2000(head: bytes) -> bool:
    return head[4:8] == b"jP  "


def no_map_grid(href: str) -> CubeError:
    return CubeError(
        f"{redacted(href)} has no map grid. Georeference it; or, if it is raw GRD, use a "
        "terrain-corrected collection, such as Planetary Computer's sentinel-1-rtc."
    )
