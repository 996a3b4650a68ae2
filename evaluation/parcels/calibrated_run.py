"""A trained parcel run: its model, its calibrations, and the parcels that it has already used."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Annotated

import numpy as np
import pandas as pd
from filelock import FileLock
from pydantic import Field, TypeAdapter

from ...cube.common.console import note
from ...cube.common.errors import CubeError
from ...cube.common.files import write_atomically
from ...cube.common.tables import parse_date, read_table, write_table
from ...cube.legend import OTHER
from ...cube.parcels.area import same_parcel
from ...cube.parcels.season import Season, complete_until
from ...cube.parcels.table import ParcelTable, read_labelled
from ...models.device import best_device
from ...models.parcels.run import ParcelRun
from .calibration import Calibration, Evidence

CALIBRATIONS = "calibrations.json"
USED = "parcels.parquet"
FITTED_ROLES = ("training", "validation")
# The sample that training drew, and the parcels that `calibrate` has added since.
SAMPLE_ROLES = ("calibration", "recalibration")

_CALIBRATIONS = TypeAdapter(Annotated[list[Calibration], Field(min_length=1)])


@dataclass(frozen=True)
class CalibratedRun(ParcelRun):
    folder: Path
    calibrations: list[Calibration]
    """Oldest first. The first is the one that training made."""

    @classmethod
    def open(cls, folder: str | Path) -> "CalibratedRun":
        folder = Path(folder)
        run = ParcelRun.load(folder, best_device())
        try:
            calibrations = _CALIBRATIONS.validate_json((folder / CALIBRATIONS).read_bytes())
        except (OSError, ValueError) as error:
            raise CubeError(
                f"{folder} is damaged ({str(error)[:200]}). Restore it, or train again."
            ) from None
        return cls(run.card, run.model, folder, calibrations)

    def labelled(
        self, path: str | Path, as_of: str | date | None, year: int | None
    ) -> tuple[ParcelTable, Season, date]:
        """A table's labelled parcels, their season, and the last day that counts."""
        day = parse_date(as_of, "--as-of") if as_of else None
        table = read_labelled(path, until=day)
        if day or year:
            season = self.season(year, day or date.max)
        else:
            season = Season.of(table, self.card.checkpoints)
        dates = self.in_season(table, season, day or date.max).dates
        if not dates.size:
            raise nothing_observed(table.source, season)
        until = complete_until(dates, day)
        reached, asked = season.reached(until), season.reached(day or date.max)
        if not asked:
            raise CubeError(
                f"--as-of {day} is before the first checkpoint of season {season.year}, "
                f"{season.checkpoints[0]}. Give a later day, or another season with --year."
            )
        if missed := asked[len(reached) :]:
            stop = f"The observations in {path} stop on {dates[-1]}, too long before {missed[0]}."
            remedy = "Add newer scenes"
            if not day and complete_until(dates, missed[0]) == missed[0]:
                remedy += f", or if there are none, give --as-of {missed[0]}"
            if not reached:
                raise CubeError(f"{stop} That is the first checkpoint. {remedy}.")
            note(f"{stop} So the last checkpoint is {reached[-1]}. {remedy}.")
        return table, season, until

    def evidence(self, table: ParcelTable, season: Season, days: Sequence[date]) -> Evidence:
        """What the model makes of the parcels on these days, the first of which are checkpoints."""
        logits = self.logits(table, season, days)
        bins = np.zeros(logits.shape[:2], int)
        for at, (day, edges) in enumerate(zip(days, self.card.quality_edges, strict=False)):
            bins[:, at] = np.searchsorted(edges, table.usable_optical_dates(day))
        return Evidence(logits, np.column_stack([table.observations(day) for day in days]), bins)

    def labels(self, table: ParcelTable) -> np.ndarray:
        """A crop that training never saw is `other`, or else a class beyond the legend."""
        classes, names = self.card.classes, table.parcels.label
        labels = self.class_of(names)
        unseen = sorted(set(names[labels < 0]))
        if (labels < 0).all():
            raise CubeError(
                f"No label in {table.source} ({', '.join(unseen[:5])}) is a class of this run "
                f"({', '.join(classes)}). Spell them as in training."
            )
        if unseen:
            fate = f"count as '{OTHER}'" if OTHER in classes else "are always errors"
            note(f"Labels that training never saw {fate}: {', '.join(unseen[:20])}.")
        return np.where(labels < 0, [*classes, OTHER].index(OTHER), labels)

    def roles(self, table: ParcelTable, season: Season) -> np.ndarray:
        """The part that each parcel has played in this run and season; "" for none."""
        used = self._used()
        used = used.loc[used["season"] == season.year]
        if used.empty:
            return np.full(len(table), "")
        return np.append(used["role"].to_numpy(str), "")[same_parcel(table.parcels, used)]

    def deciding(self, table: ParcelTable, season: Season) -> tuple[np.ndarray, np.ndarray]:
        """Which calibration decides each parcel, and whether it covers the parcel.

        It is the newest that does; elsewhere the newest policy stands in. The day plays no part,
        or decisions as of two days could contradict each other.
        """
        stand_in = max((at for at, c in enumerate(self.calibrations) if c.policy), default=0)
        chosen, covered = np.full(len(table), stand_in), np.zeros(len(table), bool)
        for at, scope in enumerate(calibration.scope for calibration in self.calibrations):
            if scope.season == season.year and set(scope.sensors) == set(table.series):
                inside = scope.area.holds(table.parcels)
                chosen[inside], covered[inside] = at, True
        return chosen, covered

    def add(self, calibration: Calibration, new_parcels: pd.DataFrame) -> None:
        """Record a calibration, and those of its parcels that no earlier one had."""
        with FileLock(self.folder / ".calibrations.lock"):
            saved = _CALIBRATIONS.validate_json((self.folder / CALIBRATIONS).read_bytes())
            added = new_parcels.assign(season=calibration.scope.season, role="recalibration")
            parts = [self._used(), added] if len(added) else [self._used()]
            used = pd.concat(parts).astype({"id": str, "season": int})
            kept = [saved[0], *(other for other in saved[1:] if other != calibration)]
            save_calibrations(self.folder, [*kept, calibration], used)

    def _used(self) -> pd.DataFrame:
        numbers = dict.fromkeys(("season", "lon", "lat"), "number")
        return read_table(self.folder / USED, {"id": "key", "role": "text"} | numbers)  # pyright: ignore[reportArgumentType]


def save_calibrations(folder: Path, calibrations: list[Calibration], used: pd.DataFrame) -> None:
    used = used.loc[:, ["id", "season", "lon", "lat", "role"]]
    write_table(used.drop_duplicates(["id", "season", "lon", "lat"], keep="last"), folder / USED)
    write_atomically(folder / CALIBRATIONS, _CALIBRATIONS.dump_json(calibrations, indent=2))


def nothing_observed(path: Path, season: Season) -> CubeError:
    return CubeError(
        f"{path} has no observation that this run can use for season {season.year}. "
        "Check its dates and sensors, --as-of and --year."
    )
