"""Named zones from a vector file, such as counties. They may overlap."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from ..cube.common.errors import CubeError, unknown
from ..cube.geo.grid import box, outside
from ..cube.geo.projection import moved
from ..cube.geo.vectors import read_vectors
from ..cube.geo.warp import Lattice
from ..cube.geo.window import Window


@dataclass
class Zones:
    names: list[str]
    shapes: np.ndarray
    """In pixel coordinates."""

    @classmethod
    def read(cls, path: str | Path, column: str | None, lattice: Lattice, whole: Window) -> "Zones":
        features: Any = read_vectors(Path(path).expanduser(), lattice.crs)
        columns = {str(c).casefold(): c for c in features.columns if c != features.geometry.name}
        if column and column.casefold() not in columns:
            raise unknown("column", column, map(str, columns.values()))
        # Without --column, one that tells every zone apart: merging two would go unnoticed.
        distinct = [name for name, c in columns.items() if features[c].nunique() == len(features)]
        guess = min(distinct, key=lambda name: "name" not in name, default=None)
        chosen = column.casefold() if column else guess
        names = np.array(
            [str(n) for n in (features[columns[chosen]] if chosen else features.index + 1)]
        )
        shapes = moved(features.geometry.to_numpy(), ~lattice.transform)
        if not (shapely.area(shapes) > 0).all():
            raise CubeError(f"{path} has features that are not polygons. Zones need an area.")
        if not shapely.intersects(box(whole), shapes).any():
            raise CubeError(f"No zone in {path} touches the map. Check their place and their CRS.")
        unique = list(dict.fromkeys(names.tolist()))
        if len(unique) < len(names):
            shapes = np.array([shapely.union_all(shapes[names == name]) for name in unique])
        return cls(unique, shapes)

    @cached_property
    def _tree(self) -> shapely.STRtree:
        return shapely.STRtree(self.shapes)

    def near(self, tile: Window) -> "Zones":
        """The zones that touch a tile, cut down to it."""
        touching = sorted(self._tree.query(box(tile), "intersects"))
        parts = shapely.intersection(self.shapes[touching], box(tile.padded(1)))
        return Zones([self.names[index] for index in touching], parts)

    def masks(self, tile: Window) -> Iterator[tuple[str, Window, np.ndarray | None]]:
        """Each zone's bounds in the tile, and the pixels there that lie outside it."""
        for name, shape in zip(self.names, self.shapes, strict=True):
            left, top, right, bottom = (int(edge // 1) for edge in shape.bounds)
            if (part := Window(top, left, bottom + 1, right + 1) & tile).pixels:
                yield name, part, outside(shape, part)
