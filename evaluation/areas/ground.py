"""The true ground area of a map's pixels, by value, tile and zone."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from pyproj import Geod

from ...cube.common.runner import Runner
from ...cube.geo.projection import LON_LAT, apply, transformer
from ...cube.geo.warp import Lattice
from ...cube.geo.window import Window
from ..class_map import ClassMap
from ..row_spans import RunLengthTile
from ..zones import ZoneShapes

_ELLIPSOID = Geod(ellps="WGS84")
# Within this distance a pixel's area changes by about 0.01%.
_UNIFORM_METRES = 640


@dataclass
class Census:
    """Tables of `value`, `pixels` and `hectares`, with a row for each value that occurs."""

    by_tile: pd.DataFrame
    """`tile` is a position among the map's tiles."""
    by_zone: pd.DataFrame
    """`zone` is a position among the zones' names."""


def census(
    map: ClassMap,
    read: Callable[[Window], np.ndarray],
    zones: ZoneShapes | None,
    runner: Runner,
    tiles: list[Window] | None = None,
) -> Census:
    """Measure the 16-bit values that `read` gives on the map's grid, by default on all of it."""

    def load(tile: Window) -> tuple[Window, np.ndarray, ZoneShapes | None]:
        return tile, read(tile), zones.near(tile) if zones else None

    tiles = tiles or map.tiles()
    found = dict(runner.map(measure_tile, map.lattice, tiles, title="Measuring", load=load))
    # In order, so that sums do not depend on which worker was faster.
    by_tile = pd.concat([found[tile][0].assign(tile=number) for number, tile in enumerate(tiles)])
    in_zones = [part for tile in tiles for part in found[tile][1]]
    no_rows = by_tile.head(0).rename(columns={"tile": "zone"})
    by_zone = pd.concat(in_zones or [no_rows])
    return Census(by_tile, by_zone.groupby(["zone", "value"], sort=True).sum().reset_index())


def cross_table(rows: Any, columns: Any, amounts: Any, shape: tuple[int, int]) -> np.ndarray:
    """Sums of `amounts`. Those beyond the last row or column, as unmapped pixels are, drop out."""
    rows = np.asarray(rows)
    columns = np.asarray(columns)
    kept = (rows < shape[0]) & (columns < shape[1])
    table = np.zeros(shape, amounts.to_numpy().dtype)
    np.add.at(table, (rows[kept], columns[kept]), amounts.to_numpy()[kept])
    return table


def pixel_hectares(lattice: Lattice, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """On the ellipsoid, for pixels centred at these coordinates; shaped (rows, columns)."""
    to_lon_lat = transformer(lattice.crs, LON_LAT).transform
    x, y = np.meshgrid(columns, rows)

    def side(dx: float, dy: float) -> tuple[np.ndarray, np.ndarray]:
        start = to_lon_lat(*apply(lattice.transform, x - dx, y - dy))
        end = to_lon_lat(*apply(lattice.transform, x + dx, y + dy))
        bearing, _, metres = _ELLIPSOID.inv(*start, *end)
        return np.radians(bearing), metres

    across, width = side(0.5, 0)
    down, height = side(0, 0.5)
    # The corners of a map of the world may lie off the globe.
    return np.nan_to_num(width * height * np.abs(np.sin(down - across)) / 1e4)


def pixel_metres(map: ClassMap) -> float:
    """The side of a square as large as the map's middle pixel."""
    row, column = np.array(map.raster.shape)[:, None] / 2
    return float(np.sqrt(pixel_hectares(map.lattice, row, column).item() * 1e4))


def measure_tile(
    lattice: Lattice, job: tuple[Window, np.ndarray, ZoneShapes | None]
) -> tuple[pd.DataFrame, list[pd.DataFrame]]:
    """One tile's part of a census: its sums in all, and within the zones."""
    tile, values, zones = job
    corner_hectares = pixel_hectares(lattice, np.array([tile.top]), np.array([tile.left])).item()
    cell = int(np.clip(_UNIFORM_METRES / np.sqrt(max(corner_hectares * 1e4, 1)), 1, 256))
    rows = _cell_centres(tile.top, tile.bottom, cell)
    columns = _cell_centres(tile.left, tile.right, cell)
    encoded = RunLengthTile(values, pixel_hectares(lattice, rows, columns), cell)
    in_zones = [encoded.sums_within(spans) for spans in zones.spans(tile)] if zones else []
    return encoded.sums(), in_zones


def _cell_centres(start: int, end: int, cell: int) -> np.ndarray:
    edges = np.append(np.arange(start, end, cell), end)
    return (edges[1:] + edges[:-1]) / 2
