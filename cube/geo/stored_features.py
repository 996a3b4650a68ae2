"""A file's features as they are stored, which takes far less memory than shapely's shapes."""

from dataclasses import dataclass
from pathlib import Path

import geopandas
import numpy as np
import pandas as pd
import pyarrow as pa
import shapely
from pyproj import CRS

from ..common.errors import CubeError


@dataclass(frozen=True)
class StoredFeatures:
    path: Path
    attributes: pa.Table
    wkb: pa.ChunkedArray
    """Null for a row that has no shape."""
    crs: CRS

    def __len__(self) -> int:
        return len(self.wkb)

    def shapes(self, rows: slice = slice(None)) -> np.ndarray:
        """The shapes of these rows, in the file's own CRS."""
        try:
            return shapely.from_wkb(self.wkb[rows].to_numpy(), on_invalid="fix")
        except (shapely.errors.ShapelyError, NotImplementedError) as error:
            raise CubeError(f"Cannot read the shapes in {self.path} ({error}).") from None

    def to_geopandas(self, rows: slice = slice(None)) -> geopandas.GeoDataFrame:
        """Whole numbers stay exact where some are missing."""
        attributes = self.attributes[rows]
        frame = attributes.to_pandas(ignore_metadata=True)
        for name, column in zip(attributes.column_names, attributes.columns, strict=True):
            if pa.types.is_integer(column.type) and column.null_count:
                frame[name] = pd.array(column.to_pylist(), "Int64")
            elif pa.types.is_boolean(column.type) and column.null_count:
                frame[name] = frame[name].astype("boolean")
        shapes = self.shapes(rows)
        geometry_name = "geometry"
        while geometry_name in frame:
            geometry_name += "_"
        frame = frame.reindex(range(len(shapes)))  # A file may have no columns.
        frame[geometry_name] = geopandas.GeoSeries(shapes, crs=self.crs)
        return geopandas.GeoDataFrame(frame, geometry=geometry_name)
