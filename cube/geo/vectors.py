"""Reading users' vector files."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ..common.errors import CubeError

if TYPE_CHECKING:
    from geopandas import GeoDataFrame


def read_vectors(path: Path, crs: str) -> "GeoDataFrame":
    """The features that have a geometry, made valid and moved to `crs`."""
    import geopandas
    import pyogrio

    try:
        if path.suffix.lower() in (".parquet", ".geoparquet"):
            features = geopandas.read_parquet(path)
        else:
            layers = [name for name, geometry in pyogrio.list_layers(path) if geometry]
            if len(layers) != 1:
                raise CubeError(
                    f"{path} has {len(layers)} layers with geometry. Save one to a file of its own."
                )
            features = geopandas.read_file(path, layer=layers[0], on_invalid="fix")
    except (ValueError, RuntimeError, OSError) as error:
        raise CubeError(
            f"Cannot read {path} as a vector file ({error}). "
            "Give a GeoPackage, GeoJSON, shapefile or GeoParquet file."
        ) from error
    if features.crs is None:
        raise CubeError(f"{path} has no CRS. Set one, or keep a shapefile's .prj beside it.")
    features = features.loc[~(features.geometry.isna() | features.geometry.is_empty)]
    if features.empty:
        raise CubeError(f"{path} has no features with a geometry.")
    shapes, degrees = features.geometry.force_2d(), features.crs.is_geographic
    on_the_globe = (np.abs(shapes.total_bounds) <= ((360, 90) * 2 if degrees else 2e8)).all()
    if on_the_globe and features.crs != crs:
        # A long straight edge bends in another projection.
        shapes = shapes.segmentize(0.01 if degrees else 1000).to_crs(crs)
    if not (on_the_globe and np.isfinite(shapes.total_bounds).all()):
        raise CubeError(f"The coordinates in {path} do not fit its CRS. Set the right CRS on it.")
    return features.set_geometry(shapes.make_valid(method="structure"), crs=crs)
