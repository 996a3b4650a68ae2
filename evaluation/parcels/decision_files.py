"""Reading and writing decisions."""

import filecmp
from datetime import date
from pathlib import Path
from tempfile import TemporaryDirectory

import geopandas as gpd
import numpy as np
import pandas as pd
from pyogrio.errors import DataLayerError, DataSourceError

from ...cube.common.errors import CubeError, already_exists
from ...cube.common.files import staged
from ...cube.common.tables import Kind, is_parquet, read_table, write_table
from ...cube.legend import class_name
from ...cube.parcels.geometry import read_geometry
from ...cube.parcels.table import id_order

DECISIONS = ["accept", "provisional", "defer"]

_LAYER = "decisions"
_SUFFIXES = (".parquet", ".csv", ".gpkg", ".geoparquet")
_COLUMNS = ["id", "predicted", "confidence", "decision", "accepted_class", "accepted_on"]
_EXTRAS = ["declared", "contradicts_declared", "season", "as_of"]
_REQUIRED = ("id", "decision", "accepted_class", "accepted_on")
_CARRIED: dict[str, Kind] = {
    "id": "key",
    "decision": "text",
    "accepted_class": "text",
    "accepted_on": "date",
    "season": "number",
    "as_of": "date",
}


def check_destination(out: Path, table: Path) -> None:
    if out.suffix.lower() not in _SUFFIXES:
        raise CubeError(f"Cannot write {out}. End --out with one of {', '.join(_SUFFIXES)}.")
    if out.resolve() == table.resolve():
        raise CubeError(f"{out} is the parcel table itself. Choose another --out.")


def write_decisions(rows: pd.DataFrame, table: Path, out: Path, overwrite: bool) -> bool:
    """Whether the file was written. One that already holds these decisions is left as it is."""
    if overwrite or not out.exists():
        _write(rows, table, out)
        return True
    with TemporaryDirectory(prefix="cropcube-") as scratch:
        _write(rows, table, again := Path(scratch, out.name))
        if not _same(out, again):
            raise already_exists(out)
    return False


def _same(existing: Path, new: Path) -> bool:
    if new.suffix.lower() != ".gpkg":
        return filecmp.cmp(existing, new, shallow=False)
    # A GeoPackage records when it was written, so its bytes always differ.
    try:
        old, fresh = (gpd.read_file(path, layer=_LAYER) for path in (existing, new))
    except (DataSourceError, DataLayerError):
        return False
    return old.equals(fresh) and old.crs == fresh.crs


def _write(rows: pd.DataFrame, table: Path, out: Path) -> None:
    """Parquet gets the table's geometry if it has any; the map formats fall back on points."""
    rows = rows.assign(id=_typed_ids(rows.id, table))
    rows = rows.iloc[id_order(pd.Index(rows["id"]))].reset_index(drop=True)
    decisions = rows.filter([*_COLUMNS, *_EXTRAS])
    decisions = decisions.astype(dict.fromkeys(("accepted_on", "as_of"), "M8[ms]"))
    suffix = out.suffix.lower()
    shapes = None if suffix == ".csv" else read_geometry(table)
    if shapes is not None:
        shapes = gpd.GeoSeries(shapes.reindex(rows.id.astype(str)).to_numpy(), crs=shapes.crs)
    elif suffix in (".gpkg", ".geoparquet"):
        shapes = gpd.points_from_xy(rows["lon"], rows["lat"], crs="EPSG:4326")
    else:
        write_table(decisions, out)
        return
    mapped = gpd.GeoDataFrame(decisions, geometry=shapes)
    if is_parquet(out):
        write_table(mapped, out)
    else:
        with staged(out) as draft:
            mapped.to_file(draft, driver="GPKG", layer=_LAYER)


def read_decisions(path: Path, season: int, as_of: date) -> pd.DataFrame:
    """Earlier decisions, checked to be of this season and not from the future."""
    rows = (
        _read_layer(path)
        if path.suffix.lower() == ".gpkg"
        else read_table(path, _CARRIED, _REQUIRED)
    )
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


def _read_layer(path: Path) -> pd.DataFrame:
    try:
        rows = pd.DataFrame(gpd.read_file(path, ignore_geometry=True))
    except DataSourceError as error:
        raise CubeError(f"Cannot read {path} ({error}).") from None
    if missing := [name for name in _REQUIRED if name not in rows]:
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
