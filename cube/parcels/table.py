"""A parcel table in memory: one row of attributes a parcel, and one ragged series a sensor."""

from collections.abc import Collection, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from pandas.util import hash_array

from ..common.console import note
from ..common.errors import CubeError, unknown
from ..common.tables import Kind, is_parquet, pc, read_batches
from ..legend import class_name
from .columns import ATTRIBUTES, KINDS, MEASURES, OPTICAL, REQUIRED, SENSORS, check_units, measures

PART_ROWS = 2_000_000
_CSV_BYTES_A_ROW = 100
_MOSTLY_CLEAR = 0.5
_LABELLING = ("label", "block", "fold")


@dataclass(frozen=True)
class Series:
    """One sensor's observations, sorted by parcel and then by date."""

    columns: tuple[str, ...]
    parcel: np.ndarray
    """Each observation's row in the table's parcels."""
    dates: np.ndarray
    values: np.ndarray
    cloud: np.ndarray
    """The cloudy share of the parcel; NaN where the table does not say."""

    @property
    def has_cloud(self) -> bool:
        return not np.isnan(self.cloud).all()

    def where(self, keep: np.ndarray) -> "Series":
        parts = (self.parcel, self.dates, self.values, self.cloud)
        return Series(self.columns, *(part[keep] for part in parts))


@dataclass(frozen=True)
class ParcelTable:
    source: Path
    parcels: pd.DataFrame
    """`id`, `lon` and `lat`, and any of `label`, `declared`, `block` and `fold`, sorted by id."""
    series: dict[str, Series]

    def __len__(self) -> int:
        return len(self.parcels)

    @cached_property
    def dates(self) -> np.ndarray:
        """The distinct dates of observation, in order."""
        each = [np.unique(series.dates) for series in self.series.values()]
        return np.unique(np.concatenate([np.empty(0, "M8[D]"), *each]))

    def select(self, keep: np.ndarray) -> "ParcelTable":
        """The parcels where `keep` is true."""
        keep = np.asarray(keep, bool)
        renumbered = np.cumsum(keep) - 1
        kept = {name: series.where(keep[series.parcel]) for name, series in self.series.items()}
        series = {name: replace(s, parcel=renumbered[s.parcel]) for name, s in kept.items()}
        return ParcelTable(self.source, self.parcels.loc[keep].reset_index(drop=True), series)

    def between(self, first: date, last: date) -> "ParcelTable":
        """Every parcel, with its observations of these days. A sensor left with none is dropped."""
        kept = {
            name: s.where((s.dates >= np.datetime64(first)) & (s.dates <= np.datetime64(last)))
            for name, s in self.series.items()
        }
        return replace(self, series={name: s for name, s in kept.items() if len(s.dates)})

    def only(self, sensors: Collection[str]) -> "ParcelTable":
        return replace(self, series={name: s for name, s in self.series.items() if name in sensors})

    def observations(self, by: date) -> np.ndarray:
        """How many observations each parcel has by a date."""
        seen = [s.parcel[s.dates <= np.datetime64(by)] for s in self.series.values()]
        return np.bincount(np.concatenate([np.empty(0, int), *seen]), minlength=len(self))

    def usable_optical_dates(self, by: date) -> np.ndarray:
        if (series := self.series.get(OPTICAL)) is None:
            return np.zeros(len(self), int)
        usable = (series.dates <= np.datetime64(by)) & ~(series.cloud > _MOSTLY_CLEAR)
        return np.bincount(series.parcel[usable], minlength=len(self))


def read_parcels(path: str | Path, *, until: date | None = None) -> ParcelTable:
    """Read a whole table. Rows dated after `until` are dropped before anything looks at them."""
    return _assemble(Path(path), pa.concat_tables(_batches(Path(path))), until)


def read_labelled(path: str | Path, *, until: date | None = None) -> ParcelTable:
    """The labelled parcels of a table, which may be far larger than memory."""
    path, labels = Path(path), []
    for batch in read_batches(path, {"id": "key", "label": "text"}, ("id", "label")):
        labels.append(pc.unique(batch["id"].filter(pc.is_valid(batch["label"]))))
    if not len(wanted := pa.concat_arrays(labels)):
        raise CubeError(f"{path} has no labels. Fill its `label` column for some parcels.")
    rows = [batch.filter(pc.is_in(batch["id"], wanted)) for batch in _batches(path)]
    table = _assemble(path, pa.concat_tables(rows), until)
    if not (labelled := table.parcels.label.notna().to_numpy()).any():
        raise CubeError(f"{path} has labels only on rows dated after {until}. Repeat them earlier.")
    return table if labelled.all() else table.select(labelled)


def read_parts(path: str | Path, *, until: date | None = None) -> Iterator[ParcelTable]:
    """A table without its labels, in parts of whole parcels, so that memory stays bounded."""
    path = Path(path)
    count = _rows(path) // PART_ROWS + 1
    if count == 1:
        yield _assemble(path, pa.concat_tables(_batches(path, _LABELLING)), until)
        return
    # A parcel's rows may lie anywhere in the file, so they are first dealt out by a hash of its id.
    with TemporaryDirectory(prefix="cropcube-") as scratch:
        with ExitStack() as stack:
            writers = {}
            for batch in _batches(path, _LABELLING):
                codes, ids = pd.factorize(batch["id"].to_pandas(), use_na_sentinel=False)
                parts = (hash_array(np.asarray(ids)) % count)[codes]  # pyright: ignore
                for part, rows in pd.Series(parts).groupby(parts).indices.items():
                    if part not in writers:
                        options = pa.ipc.IpcWriteOptions(compression="lz4")
                        file = pa.ipc.new_stream(f"{scratch}/{part}", batch.schema, options=options)
                        writers[part] = stack.enter_context(file)
                    writers[part].write(batch.take(rows))
        for part in sorted(writers):
            with pa.OSFile(f"{scratch}/{part}") as file:
                yield _assemble(path, pa.ipc.open_stream(file).read_all(), until)


def id_order(ids: pd.Index) -> np.ndarray:
    """Sorts ids so that whole numbers come alike from CSV, as text, and from Parquet."""
    text = ids.astype(str)
    keys = pd.DataFrame({"length": text.str.len(), "id": text})
    return keys.sort_values(["length", "id"]).index.to_numpy()


def _rows(path: Path) -> int:
    try:
        size = path.stat().st_size
        return pq.read_metadata(path).num_rows if is_parquet(path) else size // _CSV_BYTES_A_ROW
    except (OSError, pa.ArrowException):
        return 0  # Reading it will say what is wrong.


def _batches(path: Path, ignored: Collection[str] = ()) -> Iterator[pa.Table]:
    kinds: dict[str, Kind] = {name: kind for name, kind in KINDS.items() if name not in ignored}
    for batch in read_batches(path, kinds, REQUIRED):
        fields = [f.with_type(pa.float32()) if f.name in MEASURES else f for f in batch.schema]
        yield batch.cast(pa.schema(fields))


def _assemble(path: Path, rows: pa.Table, until: date | None) -> ParcelTable:
    if not set(MEASURES[:-1]).intersection(rows.column_names):
        raise CubeError(f"{path} has no band columns. Name them B02 to B12, VV and VH.")
    if rows["id"].null_count:
        raise CubeError(f"{path} has {rows['id'].null_count} rows with no id. Fill or remove them.")
    parcel, ids = pd.factorize(rows["id"].to_pandas())
    order = id_order(pd.Index(ids))
    parcel, ids = np.argsort(order)[parcel], pd.Index(ids[order])
    if (later := rows["date"].to_numpy() > np.datetime64(until or date.max)).any():
        # A parcel with only later rows keeps them for its attributes, so that it is still listed.
        keep = ~later | (np.bincount(parcel[~later], minlength=len(ids)) == 0)[parcel]
        rows, parcel = rows.filter(keep), parcel[keep]
    parcels = pd.DataFrame({"id": ids})
    for name in ATTRIBUTES:
        if name in rows.column_names:
            parcels[name] = _attribute(path, name, rows[name], parcel, ids)
    placed = (parcels.lon.abs() <= 180) & (parcels.lat.abs() <= 90)
    if not placed.all():
        stray = parcels.loc[~placed].iloc[0]
        raise CubeError(
            f"{path}: parcel {stray['id']} is at lon {stray['lon']}, lat {stray['lat']}. "
            "Give every parcel its longitude and latitude in degrees."
        )
    return ParcelTable(path, parcels, _series(path, rows, parcel, ids, until))


def _attribute(
    path: Path, name: str, cells: pa.ChunkedArray, parcel: np.ndarray, ids: pd.Index
) -> pd.Series:
    """A parcel's one value of a column, which may be given on any of its rows."""
    if name in ("lon", "lat"):
        return pd.Series(cells.to_numpy()).groupby(parcel).first()
    codes, spellings = pd.factorize(cells.to_pandas())
    merged, names = pd.factorize(np.array([class_name(text) for text in spellings], object))
    codes = np.append(merged, -1)[codes]
    value = np.full(len(ids), -1)
    np.maximum.at(value, parcel, codes)
    if (clashes := np.flatnonzero((codes >= 0) & (codes != value[parcel]))).size:
        row = clashes[0]
        raise CubeError(
            f"{path}: parcel {ids[parcel[row]]} has the {name} '{names[codes[row]]}' on one row "
            f"and '{names[value[parcel[row]]]}' on another. Give each parcel one {name}."
        )
    return pd.Series(pd.array(names, "string").take(value, allow_fill=True))


def _series(
    path: Path, rows: pa.Table, parcel: np.ndarray, ids: pd.Index, until: date | None
) -> dict[str, Series]:
    dates = rows["date"].to_numpy()
    numbers = {name: rows[name].to_numpy() for name in MEASURES if name in rows.column_names}
    cloud = numbers.pop("cloud", np.full(len(dates), np.nan, np.float32))
    in_time = ~(dates > np.datetime64(until or date.max))
    filled = in_time & np.any([~np.isnan(values) for values in numbers.values()], axis=0)
    # Exports often fill gaps with zeros, which would read as black fields and very bright radar.
    observed = in_time & np.any([np.abs(values) > 0 for values in numbers.values()], axis=0)
    if zeros := np.count_nonzero(filled & ~observed):
        note(f"{path}: {zeros:,} rows are zero in every band, and so count as not observed.")
    codes, spellings = pd.factorize(pc.ascii_lower(rows["sensor"]).to_pandas())
    if (unplaced := np.flatnonzero(observed & (np.isnat(dates) | (codes < 0)))).size:
        raise CubeError(
            f"{path}: a row of parcel {ids[parcel[unplaced[0]]]} lacks its date or sensor. "
            "Fill both on every row that has values."
        )
    found = {}
    for code in np.unique(codes[observed]):
        if (sensor := str(spellings[code])) not in SENSORS:
            raise unknown(f"sensor in {path}:", sensor, SENSORS)
        at = np.flatnonzero(observed & (codes == code))
        at = at[np.argsort(parcel[at] << 24 | (dates[at].view(int) & 0xFFFFFF), kind="stable")]
        own = {name: numbers[name][at] for name in measures(sensor) if name in numbers}
        own = {name: values for name, values in own.items() if not np.isnan(values).all()}
        if not own:
            raise CubeError(f"{path}: the rows of sensor {sensor} hold only another's bands.")
        for name, values in (own | {"cloud": cloud[at]}).items():
            check_units(name, values, dates[at], path)
        values = np.stack(list(own.values()), axis=1)
        if partial := np.count_nonzero(np.isnan(values).any(1)):
            note(f"{path}: {partial:,} {sensor} rows have empty cells, read as the training mean.")
        series = Series(tuple(own), parcel[at], dates[at], values, cloud[at])
        found[sensor] = _without_repeats(path, sensor, series, ids)
    return {sensor: found[sensor] for sensor in SENSORS if sensor in found}


def _without_repeats(path: Path, sensor: str, series: Series, ids: pd.Index) -> Series:
    again = np.flatnonzero((np.diff(series.parcel) == 0) & (np.diff(series.dates).view(int) == 0))
    same = np.isclose(series.values[again], series.values[again + 1], equal_nan=True).all(1)
    if not same.all():
        row = again[~same][0]
        raise CubeError(
            f"{path}: parcel {ids[series.parcel[row]]} has two different {sensor} rows for "
            f"{series.dates[row]}. Keep one row a parcel, date and sensor, and make ids unique."
        )
    keep = np.isfinite(series.values).sum(1) > 0
    keep[again] = False
    return series if keep.all() else series.where(keep)
