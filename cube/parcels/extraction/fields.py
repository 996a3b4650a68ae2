"""The user's field boundaries, grouped into the tiles that are read together."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pyogrio
import shapely

from ...common.console import note
from ...common.errors import CubeError, unknown
from ...common.tables import is_parquet
from ...geo.grid import METRES
from ...geo.projection import LON_LAT, transformer
from ...geo.vectors import read_vectors

TILE_PIXELS = 1024
MAX_PARCEL_PIXELS = 2048


@dataclass(frozen=True)
class Tile:
    """The parcels whose middles lie in one square. Each is read whole, wherever it reaches."""

    name: str
    crs: str
    """The UTM zone that it lies in."""
    rows: np.ndarray
    shapes: np.ndarray
    """In longitude and latitude."""


def on_pixels(shapes: np.ndarray, crs: str) -> np.ndarray:
    """From degrees to the columns and rows of the 10 m grid that Sentinel-2 has in a UTM zone."""

    def convert(points: np.ndarray) -> np.ndarray:
        metres = np.column_stack(transformer(LON_LAT, crs).transform(*points.T))
        # Rounding undoes the trip through degrees, which would move edges off the pixel centres.
        return metres.round(4) / (METRES, -METRES)

    return shapely.transform(shapes, convert)


def read_fields(path: Path, id_column: str | None, label_column: str | None) -> pd.DataFrame:
    """`id`, `lon`, `lat`, `geometry`, and any of `label`, `declared`, `block` and `fold`."""
    if not path.exists():
        raise CubeError(f"There is no file {path}. Give the parcels as a vector file.")
    features = read_vectors(path, LON_LAT)
    # Read again without geometry, for the features that have none and for a GeoPackage's own key.
    if is_parquet(path):
        everything = pd.read_parquet(path)
    else:
        layer = next(name for name, geometry in pyogrio.list_layers(path) if geometry)
        everything = pyogrio.read_dataframe(path, layer, read_geometry=False, fid_as_index=True)
        key = pyogrio.read_info(path, layer)["fid_column"] or None
        everything = everything.rename_axis(key).reset_index(drop=key in (None, *everything))
    if everything.index.name:
        everything[everything.index.name] = everything.index
    names = {str(name).strip().casefold(): name for name in everything.columns}
    chosen = {"id": id_column, "label": label_column, "declared": None, "block": None, "fold": None}
    columns = {}
    for role, name in chosen.items():
        if (wanted := (name or role).strip().casefold()) in names:
            columns[role] = _plain(everything.loc[:, names[wanted]])
        elif name:
            raise unknown("column", name, map(str, everything.columns))
    if "id" not in columns:
        note(f"{path} has no `id` column, so parcels are numbered from 0. Or give --id-column.")
        columns = {"id": np.arange(len(everything)), **columns}
    attributes = pd.DataFrame(columns, everything.index)
    if (bad := attributes.id.isna() | attributes.id.duplicated()).any():
        raise CubeError(
            f"{path}: the id '{attributes.id.to_numpy()[bad][0]}' is empty or repeated. "
            "Give each parcel its own, or name another column with --id-column."
        )
    shapes = features.geometry.loc[~features.geometry.is_empty]
    if not everything.index.is_unique:
        raise CubeError(f"{path} has a repeated index. Save it with index=False.")
    if len(lost := attributes.id.drop(shapes.index)):
        listed = ", ".join(map(str, lost[:20]))
        note(f"Leaving out {len(lost):,} parcels that have no geometry: {listed}.")
    lon, lat = shapely.get_coordinates(shapely.point_on_surface(shapes.to_numpy())).T
    fields = attributes.loc[shapes.index].assign(lon=lon, lat=lat, geometry=shapes.to_numpy())
    return fields.reset_index(drop=True)


def tiles_of(fields: pd.DataFrame) -> list[Tile]:
    lon, lat = fields[["lon", "lat"]].to_numpy().T
    codes = np.where(lat >= 0, 32601, 32701) + ((lon + 180) // 6 % 60).astype(int)
    tiles = []
    for code in np.unique(codes):
        rows, crs = np.flatnonzero(codes == code), f"EPSG:{code}"
        shapes = fields["geometry"].to_numpy()[rows]
        low, high = np.hsplit(shapely.bounds(on_pixels(shapes, crs)), 2)
        if (huge := ~((high - low) <= MAX_PARCEL_PIXELS).all(1)).any():
            raise CubeError(
                f"Parcel {fields['id'].to_numpy()[rows[huge][0]]} spans more than "
                f"{MAX_PARCEL_PIXELS * METRES // 1000} km. Split it into its fields."
            )
        cells = pd.DataFrame(((low + high) / 2 // TILE_PIXELS).astype(int))
        for (x, y), members in cells.groupby([0, 1]).indices.items():  # pyright: ignore[reportGeneralTypeIssues]
            tiles.append(Tile(f"{code}_{x}_{y}", crs, rows[members], shapes[members]))
    return tiles


def _plain(column: pd.Series) -> pd.Series:
    """Whole numbers as such, even where gaps made them floats, and anything else as text."""
    column = column.convert_dtypes()
    whole = pd.api.types.is_integer_dtype(column) and not column.hasnans
    return column.astype("int64" if whole else "string")
