"""Writing a parcel table a group of parcels at a time."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import shapely
from pyproj import CRS

from ..common.console import Report
from ..common.tables import is_parquet, write_batches
from .columns import ATTRIBUTES, DEVIATION, MEASURES

OBSERVATION_KEYS = pa.schema({"parcel": pa.int64(), "date": pa.date32(), "sensor": pa.string()})


class TableReport(Report):
    table: Path
    parcels: int
    rows: int
    dates: dict[str, int]
    """How many each sensor has."""
    last_date: date | None
    unobserved: int
    skipped: tuple[str, ...] = ()
    """The scenes that could not be read."""

    def lines(self) -> Iterator[str]:
        dates = ", ".join(f"{count} of {sensor}" for sensor, count in self.dates.items())
        yield f"{self.table}: {self.parcels:,} parcels in {self.rows:,} rows."
        yield f"Dates: {dates}; the last is {self.last_date}."
        if self.unobserved:
            yield f"{self.unobserved:,} parcels were never observed. Each has one empty row."
        if self.skipped:
            listed = ", ".join(self.skipped[:20])
            yield f"Left out {len(self.skipped):,} unreadable scenes: {listed}."


def observations(
    sensor: str,
    day: date,
    statistics: Mapping[str, tuple[np.ndarray, np.ndarray]],
    cloud: np.ndarray | None = None,
) -> pa.Table:
    """One acquisition's rows for the parcels that it saw, from (mean, standard deviation)."""
    means = {band: mean for band, (mean, _) in statistics.items()}
    numbers = means | {band + DEVIATION: deviation for band, (_, deviation) in statistics.items()}
    if cloud is not None:
        numbers["cloud"] = cloud
    seen = np.flatnonzero(np.isfinite(list(means.values())).any(0))
    columns = {
        "parcel": seen,
        "date": np.full(len(seen), day, "M8[D]"),
        "sensor": pa.repeat(sensor, len(seen)),
    }
    for name, values in numbers.items():
        columns[name] = pa.array(values[seen].astype(np.float32), from_pandas=True)
    return pa.table(columns)


def joined(pieces: Iterable[pa.Table]) -> pa.Table:
    """Several `observations` as one, with empty cells for the columns that some lack."""
    return pa.concat_tables([OBSERVATION_KEYS.empty_table(), *pieces], promote_options="default")


def write_parcels(
    groups: Iterable[tuple[pd.DataFrame, list[pa.Table]]],
    bands: Iterable[str],
    out: Path,
    crs: CRS | None = None,
) -> TableReport:
    """Each group is some parcels' attributes, and `observations` that number them from zero.

    A parcel's geometry, in `crs` or else in degrees, goes on its first row alone. So do the columns
    that a table gives no meaning to.
    """
    wanted = {name for band in bands for name in (band, band + DEVIATION)}
    measures = [name for name in MEASURES if name in wanted]
    dates: set[tuple[str, date]] = set()
    counts = {"parcels": 0, "rows": 0, "unobserved": 0}

    def batches() -> Iterator[pa.Table]:
        for parcels, pieces in groups:
            rows = _sorted_observations(len(parcels), pieces, measures)
            pairs = rows.group_by(["sensor", "date"], use_threads=False).aggregate([]).drop_null()
            dates.update(zip(pairs["sensor"].to_pylist(), pairs["date"].to_pylist(), strict=True))
            unplaced = int(parcels["lon"].isna().sum())
            counts["parcels"] += len(parcels) - unplaced
            counts["rows"] += len(rows)
            counts["unobserved"] += rows["date"].null_count - unplaced
            yield _with_attributes(rows, parcels, as_text=not is_parquet(out), crs=crs)

    write_batches(_made_ahead(batches()), out)
    by_sensor = Counter(sorted(sensor for sensor, _ in dates))
    last = max((day for _, day in dates), default=None)
    return TableReport(table=out, dates=by_sensor, last_date=last, **counts)  # pyright: ignore[reportArgumentType]


def _made_ahead(batches: Iterator[pa.Table]) -> Iterator[pa.Table]:
    """Another thread makes the next batch while one is written."""
    with ThreadPoolExecutor(1) as pool:
        batch = next(batches, None)
        while batch is not None:
            following = pool.submit(next, batches, None)
            yield batch
            batch = following.result()


def _sorted_observations(parcels: int, pieces: list[pa.Table], measures: list[str]) -> pa.Table:
    """With an empty row for each parcel that has none."""
    columns = pa.schema([*OBSERVATION_KEYS, *(pa.field(name, pa.float32()) for name in measures)])
    rows = joined([columns.empty_table(), *pieces]).select(columns.names)
    unseen = np.flatnonzero(np.bincount(rows["parcel"].to_numpy(), minlength=parcels) == 0)
    rows = joined([rows, pa.table({"parcel": unseen})])
    return rows.combine_chunks().sort_by([(name, "ascending") for name in OBSERVATION_KEYS.names])


def _with_attributes(
    rows: pa.Table, parcels: pd.DataFrame, as_text: bool, crs: CRS | None
) -> pa.Table:
    parcel = rows["parcel"].to_numpy()
    first_rows = pa.array(parcel, mask=np.diff(parcel, prepend=-1) == 0)
    attributes = parcels.drop(columns="geometry", errors="ignore")
    given = pa.Table.from_pandas(attributes, preserve_index=False, nthreads=1)
    columns = {"id": given["id"].take(parcel)}
    columns |= {name: rows[name] for name in rows.column_names if name != "parcel"}
    for name in given.column_names:
        if name != "id":
            columns[name] = given[name].take(parcel if name in ATTRIBUTES else first_rows)
    if "geometry" not in parcels:
        return pa.table(columns)
    shapes = parcels["geometry"].to_numpy()
    if as_text:
        cells = pa.array(shapely.to_wkt(shapes, rounding_precision=9), pa.string())
    else:
        cells = pa.array(shapely.to_wkb(shapes), pa.binary())
    return pa.table(columns | {"geometry": cells.take(first_rows)}, metadata=_geoparquet(crs))


def _geoparquet(crs: CRS | None) -> dict[str, str]:
    column: dict[str, object] = {"encoding": "WKB", "geometry_types": []}
    if crs:
        column["crs"] = crs.to_json_dict()
    described = {"version": "1.1.0", "primary_column": "geometry", "columns": {"geometry": column}}
    return {"geo": json.dumps(described)}
