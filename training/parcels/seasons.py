"""The labelled parcels of a table's seasons, on one calendar."""

from dataclasses import dataclass, replace
from datetime import date, timedelta

import numpy as np

from ...cube.common.console import note
from ...cube.common.errors import CubeError
from ...cube.parcels.assembly import ParcelRows
from ...cube.parcels.places import same_parcel
from ...cube.parcels.season import Season, complete_until
from ...cube.parcels.table import ParcelTable


@dataclass(frozen=True)
class Seasons:
    """A parcel counts once in each of its seasons, so that it may have another crop in each."""

    table: ParcelTable
    """With a `season` column. Observations of earlier seasons are dated as if of the latest."""
    latest: Season

    @classmethod
    def read(cls, rows: ParcelRows, checkpoints: tuple[str, ...], year: int | None) -> Seasons:
        """That year's season, or else all. Checkpoints that no season reaches are dropped."""
        found = rows.seasons(checkpoints)
        if year:
            wanted = [Season(year, checkpoints)]
        else:
            wanted = list(found) or [Season.of(rows, checkpoints)]
        if wanted[0] not in found:
            raise _not_covered(rows, wanted[0])
        # One season's autumn is the next one's lead-in, unless parcels have both seasons.
        parcels_recur = bool((np.sum(list(found.values()), axis=0) > 1).any())
        tables = {}
        for season in wanted:
            table = rows.table(season)
            keep = table.parcels.label.notna().to_numpy()
            if len(found) > 1:
                keep = keep & found[season]
            if keep.any():
                days = season.own_days if parcels_recur else season.widest
                tables[season] = table.select(keep).between(*days)
        if not tables:
            raise CubeError(
                f"{rows.source} has no labels in season {wanted[-1].year}. Check --year."
            )
        return cls._joined(tables)

    @classmethod
    def _joined(cls, tables: dict[Season, ParcelTable]) -> Seasons:
        latest = list(tables)[-1]
        shifted = [own.shifted(_days_apart(each.year, latest.year)) for each, own in tables.items()]
        table = ParcelTable.joined(shifted)
        trimmed = _with_reached_checkpoints(table, latest)
        years = np.repeat([season.year for season in tables], [len(own) for own in shifted])
        # Dropping the checkpoints after a new year renames the season.
        parcels = table.parcels.assign(season=years + trimmed.year - latest.year)
        return cls(replace(table, parcels=parcels), trimmed)

    @property
    def years(self) -> list[int]:
        return sorted(set(self.table.parcels["season"].tolist()))

    def of_year(self, year: int, keep: np.ndarray) -> ParcelTable:
        """The parcels of one season where `keep` is true, with their real dates."""
        own = self.table.select(keep & (self.table.parcels["season"] == year).to_numpy())
        return own.shifted(-_days_apart(year, self.latest.year))

    def first_appearances(self) -> np.ndarray:
        """For each parcel, the row of the same field in the earliest season that has it."""
        parcels = self.table.parcels
        rows = np.arange(len(parcels))
        first = rows.copy()
        for year in self.years[1:]:
            earlier = rows[(parcels["season"].to_numpy() < year) & (first == rows)]
            own = rows[parcels["season"].to_numpy() == year]
            matches = same_parcel(parcels.iloc[own], parcels.iloc[earlier])
            first[own[matches >= 0]] = earlier[matches[matches >= 0]]
        return first


def _days_apart(year: int, later_year: int) -> int:
    return (date(later_year, 1, 1) - date(year, 1, 1)).days


def _not_covered(table: ParcelRows | ParcelTable, season: Season) -> CubeError:
    return CubeError(
        f"{table.source} does not cover the first checkpoint, {season.checkpoints[0]}. "
        "Check --year, or give --checkpoints that suit its dates."
    )


def _with_reached_checkpoints(table: ParcelTable, season: Season) -> Season:
    reached = season.reached(complete_until(table.dates)) if season.covered_by(table) else ()
    if not reached:
        raise _not_covered(table, season)
    if reached != season.checkpoints:
        note(f"The table ends on {table.dates[-1]}, so the last checkpoint is {reached[-1]}.")
        season = Season(reached[-1].year, season.month_days[: len(reached)])
    too_early = season.reached(table.dates[0].item() - timedelta(days=1))
    if too_early == season.checkpoints:
        raise CubeError(
            f"{table.source} has no observation by {too_early[-1]}, the last checkpoint that it "
            "reaches. Give --checkpoints that suit its dates."
        )
    if too_early:
        season = Season(season.year, season.month_days[len(too_early) :])
        start = season.checkpoints[0]
        note(f"The table starts on {table.dates[0]}, so the first checkpoint is {start}.")
    return season
