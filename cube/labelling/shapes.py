"""Labels from polygons or points."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import shapely
from odc.geo.geobox import GeoBox

from ..common.errors import CubeError
from ..geo.grid import box, rasterize
from ..geo.projection import moved
from ..geo.warp import Lattice
from ..geo.window import Window
from .code_runs import UNKNOWN, UNLABELLED, CodeRuns

if TYPE_CHECKING:
    from geopandas import GeoDataFrame

_USUAL_COLUMNS = ("class", "label", "crop", "作物", "作物类型", "类别")


@dataclass
class ShapeLabels:
    """Polygons label the pixels whose centres they hold; a point labels the pixel under it."""

    shapes: np.ndarray
    """In pixel coordinates."""
    codes: np.ndarray
    """UNKNOWN for a shape whose class is not known."""
    names: dict[int, str]

    @classmethod
    def of(cls, features: GeoDataFrame, values: list[str | None], grid: GeoBox) -> ShapeLabels:
        """Features in the grid's CRS, with the value of each, or None."""
        names = sorted({value for value in values if value}, key=_numbers_by_size)
        codes = {name: code for code, name in enumerate(names)}
        return cls(
            moved(features.geometry.to_numpy(), ~grid.transform),
            np.array([codes.get(value or "", UNKNOWN) for value in values], np.int32),
            dict(enumerate(names)),
        )

    @cached_property
    def _tree(self) -> shapely.STRtree:
        return shapely.STRtree(self.shapes)

    def spellings(self, code: int) -> tuple[str, ...]:
        """What `--codes` may call a code."""
        return (self.names[code],)

    def known_values(self) -> set[str]:
        """The values of the whole file, beyond the cube too."""
        return set(self.names.values())

    def touching(self, outline: shapely.Geometry) -> np.ndarray:
        """The positions of the shapes that touch an outline, given in pixel coordinates."""
        return self._tree.query(outline, "intersects")

    def near(self, grid: GeoBox, tile: Window) -> ShapeLabels:
        """The part of the source that a worker needs for one tile."""
        touching = self._tree.query(box(tile))
        return ShapeLabels(self.shapes[touching], self.codes[touching], {})

    def read(self, target: Lattice, tile: Window, outside: np.ndarray | None = None) -> CodeRuns:
        """Where shapes of two classes overlap, and `outside`, the code is UNKNOWN."""
        order = np.argsort(self.codes, kind="stable")
        pairs = list(zip(self.shapes[order], self.codes[order].tolist(), strict=True))
        pixels = rasterize(pairs, tile, UNLABELLED)
        known = [(shape, code) for shape, code in pairs if code != UNKNOWN]
        if known and known[0][1] != known[-1][1]:
            lowest = rasterize(known[::-1], tile, UNLABELLED)
            np.copyto(pixels, UNKNOWN, where=pixels != lowest)
        if outside is not None:
            np.copyto(pixels, UNKNOWN, where=outside)
        return CodeRuns.of(pixels)


def class_column(features: GeoDataFrame, column: str | None, path: Path) -> str:
    """The column that `--column` names, or else the only one that can hold the class."""
    from ..common.tables import column_named
    from ..common.tables.coordinates import PLACE_NAMES
    from ..common.tables.headers import without_unit

    columns = [name for name in features.columns if name != features.geometry.name]
    if column is not None:
        return column_named(column, columns)
    usual = [name for name in columns if without_unit(name) in _USUAL_COLUMNS]
    choices = usual or [name for name in columns if without_unit(name) not in PLACE_NAMES]
    if len(choices) != 1:
        raise CubeError(
            f"Say which column of {path} holds the class, with --column. "
            f"It has: {', '.join(columns) or 'none'}."
        )
    return choices[0]


def _numbers_by_size(name: str) -> tuple[int, str]:
    return len(name) if name.isdecimal() else 0, name
