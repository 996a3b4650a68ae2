"""The pixels of many polygons at once, as runs along rows. Unlike a raster, it lets them overlap.

Shapes are valid, and in (column, row) coordinates. A pixel is inside if its centre is.
"""

from typing import NamedTuple

import numpy as np
import shapely


class PixelRuns(NamedTuple):
    """In order of shape, row and column."""

    owners: np.ndarray
    """The position of each run's shape."""
    rows: np.ndarray
    starts: np.ndarray
    ends: np.ndarray
    """The column after the last."""

    def select(self, chosen: np.ndarray | slice) -> PixelRuns:
        return PixelRuns(*(each[chosen] for each in self))


class _Edges(NamedTuple):
    """From (x0, y0) to (x1, y1), with pixel centres on whole numbers."""

    owners: np.ndarray
    x0: np.ndarray
    y0: np.ndarray
    x1: np.ndarray
    y1: np.ndarray
    rings: np.ndarray


def joined_ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """`arange(start, start + length)` for each pair, joined."""
    return np.repeat(starts - np.cumsum(lengths) + lengths, lengths) + np.arange(lengths.sum())


def pixel_runs(shapes: np.ndarray) -> PixelRuns:
    """A centre on a border goes to the shape right of it or below it, so it is counted once."""
    owners, rows, x = _crossings(_edges(shapes))
    return _paired(owners, rows, np.ceil(x).astype(int))


def gdal_pixel_runs(shapes: np.ndarray) -> PixelRuns:
    """`pixel_runs` as GDAL's rasteriser has them, which differs only for centres on a border.

    Such a centre goes to the shape left of it, or to the shapes both above and below it. A point
    has the pixel under it.
    """
    edges = _edges(shapes)
    owners, rows, x = _crossings(edges)
    runs = _paired(owners, rows, np.floor(x).astype(int) + 1)
    extras = [each for each in (_lower_borders(edges), _points(shapes)) if len(each.rows)]
    return _union([runs, *extras]) if extras else runs


def _single_parts(shapes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each polygon, line and point, and the position of its shape."""
    parts = np.asarray(shapes, object)
    owners = np.arange(len(parts))
    while (shapely.get_type_id(parts) >= shapely.GeometryType.MULTIPOINT).any():
        parts, within = shapely.get_parts(parts, return_index=True)
        owners = owners[within]
    return parts, owners


def _edges(shapes: np.ndarray) -> _Edges:
    parts, owner_of_part = _single_parts(shapes)
    rings, part_of_ring = shapely.get_rings(parts, return_index=True)
    points, ring_of_point = shapely.get_coordinates(rings, return_index=True)
    first = np.flatnonzero(ring_of_point[:-1] == ring_of_point[1:])
    ring_of_edge = ring_of_point[first]
    x0, y0 = points[first].T - 0.5
    x1, y1 = points[first + 1].T - 0.5
    return _Edges(owner_of_part[part_of_ring][ring_of_edge], x0, y0, x1, y1, ring_of_edge)


def _crossings(edges: _Edges) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The owner, row and x of each place where an edge crosses a row of centres."""
    first_rows = np.ceil(np.minimum(edges.y0, edges.y1)).astype(int)
    row_counts = np.ceil(np.maximum(edges.y0, edges.y1)).astype(int) - first_rows
    rows = joined_ranges(first_rows, row_counts)
    edge = np.repeat(np.arange(len(row_counts)), row_counts)
    across = (edges.x1 - edges.x0)[edge]
    down = (edges.y1 - edges.y0)[edge]
    return edges.owners[edge], rows, edges.x0[edge] + (rows - edges.y0[edge]) * across / down


def _paired(owners: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> PixelRuns:
    """Along a row, the crossings of one shape enter and leave it by turns."""
    order = np.lexsort((columns, rows, owners))
    entering = order[::2]
    runs = PixelRuns(owners[entering], rows[entering], columns[entering], columns[order[1::2]])
    return runs.select(runs.ends > runs.starts)


def _lower_borders(edges: _Edges) -> PixelRuns:
    """The level edges at the bottom of a ring that lie on a row of centres."""
    is_on_centres = (edges.y0 == edges.y1) & (edges.y0 % 1 == 0)
    if is_on_centres.any():
        twice_areas = np.bincount(edges.rings, (edges.x0 - edges.x1) * (edges.y0 + edges.y1))
        is_on_centres &= (edges.x0 - edges.x1) * twice_areas[edges.rings] > 0
    level = _Edges(*(each[is_on_centres] for each in edges))
    starts = np.floor(np.minimum(level.x0, level.x1)).astype(int) + 1
    ends = np.floor(np.maximum(level.x0, level.x1)).astype(int) + 1
    return PixelRuns(level.owners, level.y0.astype(int), starts, ends)


def _points(shapes: np.ndarray) -> PixelRuns:
    candidates = np.flatnonzero(shapely.get_dimensions(shapes) == 0)
    points, within = shapely.get_coordinates(shapes[candidates], return_index=True)
    columns, rows = np.floor(points).astype(int).T
    return PixelRuns(candidates[within], rows, columns, columns + 1)


def _union(pieces: list[PixelRuns]) -> PixelRuns:
    """Runs in order, shortened so that no shape has a pixel twice."""
    runs = PixelRuns(*map(np.concatenate, zip(*pieces, strict=True)))
    runs = runs.select(np.lexsort((runs.starts, runs.rows, runs.owners)))
    is_new_line = (np.diff(runs.owners) != 0) | (np.diff(runs.rows) != 0)
    # With the lines laid end to end, one running maximum says how far each has been covered.
    line_length = runs.ends.max() - runs.starts.min() + 1
    offsets = np.cumsum(is_new_line) * line_length
    covered = np.maximum.accumulate(runs.ends + np.append(0, offsets))[:-1] - offsets
    runs.starts[1:] = np.maximum(runs.starts[1:], covered)
    return runs.select(runs.ends > runs.starts)
