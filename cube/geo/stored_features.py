"""A user's file of features, as it is stored."""

from dataclasses import dataclass
from pathlib import Path

import geopandas
import numpy as np
import pandas as pd
import pyarrow as pa
import shapely

from ..common.errors import CubeError
from ..common.tables.shape_table import ShapeTable


@dataclass(frozen=True)
class StoredFeatures(ShapeTable):
    path: Path

    def take(self, rows: np.ndarray) -> StoredFeatures:
        """Only the shapes of these rows, which must be in rising order."""
        pieces = []
        start = 0
        for chunk in self.wkb.chunks:  # Arrow's own `take` would first copy all the chunks.
            first, last = np.searchsorted(rows, [start, start + len(chunk)])
            pieces.append(chunk.take(rows[first:last] - start))
            start += len(chunk)
        return StoredFeatures(pa.table({}), pa.chunked_array(pieces), self.crs, self.path)

    def shapes(self, rows: slice = slice(None)) -> np.ndarray:
        """The shapes of these rows, in the file's own CRS."""
        try:
            return shapely.from_wkb(self.wkb[rows].to_numpy(), on_invalid="fix")
        except (shapely.errors.ShapelyError, NotImplementedError) as error:
            raise CubeError(f"Cannot read the shapes in {self.path} ({error}).") from None

    def to_geopandas(self) -> geopandas.GeoDataFrame:
        """Whole numbers stay exact where some are missing."""
        attributes = self.attributes
        frame = attributes.to_pandas(ignore_metadata=True)
        for name, column in zip(attributes.column_names, attributes.columns, strict=True):
            if pa.types.is_integer(column.type) and column.null_count:
                frame[name] = pd.array(column.to_pylist(), "Int64")
            elif pa.types.is_boolean(column.type) and column.null_count:
                frame[name] = frame[name].astype("boolean")
        frame = frame.reindex(range(len(self)))  # A file may have no columns.
        frame[self.geometry_name] = geopandas.GeoSeries(self.shapes(), crs=self.crs)
        return geopandas.GeoDataFrame(frame, geometry=self.geometry_name)
