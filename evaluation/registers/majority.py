"""The class that most of each field's pixels have."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace

import numpy as np
import shapely

from ...cube.common.runner import Runner
from ...cube.common.stored_files import StoredFile
from ...cube.geo.projection import apply, transformer
from ...cube.geo.rasters import open_raster, read_window
from ...cube.geo.scan_line import PixelRuns, gdal_pixel_runs, joined_ranges
from ...cube.geo.stored_features import StoredFeatures
from ...cube.geo.vectors import placed
from ...cube.geo.window import Window
from ...cube.legend import NO_LABEL
from ..class_map import TILE, ClassMap

MAJORITY = np.dtype(
    [
        ("predicted", np.uint8),  # A position in the legend, if any pixel is mapped.
        ("pixels", np.int64),  # All of the field's, beyond the map too.
        ("mapped", np.int64),
        ("agreeing", np.int64),  # Those of the predicted class.
        ("rated", np.int64),  # Those of the predicted class that have a confidence.
        ("percent_sum", np.float64),  # Of their confidence.
    ]
)

# These bound a worker's memory.
_MOST_FIELDS = 10_000
_MOST_PIXELS = 1_000_000
_LARGEST_READ = 2 * TILE


def majorities(
    register: StoredFeatures, class_map: ClassMap, confidence: StoredFile | None, runner: Runner
) -> np.ndarray:
    """One MAJORITY for each row of the register."""
    files = (class_map, confidence)
    groups = _neighbours(register, class_map)
    result = np.zeros(len(register), MAJORITY)
    work = runner.map(_summarise, files, groups, title="Fields", size=len, load=register.take)
    for rows, summaries in work:
        result[rows] = summaries
    return result


def _neighbours(register: StoredFeatures, class_map: ClassMap) -> list[np.ndarray]:
    """The rows that have a shape, in groups whose middles lie in one tile of the map."""
    starts = range(0, len(register), _MOST_FIELDS)
    pieces = (register.shapes(slice(start, start + _MOST_FIELDS)) for start in starts)
    west, south, east, north = np.concatenate([shapely.bounds(each) for each in pieces]).T
    rows = np.flatnonzero(np.isfinite(west))
    to_map = transformer(register.crs.to_wkt(), class_map.lattice.crs)
    middles = to_map.transform((west + east)[rows] / 2, (south + north)[rows] / 2)
    x, y = apply(~class_map.lattice.transform, *np.nan_to_num(middles, posinf=0, neginf=0))
    height, width = class_map.whole.shape
    tiles = y.clip(0, height) // TILE * (width + 1) + x.clip(0, width) // TILE
    order = np.argsort(tiles, kind="stable")
    groups = []
    for members in np.split(rows[order], np.flatnonzero(np.diff(tiles[order])) + 1):
        groups += np.split(members, range(_MOST_FIELDS, len(members), _MOST_FIELDS))
    return [members for members in groups if len(members)]


def _summarise(files: tuple[ClassMap, StoredFile | None], group: StoredFeatures) -> np.ndarray:
    class_map, confidence_path = files
    runs = gdal_pixel_runs(_in_pixels(group, class_map))
    # By field and class. The last class stands for unmapped pixels.
    shape = (len(group), len(class_map.legend) + 1)
    counts, unrated, percent_sums = np.zeros((3, shape[0] * shape[1]))
    with ExitStack() as stack:
        # Threads cannot share an open raster.
        class_map = replace(class_map, raster=stack.enter_context(open_raster(class_map.path)))
        confidence = confidence_path and stack.enter_context(open_raster(confidence_path))
        for window, inside in _windows(runs, class_map.whole):
            classes = np.minimum(class_map.read(window), shape[1] - 1)
            percents = read_window(confidence, window.slices) if confidence else None
            for owners, pixels in _pixels(inside, window):
                cells = owners * shape[1] + classes.take(pixels)
                counts += np.bincount(cells, minlength=counts.size)
                if percents is not None:
                    values = percents.take(pixels)
                    percent_sums += np.bincount(cells, values, counts.size)
                    unrated += np.bincount(cells[values == NO_LABEL], minlength=counts.size)
    result = np.zeros(len(group), MAJORITY)
    mapped = counts.reshape(shape)[:, :-1]
    result["predicted"] = mapped.argmax(1)
    result["pixels"] = np.bincount(runs.owners, runs.ends - runs.starts, len(group))
    result["mapped"] = mapped.sum(1)
    result["agreeing"] = mapped.max(1)
    if confidence_path:
        cells = np.arange(len(group)) * shape[1] + result["predicted"]
        result["rated"] = counts[cells] - unrated[cells]
        result["percent_sum"] = percent_sums[cells] - NO_LABEL * unrated[cells]
    return result


def _in_pixels(group: StoredFeatures, class_map: ClassMap) -> np.ndarray:
    """The shapes in the map's (column, row) coordinates; None for those that lie beyond it."""
    shapes = placed(group.shapes(), group.crs, class_map.lattice.crs, group.path)
    to_pixels = ~class_map.lattice.transform
    # Rounding undoes the error of the arithmetic, which would move edges off the pixel centres.
    shapes = shapely.transform(shapes, lambda xy: np.column_stack(apply(to_pixels, *xy.T)).round(8))
    left, top, right, bottom = shapely.bounds(shapes).T
    height, width = class_map.whole.shape
    shapes[(right < 0) | (bottom < 0) | (left > width) | (top > height)] = None
    return shapes


def _windows(runs: PixelRuns, whole: Window) -> Iterator[tuple[Window, PixelRuns]]:
    """Windows of the map that hold all the runs on it, each with the runs cut to fit."""
    runs = _cut(runs, whole)
    if not len(runs.rows):
        return
    around = _around(runs)
    windows = [around] if max(around.shape) <= _LARGEST_READ else around.tiles(TILE)
    for window in windows:
        inside = _cut(runs, window)
        if len(inside.rows):
            yield _around(inside), inside


def _around(runs: PixelRuns) -> Window:
    edges = runs.rows.min(), runs.starts.min(), runs.rows.max() + 1, runs.ends.max()
    return Window(*map(int, edges))


def _cut(runs: PixelRuns, window: Window) -> PixelRuns:
    runs = runs._replace(
        starts=np.maximum(runs.starts, window.left), ends=np.minimum(runs.ends, window.right)
    )
    on_its_rows = (runs.rows >= window.top) & (runs.rows < window.bottom)
    return runs.select(on_its_rows & (runs.ends > runs.starts))


def _pixels(runs: PixelRuns, window: Window) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each pixel's field, and its flat position in the window, a batch at a time."""
    lengths = runs.ends - runs.starts
    firsts = (runs.rows - window.top) * window.shape[1] + runs.starts - window.left
    batch_of_run = np.cumsum(lengths) // _MOST_PIXELS
    for batch in np.split(np.arange(len(lengths)), np.flatnonzero(np.diff(batch_of_run)) + 1):
        owners = runs.owners[batch].repeat(lengths[batch])
        yield owners, joined_ranges(firsts[batch], lengths[batch])
