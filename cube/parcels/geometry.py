"""The optional geometry column of a parcel table."""

import json
from pathlib import Path

import geopandas as gpd
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import shapely

from ..common.errors import CubeError
from ..common.tables import is_parquet, read_batches


def read_geometry(path: Path) -> gpd.GeoSeries | None:
    """Each parcel's shape by its id as text, if the table has any: WKB, or WKT in degrees."""
    geo = (
        json.loads((pq.read_schema(path).metadata or {}).get(b"geo", "{}"))
        if is_parquet(path)
        else {}
    )
    column = geo.get("primary_column", "geometry")
    pieces = []
    for batch in read_batches(path, {"id": "key", column: "raw"}):
        if column not in batch.column_names:
            return None
        cells = batch.drop_null().to_pandas().drop_duplicates("id")
        is_text = batch[column].type in (pa.string(), pa.large_string())
        cells = cells[cells[column].str.len() > 0] if len(cells) else cells
        try:
            shapes = (shapely.from_wkt if is_text else shapely.from_wkb)(
                cells[column].to_numpy(object)
            )
        except (shapely.errors.ShapelyError, TypeError) as error:
            raise CubeError(f"{path}: the geometry is neither WKB nor WKT ({error}).") from None
        pieces.append(pd.Series(shapes, cells["id"].astype(str)))
    shapes = pd.concat(pieces)
    crs = geo.get("columns", {}).get(column, {}).get("crs", "EPSG:4326")
    return gpd.GeoSeries(shapes[~shapes.index.duplicated()], crs=crs) if len(shapes) else None
