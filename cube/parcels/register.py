"""The register behind a parcel table: its own columns and shapes, which decisions hand back.

Extraction writes them on each parcel's first row. In any other table, they are the columns that
hold one value a parcel.
"""

import json
from collections import Counter
from dataclasses import dataclass
from datetime import date

import geopandas as gpd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from pyproj import CRS

from ..band_names import statistic_name
from ..common.tables import Kind, is_parquet, pc, read_batches
from ..common.tables.coordinates import GEOMETRY_NAMES, PLACE_NAMES, read_shapes
from ..common.tables.formats import EXCEL_SUFFIXES
from ..common.tables.headers import plain, without_unit
from ..geo.projection import LON_LAT
from .columns import KINDS, OTHER_NAMES
from .reading import ParcelFile
from .season import Days, within

ROW = "register_row"
"""A parcel's position in the register."""
REGISTER_CRS = "register_crs"
"""The register's CRS, in a table whose format holds shapes only in degrees."""

_PREFIX = "register:"
_RESERVED = {plain(name) for name in (*KINDS, *PLACE_NAMES, *OTHER_NAMES["date"])}
_IN_SEASON = "in season"
_NULLABLE = {pa.bool_(): pd.BooleanDtype()} | {
    kind: pd.Int64Dtype() for kind in (pa.int8(), pa.int16(), pa.int32(), pa.int64())
}


def name_in_table(name: str) -> str:
    """A register's column keeps its name, unless that means something else in a parcel table."""
    clashes = _has_meaning(name) or name.startswith(_PREFIX) or plain(name) in (ROW, REGISTER_CRS)
    return _PREFIX + name if clashes else name


@dataclass(frozen=True)
class Register:
    file: ParcelFile
    values: dict[str, pa.Table]
    """For each column, pairs of `id` and `value`. Those of the season come first."""
    geometry: str | None
    """Which of `values` holds shapes."""

    @classmethod
    def read(cls, file: ParcelFile, days: Days = (date.min, date.max)) -> Register:
        """Where a parcel's rows differ, those of these days count."""
        geometry = _geometry_column(file)
        names = [*_other_columns(file.header, geometry), *filter(None, [geometry])]
        if not names:
            return cls(file, {}, None)
        is_typed = is_parquet(file.path) or file.path.suffix.lower() in EXCEL_SUFFIXES
        kinds: dict[str, Kind] = dict.fromkeys(names, "raw" if is_typed else "key")
        kinds |= {"id": "key", "date": "date"}
        pieces: dict[str, list[pa.Table]] = {name: [] for name in names}
        for batch in read_batches(file.path, kinds, options=file.options, aliases=OTHER_NAMES):
            in_season = within(batch["date"].to_numpy(), days)
            for name in list(pieces):
                column = batch[name]
                if pa.types.is_nested(column.type) or pa.types.is_null(column.type):
                    del pieces[name]
                    continue
                pairs = pa.table({"id": batch["id"], _IN_SEASON: in_season, "value": column})
                pieces[name].append(_distinct(pairs))
                if name != geometry and _varies(pieces[name][-1]):
                    del pieces[name]
        values = {}
        for name, own in pieces.items():
            pairs = _distinct(pa.concat_tables(own))
            if name == geometry or not _varies(pairs):
                values[name] = pairs.sort_by([(_IN_SEASON, "descending")])
        return cls(file, values, geometry if geometry in values else None)

    def columns(self, ids: pd.Series) -> pd.DataFrame:
        """The register's columns for these parcels, under their own names."""
        columns = {}
        for name in self.values:
            if name not in (self.geometry, ROW, REGISTER_CRS):
                cells = self._column(name, ids).to_pandas(types_mapper=_NULLABLE.get)
                columns[name.removeprefix(_PREFIX)] = cells
        return pd.DataFrame(columns, pd.RangeIndex(len(ids)))

    def order(self, ids: pd.Series) -> np.ndarray:
        """Sorts the parcels as the register has them. Those that it lacks stay in order, last."""
        if ROW not in self.values:
            return np.arange(len(ids))
        rows = self._column(ROW, ids).cast(pa.float64()).to_numpy()
        return np.argsort(rows, kind="stable")

    def shapes(self, ids: pd.Series) -> gpd.GeoSeries | None:
        """The parcels' shapes in the register's CRS, if the table has any."""
        if self.geometry is None or not len(self.values[self.geometry]):
            return None
        cells = self._column(self.geometry, ids).combine_chunks()
        described = _geoparquet(self.file).get("columns", {}).get(self.geometry, {})
        shapes = read_shapes(self.file.path, cells, self.geometry)
        series = gpd.GeoSeries(shapes, crs=described.get("crs", LON_LAT))
        if len(self.values.get(REGISTER_CRS, ())):
            return series.to_crs(CRS(self.values[REGISTER_CRS]["value"][0].as_py()))
        return series

    def _column(self, name: str, ids: pd.Series) -> pa.ChunkedArray:
        pairs = self.values[name]
        wanted = pa.array(ids.astype(str).to_numpy(object), pa.string())
        return pairs["value"].take(pc.index_in(wanted, pairs["id"].cast(pa.string())))


def _has_meaning(name: str) -> bool:
    return without_unit(name) in _RESERVED or statistic_name(name) is not None


def _geoparquet(file: ParcelFile) -> dict:
    if not is_parquet(file.path):
        return {}
    return json.loads((pq.read_schema(file.path).metadata or {}).get(b"geo", "{}"))


def _geometry_column(file: ParcelFile) -> str | None:
    named = [name for name in file.header if plain(name) in GEOMETRY_NAMES]
    return _geoparquet(file).get("primary_column", named[0] if named else None)


def _other_columns(header: list[str], geometry: str | None) -> list[str]:
    """Without those that have no name of their own, such as pandas' row numbers."""
    times_named = Counter(map(plain, header))
    names = [name for name in header if plain(name) and times_named[plain(name)] == 1]
    names = [name for name in names if name != geometry and not name.startswith("__index_level_")]
    return [name for name in names if name.startswith(_PREFIX) or not _has_meaning(name)]


def _distinct(pairs: pa.Table) -> pa.Table:
    filled = pairs.filter(pc.invert(pc.is_null(pairs["value"], nan_is_null=True)))
    return filled.group_by(pairs.column_names, use_threads=False).aggregate([])


def _varies(pairs: pa.Table) -> bool:
    ids = pairs["id"].filter(pairs[_IN_SEASON])
    return len(pc.unique(ids)) < len(ids)
