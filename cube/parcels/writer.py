"""Writing a parcel table a group of parcels at a time."""

import json
from collections.abc import Iterable, Iterator, Mapping
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import shapely

from ..common.console import Report
from ..common.errors import CubeError
from ..common.tables import PARQUET_SUFFIXES, is_parquet, write_batches
from .columns import DEVIATION, MEASURES

_GEOPARQUET = {
    "version": "1.1.0",
    "primary_column": "geometry",
    "columns": {"geometry": {"encoding": "WKB", "geometry_types": []}},
}


class TableReport(Report):
    table: Path
    parcels: int
    rows: int
    dates: dict[str, int]
    """How many each sensor has."""
    last_date: date | None
    unobserved: int

    def lines(self) -> Iterator[str]:
        dates = ", ".join(f"{count} of {sensor}" for sensor, count in self.dates.items())
        yield f"{self.table}: {self.parcels:,} parcels in {self.rows:,} rows."
        yield f"Dates: {dates}; the last is {self.last_date}."
        if self.unobserved:
            yield f"{self.unobserved:,} parcels were never observed. Each has one empty row."


def check_suffix(out: Path) -> None:
    if out.suffix.lower() not in (*PARQUET_SUFFIXES, ".csv"):
        raise CubeError(f"Cannot write {out}. End --out with .parquet or .csv.")


def observations(
    sensor: str,
    day: date,
    statistics: Mapping[str, tuple[np.ndarray, np.ndarray]],
    cloud: np.ndarray | None = None,
) -> pd.DataFrame:
    """One acquisition's rows from each band's means and deviations, for the parcels that it saw."""
    means = {band: mean for band, (mean, _) in statistics.items()}
    numbers = means | {band + DEVIATION: deviation for band, (_, deviation) in statistics.items()}
    numbers |= {} if cloud is None else {"cloud": cloud}
    seen = np.flatnonzero(np.isfinite(list(means.values())).any(0))
    columns = {name: values[seen].astype(np.float32) for name, values in numbers.items()}
    return pd.DataFrame({"parcel": seen, "date": pd.Timestamp(day), "sensor": sensor, **columns})


def write_parcels(
    groups: Iterable[tuple[pd.DataFrame, list[pd.DataFrame]]], bands: Iterable[str], out: Path
) -> TableReport:
    """Each group is some parcels' attributes, and `observations` that number them from zero.

    A parcel's geometry, in degrees, goes on its first row alone.
    """
    wanted = {name for band in bands for name in (band, band + DEVIATION)}
    measures = [name for name in MEASURES if name in wanted]
    dates: set[tuple[str, pd.Timestamp]] = set()
    counts = {"parcels": 0, "rows": 0, "unobserved": 0}

    def batches() -> Iterator[pa.Table]:
        for parcels, pieces in groups:
            rows = _joined(parcels, pieces, measures, as_text=not is_parquet(out))
            dates.update(
                rows[["sensor", "date"]].dropna().drop_duplicates().itertuples(False, None)
            )
            counts["parcels"] += len(parcels)
            counts["rows"] += len(rows)
            counts["unobserved"] += len(rows) - len(rows.date.dropna())
            types = {
                "date": pa.date32(),
                "geometry": pa.binary() if is_parquet(out) else pa.string(),
            }
            batch = pa.Table.from_pandas(rows, preserve_index=False)
            fields = [field.with_type(types.get(field.name, field.type)) for field in batch.schema]
            metadata = {"geo": json.dumps(_GEOPARQUET)} if "geometry" in rows else None
            yield batch.cast(pa.schema(fields, metadata))

    write_batches(batches(), out)
    sensors = sorted(sensor for sensor, _ in dates)
    last = max((day.date() for _, day in dates), default=None)
    by_sensor = {sensor: sensors.count(sensor) for sensor in sensors}
    return TableReport(table=out, dates=by_sensor, last_date=last, **counts)


def _joined(
    parcels: pd.DataFrame, pieces: list[pd.DataFrame], measures: list[str], as_text: bool
) -> pd.DataFrame:
    seen = [piece["parcel"].to_numpy() for piece in pieces]
    unseen = np.setdiff1d(np.arange(len(parcels)), np.concatenate([np.empty(0, int), *seen]))
    rows = pd.concat([*pieces, pd.DataFrame({"parcel": unseen})])
    types = {"parcel": int, "date": "M8[s]", "sensor": "string"} | dict.fromkeys(
        measures, "float32"
    )
    rows = rows.reindex(columns=list(types)).astype(types)
    rows = rows.sort_values(["parcel", "date", "sensor"], ignore_index=True)
    parcel = rows.pop("parcel").to_numpy()
    attributes = (
        parcels.drop(columns="geometry", errors="ignore").iloc[parcel].reset_index(drop=True)
    )
    rows = pd.concat([attributes.pop("id"), rows, attributes], axis=1)
    if "geometry" in parcels:
        shapes = (shapely.to_wkt if as_text else shapely.to_wkb)(parcels["geometry"].to_numpy())
        rows["geometry"] = pd.Series(shapes, np.flatnonzero(np.diff(parcel, prepend=-1)), object)
    return rows
