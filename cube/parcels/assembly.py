"""From a table's rows to each parcel's attributes and each sensor's series."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from ..common.console import note
from ..common.errors import CubeError, unknown
from ..common.tables import pc
from ..labelling.values import class_values, column_values
from ..physics import COUNT
from .columns import (
    ATTRIBUTES,
    BAND_MEASURES,
    BY_ORBIT,
    MEASURES,
    MIXED_ORBITS,
    OPTICAL,
    OPTICAL_BANDS,
    SENSORS,
    measures,
)
from .places import MOVED_KM, kilometres_apart
from .season import Season, observed_in, within
from .table import ParcelTable, Series, id_order
from .values import check_no_offset, check_units, fills

_CROPS = ("label", "declared")


@dataclass(frozen=True)
class ParcelRows:
    """The rows of whole parcels, which may be of several seasons."""

    source: Path
    rows: pa.Table
    parcel: np.ndarray
    """Each row's position in `ids`."""
    ids: pd.Index
    until: date
    offset: int | None
    """What was added to reflectance, in counts, if the user said."""

    @classmethod
    def of(cls, source: Path, rows: pa.Table, until: date | None, offset: int | None) -> ParcelRows:
        """Rows dated after `until` are dropped before anything looks at them."""
        if rows["id"].null_count:
            raise CubeError(
                f"{source} has {rows['id'].null_count} rows with no id. Fill or remove them."
            )
        parcel, ids = pd.factorize(rows["id"].to_pandas())
        order = id_order(pd.Index(ids))
        parcel = np.argsort(order)[parcel]
        until = until or date.max
        later = rows["date"].to_numpy() > np.datetime64(until)
        if later.any():
            # A parcel with only later rows keeps them for its attributes, so that it is listed.
            only_later = np.bincount(parcel[~later], minlength=len(ids)) == 0
            keep = ~later | only_later[parcel]
            rows = rows.filter(keep)
            parcel = parcel[keep]
        return cls(source, rows, parcel, pd.Index(ids[order]), until, offset)

    @cached_property
    def dates(self) -> np.ndarray:
        """The distinct dates, in order."""
        dates = np.sort(pc.unique(self.rows["date"]).drop_null().to_numpy(zero_copy_only=False))
        return dates[dates <= np.datetime64(self.until)]

    def seasons(self, month_days: tuple[str, ...]) -> dict[Season, np.ndarray]:
        """Each season of the table, earliest first, with a mask of its parcels."""
        seasons = Season.covered(self, month_days)
        dates = np.where(self._later, np.datetime64("NaT", "D"), self._row_dates)
        observed = observed_in(seasons, self.parcel, dates)
        pairs = zip(seasons, observed.T if seasons else (), strict=True)
        return {season: parcels for season, parcels in pairs if parcels.any()}

    def of_other_seasons(self, season: Season) -> pd.Index:
        """The ids of the parcels that have rows of another season, and none of this one."""
        dates = self._row_dates
        own = self._any_by_parcel(within(dates, (season.own_days[0], season.core[1])))
        elsewhere = ~within(dates, season.widest) & ~np.isnat(dates)
        if self.until < season.core[0]:
            elsewhere &= self._later  # Last season's parcels may yet be observed in this one.
        return pd.Index(self.ids[self._any_by_parcel(elsewhere) & ~own])

    def table(self, season: Season | None = None) -> ParcelTable:
        """Every parcel that has a place. With a season, without what other seasons' rows say."""
        has_others, absent = self._other_seasons(season)
        attributes = pd.DataFrame({"id": self.ids})
        for name in ATTRIBUTES:
            if name in self.rows.column_names:
                attributes[name] = self._attribute(name, self._telling(name, season, has_others))
        attributes.loc[absent, attributes.columns.intersection(_CROPS)] = None
        usable = ~self._later & ~absent[self.parcel]
        if has_others.any():
            usable &= ~self._of_other_fields(attributes, has_others)
        table = ParcelTable(self.source, attributes, self._series(usable))
        return _with_places(table)

    def labelled(self, season: Season | None = None) -> ParcelTable:
        """The parcels of `table` that have a label."""
        table = self.table(season)
        keep = table.parcels["label"].notna().to_numpy()
        if not keep.any():
            when = f"in season {season.year}" if season else "with a place"
            if self.until < date.max:
                when += f" on rows dated up to {self.until}"
            raise CubeError(f"{self.source} has no labels {when}. Check its dates and labels.")
        return table if keep.all() else table.select(keep)

    @cached_property
    def _row_dates(self) -> np.ndarray:
        return self.rows["date"].to_numpy()

    @property
    def _later(self) -> np.ndarray:
        return self._row_dates > np.datetime64(self.until)

    def _any_by_parcel(self, rows: np.ndarray) -> np.ndarray:
        return np.bincount(self.parcel[rows], minlength=len(self.ids)) > 0

    def _telling(self, name: str, season: Season | None, has_others: np.ndarray) -> np.ndarray:
        """The rows that give an attribute. Of a parcel's several seasons, this one's count."""
        filled = ~pc.is_null(self.rows[name], nan_is_null=True).to_numpy()
        if season is None or not has_others.any():
            return filled
        dates = self._row_dates
        choices = [within(dates, season.core), within(dates, season.own_days) | np.isnat(dates)]
        if name not in _CROPS:
            choices.append(filled)
        telling = filled & ~has_others[self.parcel]
        for choice in choices:
            telling |= filled & choice & ~self._any_by_parcel(telling)[self.parcel]
        return telling

    def _other_seasons(self, season: Season | None) -> tuple[np.ndarray, np.ndarray]:
        """Which parcels have rows of other seasons, and which of them have none of this one."""
        has_others = np.zeros(len(self.ids), bool)
        absent = has_others.copy()
        if season and set(Season.covered(self, season.month_days)) - {season}:
            seasons = self.seasons(season.month_days)
            present = seasons.pop(season, absent)
            for parcels in seasons.values():
                has_others |= parcels
            if self.until >= season.core[0]:
                absent = has_others & ~present
        return has_others, absent

    def _of_other_fields(self, attributes: pd.DataFrame, has_others: np.ndarray) -> np.ndarray:
        """The rows of fields elsewhere that had the same id in another season."""
        rows = has_others[self.parcel]
        places = attributes[["lon", "lat"]].to_numpy(float)[self.parcel[rows]]
        own = np.column_stack([self.rows[name].to_numpy()[rows] for name in ("lon", "lat")])
        rows[rows] = kilometres_apart(own, places) > MOVED_KM
        return rows

    def _attribute(self, name: str, telling: np.ndarray) -> pd.Series:
        """A parcel's one value of a column, which may be given on any of its telling rows."""
        cells = self.rows[name].filter(telling)
        parcel = self.parcel[telling]
        if name in ("lon", "lat"):
            return pd.Series(cells.to_numpy()).groupby(parcel).first()
        pairs = pa.table({"parcel": parcel, name: cells})
        pairs = pairs.group_by(pairs.column_names, use_threads=False).aggregate([])
        spell = class_values if name in _CROPS else column_values
        codes, names = pd.factorize(np.array(spell(pairs.to_pandas()[name]), object))
        parcel = pairs["parcel"].to_numpy()[codes >= 0]
        codes = codes[codes >= 0]
        value = np.full(len(self.ids), -1)
        value[parcel] = codes
        clashes = np.flatnonzero(codes != value[parcel])
        if clashes.size:
            row = clashes[0]
            raise CubeError(
                f"{self.source}: parcel {self.ids[parcel[row]]} has the {name} "
                f"'{names[codes[row]]}' on one row and '{names[value[parcel[row]]]}' on another. "
                f"Give each parcel one {name} a season."
            )
        return pd.Series(pd.array(names, "string").take(value, allow_fill=True))

    def _series(self, usable: np.ndarray) -> dict[str, Series]:
        numbers = self._numbers()
        cloud = numbers.pop("cloud", np.full(len(usable), np.nan, np.float32))
        filled = usable & np.any([~np.isnan(values) for values in numbers.values()], axis=0)
        # Exports often fill gaps with zeros, which would read as black fields and bright radar.
        observed = usable & _has_values(numbers, BAND_MEASURES)
        zeros = np.count_nonzero(filled & ~observed)
        if zeros:
            note(f"{self.source}: {zeros:,} rows are zero in every band, so count as not observed.")
        self._require("date", observed & np.isnat(self._row_dates))
        found = {}
        for sensor, chosen in self._rows_by_sensor(observed, numbers).items():
            found[sensor] = self._of_sensor(sensor, chosen, numbers, cloud)
        return {sensor: found[sensor] for sensor in SENSORS if sensor in found}

    def _rows_by_sensor(
        self, observed: np.ndarray, numbers: dict[str, np.ndarray]
    ) -> dict[str, np.ndarray]:
        """Without a `sensor` column the bands tell, and one row may then hold both sensors."""
        if "sensor" in self.rows.column_names:
            codes, sensors = pd.factorize(pc.ascii_lower(self.rows["sensor"]).to_pandas())
            self._require("sensor", observed & (codes < 0))
            present = np.unique(codes[observed])
            return {str(sensors[code]): observed & (codes == code) for code in present}
        radar = observed & _has_values(numbers, measures(MIXED_ORBITS))
        rows = {OPTICAL: observed & _has_values(numbers, measures(OPTICAL))}
        if "orbit" in self.rows.column_names:
            orbits = pc.ascii_lower(self.rows["orbit"])
            for orbit, sensor in BY_ORBIT.items():
                rows[sensor] = radar & pc.equal(orbits, orbit).fill_null(False).to_numpy()
                radar = radar & ~rows[sensor]
        rows[MIXED_ORBITS] = radar
        return {sensor: chosen for sensor, chosen in rows.items() if chosen.any()}

    def _require(self, column: str, lacking: np.ndarray) -> None:
        if lacking.any():
            raise CubeError(
                f"{self.source}: a row of parcel {self.ids[self.parcel[lacking][0]]} lacks its "
                f"{column}. Fill it on every row that has values."
            )

    def _numbers(self) -> dict[str, np.ndarray]:
        """Each measure's column, with NaN in place of fill values."""
        numbers = {}
        filled = 0
        for name in MEASURES:
            if name not in self.rows.column_names:
                continue
            numbers[name] = self.rows[name].to_numpy()
            positions = fills(name, numbers[name])
            if positions.size:
                numbers[name] = numbers[name].copy()
                numbers[name][positions] = np.nan
                filled += positions.size
        if filled:
            note(f"{self.source}: {filled:,} cells hold a fill such as -9999, and count as empty.")
        return numbers

    def _of_sensor(
        self, sensor: str, chosen: np.ndarray, numbers: dict[str, np.ndarray], cloud: np.ndarray
    ) -> Series:
        if sensor not in SENSORS:
            raise unknown(f"sensor in {self.source}:", sensor, SENSORS)
        rows = np.flatnonzero(chosen)
        parcel_then_day = self.parcel[rows] << 24 | (self._row_dates[rows].view(int) & 0xFFFFFF)
        rows = rows[np.argsort(parcel_then_day, kind="stable")]
        dates = self._row_dates[rows]
        own = {name: numbers[name][rows] for name in measures(sensor) if name in numbers}
        own = {name: values for name, values in own.items() if not np.isnan(values).all()}
        if not own:
            raise CubeError(f"{self.source}: its {sensor} rows hold only another sensor's bands.")
        for name, values in (own | {"cloud": cloud[rows]}).items():
            check_units(name, values, dates, self.source)
        if sensor == OPTICAL and self.offset is None:
            check_no_offset(own, dates, self.source)
        elif self.offset:
            for name in own.keys() & OPTICAL_BANDS:
                own[name] -= np.float32(self.offset * COUNT)
        values = np.stack(list(own.values()), axis=1)
        partial = np.count_nonzero(np.isnan(values).any(1))
        if partial:
            note(f"{self.source}: {partial:,} {sensor} rows have empty cells.")
        series = Series(tuple(own), self.parcel[rows], dates, values, cloud[rows])
        return self._without_repeats(sensor, series)

    def _without_repeats(self, sensor: str, series: Series) -> Series:
        same_day = np.diff(series.dates).view(int) == 0
        again = np.flatnonzero((np.diff(series.parcel) == 0) & same_day)
        same = np.isclose(series.values[again], series.values[again + 1], equal_nan=True).all(1)
        if not same.all():
            row = again[~same][0]
            raise CubeError(
                f"{self.source}: parcel {self.ids[series.parcel[row]]} has two different {sensor} "
                f"rows for {series.dates[row]}. Keep one row a parcel, date and sensor, and make "
                "ids unique."
            )
        keep = np.isfinite(series.values).sum(1) > 0
        keep[again] = False
        return series if keep.all() else series.where(keep)


def _has_values(numbers: dict[str, np.ndarray], names: Sequence[str]) -> np.ndarray:
    """The rows in which any of these columns is neither empty nor zero."""
    return np.any([np.abs(numbers[name]) > 0 for name in names if name in numbers], axis=0)


def _with_places(table: ParcelTable) -> ParcelTable:
    """Only a parcel that was never observed may lack a place, as a register's row with no shape."""
    placed = (table.parcels.lon.abs() <= 180) & (table.parcels.lat.abs() <= 90)
    if placed.all():
        return table
    strays = table.parcels.loc[~placed & (table.observations(date.max) > 0)]
    if len(strays):
        stray = strays.iloc[0]
        raise CubeError(
            f"{table.source}: parcel {stray['id']} is at lon {stray['lon']}, lat {stray['lat']}. "
            "Give every parcel its longitude and latitude in degrees."
        )
    return table.select(placed.to_numpy())
