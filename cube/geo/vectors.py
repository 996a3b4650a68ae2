"""Reading users' shapes: vector files, zips of them, and points in CSV, Excel or Parquet."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import shapely
from pyproj import CRS

from ..common.console import note
from ..common.errors import CubeError
from ..common.file_options import WHOLE_FILE, FileOptions
from .date_line import cut_at_date_line, joined_at_date_line
from .projection import transformer

if TYPE_CHECKING:
    from geopandas import GeoDataFrame

    from .stored_features import StoredFeatures

_LONGEST_EDGE_DEGREES = 0.01
_LONGEST_EDGE_METRES = 1000


def read_vectors(path: Path, crs: str, options: FileOptions = WHOLE_FILE) -> GeoDataFrame:
    """The features that have a shape, made valid and moved to `crs`, indexed by row from 0."""
    return usable_features(read_stored(path, options, with_key=False), crs)


def usable_features(stored: StoredFeatures, crs: str) -> GeoDataFrame:
    """`read_vectors`, from a file that has been read."""
    path = stored.path
    features = stored.to_geopandas()
    shapes = placed(features.geometry.to_numpy(), features.crs, crs, path)
    has_shape = ~(shapely.is_missing(shapes) | shapely.is_empty(shapes))
    if not has_shape.any():
        raise CubeError(f"{path} has no features with a geometry.")
    if not has_shape.all():
        note(f"Leaving out {(~has_shape).sum():,} rows of {path} that have no geometry.")
    features[features.geometry.name] = shapes
    return features.set_crs(crs, allow_override=True).loc[has_shape]


def read_register(path: Path, options: FileOptions = WHOLE_FILE) -> GeoDataFrame:
    """Every row and column as the file has them, in its own CRS, to add results to.

    Rows without a shape stay. A GeoPackage's key is a column, and a CSV file's cells are text.
    """
    return read_stored(path, options).to_geopandas()


def read_stored(
    path: Path, options: FileOptions = WHOLE_FILE, with_key: bool = True
) -> StoredFeatures:
    """`read_register` with the shapes left as WKB."""
    # These load pandas and GDAL's vector drivers, which most commands do not need.
    from ..common.tables import is_table
    from .table_features import read_table_features
    from .vector_files import read_layer

    if not path.exists():
        raise CubeError(f"There is no file {path}.")
    if is_table(path):
        features = read_table_features(path, options)
    else:
        features = read_layer(path, options, with_key)
    if not len(features):
        raise options.nothing_selected(path)
    return features


def placed(shapes: np.ndarray, source: CRS | None, target: str, path: Path) -> np.ndarray:
    """The shapes of the file `path`, flat, valid and in the `target` CRS. None stays None."""
    assert source is not None
    shapes = np.array(shapes, object)
    has_height = shapely.has_z(shapes)
    shapes[has_height] = shapely.force_2d(shapes[has_height])
    bounds = shapely.bounds(shapes)
    limits = (360, 90, 360, 90) if source.is_geographic else 2e8
    fits = not (np.abs(bounds) > limits).any()
    if fits and source != target:
        if source.is_geographic:
            _at_date_line(shapes, joined_at_date_line)
        # A long straight edge bends in another projection.
        longest = _LONGEST_EDGE_DEGREES if source.is_geographic else _LONGEST_EDGE_METRES
        is_large = np.hypot(*(bounds[:, 2:] - bounds[:, :2]).T) > longest
        shapes[is_large] = shapely.segmentize(shapes[is_large], longest)
        convert = transformer(source.to_wkt(), target).transform
        shapes = shapely.transform(shapes, lambda xy: np.column_stack(convert(*xy.T)))
        fits = not np.isinf(shapely.bounds(shapes)).any()
    if not fits:
        raise CubeError(f"The coordinates in {path} do not fit its CRS. Set the right CRS on it.")
    if CRS(target).is_geographic:
        _at_date_line(shapes, cut_at_date_line)
    is_invalid = ~shapely.is_valid(shapes)
    shapes[is_invalid] = shapely.make_valid(shapes[is_invalid], method="structure")
    return shapes


def _at_date_line(shapes: np.ndarray, change: Callable[[Any], Any]) -> None:
    """Changes, in place, the shapes in degrees that may cross the date line."""
    west, _, east, _ = shapely.bounds(shapes).T
    for position in np.flatnonzero((east - west > 180) | (east > 180) | (west < -180)):
        shapes[position] = change(shapes[position])
