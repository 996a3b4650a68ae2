"""Reading and writing decisions."""

import filecmp
from datetime import date
from pathlib import Path
from tempfile import TemporaryDirectory
from zipfile import BadZipFile

import geopandas as gpd
import numpy as np
import pandas as pd
from pyogrio.errors import DataLayerError, DataSourceError

from ...cube.common.errors import CubeError, already_exists
from ...cube.common.tables import Kind, is_parquet, is_table, read_header, read_table, write_tables
from ...cube.geo.projection import LON_LAT
from ...cube.legend import class_name
from ...cube.parcels.register import Register
from ...cube.parcels.table import id_order

DECISIONS = ["accept", "provisional", "defer"]

_LAYER = "decisions"
_MAP_SUFFIXES = (".gpkg", ".geoparquet", ".geojson")
_COLUMNS = [
    *("id", "predicted", "confidence", "decision", "accepted_class", "accepted_on"),
    *("declared", "contradicts_declared", "season", "as_of", "lon", "lat"),
]
_REQUIRED = ("id", "decision", "accepted_class", "accepted_on")
_CARRIED: dict[str, Kind] = {
    "id": "key",
    "decision": "text",
    "accepted_class": "text",
    "accepted_on": "date",
    "season": "number",
    "as_of": "date",
    "lon": "number",
    "lat": "number",
}


def write_decisions(rows: pd.DataFrame, register: Register, out: Path, overwrite: bool) -> bool:
    """Whether the file was written. One that already holds these decisions is left as it is."""
    decisions = {_LAYER: _on_register(rows, register, out)}
    if overwrite or not out.exists():
        write_tables(decisions, out)
        return True
    with TemporaryDirectory(prefix="cropcube-") as scratch:
        again = Path(scratch, out.name)
        write_tables(decisions, again)
        if not _same(out, again):
            raise already_exists(out)
    return False


def read_decisions(path: Path, season: int, as_of: date) -> pd.DataFrame:
    """Earlier decisions, checked to be of this season and not from the future."""
    rows = _read_table(path) if is_table(path) else _read_layer(path)
    for column in ("decision", "accepted_class"):
        rows[column] = rows[column].map(class_name, na_action="ignore").astype("string")
    called = rows.decision.isin(DECISIONS[:2])
    whole = rows[["accepted_class", "accepted_on"]].notna().to_numpy().all(1)
    sound = rows.decision.isin(DECISIONS) & (whole | ~called)
    sound &= rows.id.notna() & ~rows.id.duplicated()
    if not sound.all():
        raise CubeError(
            f"{path}: the decision of parcel {rows.id.to_numpy()[~sound][0]} is repeated or "
            "incomplete. Give --previous a file that `cube parcels decide` wrote."
        )
    if "season" in rows and (rows.season.fillna(season) != season).any():
        raise CubeError(f"{path} is not of season {season}. Leave out --previous in a new season.")
    dates = rows.filter(["accepted_on", "as_of"]).to_numpy("M8[D]")
    if (dates > np.datetime64(as_of)).any():
        raise CubeError(f"{path} was decided after {as_of}. Give --previous earlier decisions.")
    return rows


def _on_register(rows: pd.DataFrame, register: Register, out: Path) -> pd.DataFrame:
    """The decisions in the register's order, followed by its columns, and with its shapes."""
    rows = rows.assign(id=_typed_ids(rows.id, register.file.path))
    rows = rows.iloc[id_order(pd.Index(rows.id))]
    rows = rows.iloc[register.order(rows.id)].reset_index(drop=True)
    decisions = rows.filter(_COLUMNS).astype(dict.fromkeys(("accepted_on", "as_of"), "M8[ms]"))
    for name, cells in register.columns(rows.id).items():
        name = str(name)
        if name.casefold() == "declared":
            decisions["declared"] = cells  # As the register spells it.
        elif name.casefold() in (*_COLUMNS, "geometry"):
            decisions[f"register_{name}"] = cells
        else:
            decisions[name] = cells
    is_map = out.suffix.lower() in _MAP_SUFFIXES
    shapes = register.shapes(rows.id) if is_map or is_parquet(out) else None
    if shapes is None and is_map:
        points = gpd.points_from_xy(rows["lon"], rows["lat"], crs=LON_LAT)
        shapes = gpd.GeoSeries(points).where(rows["lon"].notna())
    return decisions if shapes is None else gpd.GeoDataFrame(decisions, geometry=shapes)


def _same(existing: Path, new: Path) -> bool:
    """A GeoPackage or workbook records when it was written, so its bytes always differ."""
    suffix = new.suffix.lower()
    try:
        if suffix == ".xlsx":
            return pd.read_excel(existing, _LAYER).equals(pd.read_excel(new, _LAYER))
        if suffix == ".gpkg":
            old, fresh = (gpd.read_file(path, layer=_LAYER) for path in (existing, new))
            return old.equals(fresh) and old.crs == fresh.crs
    except DataSourceError, DataLayerError, ValueError, BadZipFile:
        return False
    return filecmp.cmp(existing, new, shallow=False)


def _read_table(path: Path) -> pd.DataFrame:
    columns = dict(_CARRIED)
    if not {"lon", "lat"} <= {name.strip().lower() for name in read_header(path, columns)}:
        del columns["lon"], columns["lat"]  # The shapes of format 1 may be in any CRS.
    return read_table(path, columns, _REQUIRED)


def _read_layer(path: Path) -> pd.DataFrame:
    try:
        rows = pd.DataFrame(gpd.read_file(path, ignore_geometry=True))
    except (DataSourceError, DataLayerError) as error:
        raise CubeError(f"Cannot read {path} ({error}).") from None
    missing = [name for name in _REQUIRED if name not in rows]
    if missing:
        raise CubeError(f"{path} lacks {', '.join(missing)}, so it does not hold decisions.")
    return rows.filter(list(_CARRIED))


def _typed_ids(ids: pd.Series, table: Path) -> pd.Series:
    """Ids as the table has them. A CSV file's are whole numbers if that loses nothing."""
    if pd.api.types.is_integer_dtype(ids):
        return ids
    text = ids.astype(str)
    were_text = is_parquet(table) and pd.api.types.is_string_dtype(ids)
    whole = not were_text and text.str.fullmatch(r"0|-?[1-9]\d{0,17}").all()
    return text.astype(np.int64) if whole else text
