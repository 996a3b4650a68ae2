"""Reading users' vector files."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ..errors import CubeError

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
    features = features.loc[~(features.geometry.isna() | features.geometry.is_empty)].to_crs(crs)
    if features.empty:
        raise CubeError(f"{path} has no features with a geometry.")
    bounds = features.total_bounds
    off_the_globe = features.crs.is_geographic and np.abs(bounds[1::2]).max() > 90
    if off_the_globe or not np.isfinite(bounds).all():
        raise CubeError(f"The coordinates in {path} do not fit its CRS. Set the right CRS on it.")
    return features.set_geometry(features.geometry.force_2d().make_valid(method="structure"))
