"""A parcel run with its calibrations, and the parcels that it has already used."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Annotated

import numpy as np
import pandas as pd
from pydantic import Field, TypeAdapter

from ...cube.common.console import note
from ...cube.common.errors import CubeError
from ...cube.common.files import write_atomically
from ...cube.common.outputs import claim_folder
from ...cube.common.tables import Kind, parse_date, read_table, write_table
from ...cube.labelling.values import usual_spellings
from ...cube.legend import OTHER
from ...cube.parcels.places import same_parcel
from ...cube.parcels.reading import ParcelFile
from ...cube.parcels.season import Season, complete_until
from ...cube.parcels.table import ParcelTable
from ...models.bundle import CARD, damaged, read_card
from ...models.device import choose_device
from ...models.parcels.card import ParcelCard
from ...models.parcels.run import ParcelRun
from .calibration import Calibration, ParcelEvidence
from .likeness import Signatures

CALIBRATIONS = "calibrations.json"
USED = "parcels.parquet"
FITTED_ROLES = ("training", "validation")
# The sample that training drew, and the parcels that `calibrate` has added since.
SAMPLE_ROLES = ("calibration", "recalibration")

_CALIBRATIONS = TypeAdapter(Annotated[list[Calibration], Field(min_length=1)])
_USED_COLUMNS: dict[str, Kind] = {
    "id": "key",
    "season": "number",
    "lon": "number",
    "lat": "number",
    "role": "text",
}


@dataclass(frozen=True)
class CalibratedRun(ParcelRun):
    folder: Path
    calibrations: list[Calibration]
    """Oldest first. Training makes one for each of its seasons, starting with the latest."""

    @classmethod
    def open(cls, folder: str | Path, device: str | None = None) -> CalibratedRun:
        folder = Path(folder).expanduser()
        run = ParcelRun.load(folder, choose_device(device))
        calibrations = _read_calibrations(folder)
        _check_not_replaced(folder, run.card)
        return cls(run.card, run.model, folder, calibrations)

    def labelled(
        self, file: ParcelFile, as_of: str | date | None, year: int | None
    ) -> tuple[ParcelTable, Season, date]:
        """A table's labelled parcels of one season, that season, and the last day that counts."""
        day = parse_date(as_of, "--as-of") if as_of else None
        rows = file.labelled_rows(day)
        if day or year:
            season = self.season(year, day or date.max)
        else:
            season = Season.of(rows, self.card.checkpoints)
        seasons = rows.seasons(season.month_days)
        if season not in seasons and not season.covered_by(rows) and not day:
            raise nothing_observed(file.path, season)
        if len(seasons) > 1 and not (day or year):
            note(f"{file.path} holds {len(seasons)} seasons. Using {season.year}; --year chooses.")
        table = rows.labelled(season)
        observed = self.in_season(table, season, day or date.max)
        if not observed.dates.size:
            raise nothing_observed(file.path, season)
        self.check_radiometry(observed, file)
        return table, season, _last_day_that_counts(observed, season, day)

    def check_radiometry(self, table: ParcelTable, file: ParcelFile) -> None:
        """Refuse values that are plainly in other units than training's, unless `--offset` says."""
        if self.card.radiometry is None or file.offset is not None:
            return
        mismatch = table.radiometry().mismatch(self.card.radiometry)
        if mismatch:
            raise CubeError(
                f"{file.path} does not suit this run: {mismatch}. Correct its values, or say with "
                "--offset 0 or --offset 1000 what was added to its reflectance."
            )

    def evidence(self, table: ParcelTable, season: Season, days: Sequence[date]) -> ParcelEvidence:
        """What the model makes of the parcels on these days, the first of which are checkpoints."""
        logits = self.logits(table, season, days)
        bins = np.zeros(logits.shape[:2], int)
        for stage, (day, edges) in enumerate(zip(days, self.card.quality_edges, strict=False)):
            bins[:, stage] = np.searchsorted(edges, table.usable_optical_dates(day))
        observations = np.column_stack([table.observations(day) for day in days])
        signatures = Signatures.of(table, self.card.inputs.bands, days)
        return ParcelEvidence(logits, observations, bins, signatures)

    def class_of(self, names: pd.Series) -> np.ndarray:
        """Positions in the legend, with -1 for a crop that training never saw."""
        known = [*self.card.classes, *self.card.merged]
        names = names.map(usual_spellings(names.value_counts().to_dict(), known))
        names = names.astype("string").mask(names.isin(self.card.merged), OTHER)
        return pd.Index(self.card.classes).get_indexer(pd.Index(names))

    def labels(self, table: ParcelTable) -> np.ndarray:
        """A crop that training never saw is `other`, or else a class beyond the legend."""
        classes = self.card.classes
        names = table.parcels.label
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
        return np.append(used["role"].to_numpy(str), "")[same_parcel(table.parcels, used)]

    def deciding(
        self, table: ParcelTable, season: Season, evidence: ParcelEvidence
    ) -> tuple[np.ndarray, np.ndarray]:
        """The calibration that decides each parcel at each stage, and whether any is of its area.

        It is the newest of the parcel's season and area, unless an older one for other sensors
        suits the parcel better. Elsewhere the newest policy stands in. Nothing dated after a stage
        plays a part, or decisions as of two days could contradict each other.
        """
        with_policy = [position for position, each in enumerate(self.calibrations) if each.policy]
        chosen = np.full(evidence.observations.shape, max(with_policy, default=0))
        suited = np.zeros(chosen.shape, bool)
        covered = np.zeros(len(table), bool)
        sensors = [set(each.scope.sensors) for each in self.calibrations]
        for position, calibration in enumerate(self.calibrations):
            if calibration.scope.season != season.year:
                continue
            inside = calibration.scope.area.holds(table.parcels)
            suits = calibration.knows_bands(evidence.signatures)
            supersedes = np.array([each == sensors[position] for each in sensors])[chosen]
            takes = inside[:, None] & (suits | supersedes | ~suited)
            chosen[takes] = position
            suited[takes] = suits[takes]
            covered |= inside
        return chosen, covered

    def add(self, calibration: Calibration, new_parcels: pd.DataFrame) -> None:
        """Record a calibration, and those of its parcels that no earlier one had."""
        with claim_folder(
            self.folder, "run", holds_result=lambda folder: folder.exists(CARD), wait=True
        ) as claim:
            _check_not_replaced(self.folder, self.card)
            first, *later = _read_calibrations(self.folder)
            kept = [first, *(other for other in later if other != calibration)]
            used = self._used()
            if len(new_parcels):
                added = new_parcels.assign(season=calibration.scope.season, role="recalibration")
                used = pd.concat([used, added]).astype({"id": str})
            draft = claim.draft({}, overwrite=True, task="calibration")
            try:
                save_calibrations(draft.folder, [*kept, calibration], used)
            except CubeError:
                claim.discard(draft.task)
                raise
            draft.publish(last=CALIBRATIONS, withdraw=False)

    def _used(self) -> pd.DataFrame:
        return read_table(self.folder / USED, _USED_COLUMNS, _USED_COLUMNS)


def save_calibrations(folder: Path, calibrations: list[Calibration], used: pd.DataFrame) -> None:
    """Write a run's calibrations, and the `role` of each parcel that it has used."""
    used = used.loc[:, list(_USED_COLUMNS)].astype({"season": int})
    write_table(used.drop_duplicates(["id", "season", "lon", "lat"], keep="last"), folder / USED)
    write_atomically(folder / CALIBRATIONS, _CALIBRATIONS.dump_json(calibrations, indent=1))


def nothing_observed(path: Path, season: Season) -> CubeError:
    """The error for a table of another season, or of other sensors."""
    return CubeError(
        f"{path} has no observation that this run can use for season {season.year}. "
        "Check its dates and sensors, --as-of and --year."
    )


def _read_calibrations(folder: Path) -> list[Calibration]:
    try:
        return _CALIBRATIONS.validate_json((folder / CALIBRATIONS).read_bytes())
    except (OSError, ValueError) as error:
        raise damaged(folder / CALIBRATIONS, str(error)[:200]) from None


def _check_not_replaced(folder: Path, card: ParcelCard) -> None:
    if read_card(folder, ParcelCard) != card:
        raise CubeError(f"{folder} was trained anew in the meantime. Run this command again.")


def _last_day_that_counts(table: ParcelTable, season: Season, as_of: date | None) -> date:
    """Says so if the table stops short of the checkpoints that were asked for."""
    asked = season.reached(as_of or date.max)
    if not asked:
        raise CubeError(
            f"--as-of {as_of} is before the first checkpoint of season {season.year}, "
            f"{season.checkpoints[0]}. Give a later day, or another season with --year."
        )
    until = complete_until(table.dates, as_of)
    reached = season.reached(until)
    if len(reached) >= len(asked):
        return until
    missed = asked[len(reached)]
    stop = (
        f"The observations in {table.source} stop on {table.dates[-1]}, too long before {missed}."
    )
    remedy = "Add newer scenes"
    if not as_of and complete_until(table.dates, missed) == missed:
        remedy += f", or if there are none, give --as-of {missed}"
    if not reached:
        raise CubeError(f"{stop} That is the first checkpoint. {remedy}.")
    note(f"{stop} So the last checkpoint is {reached[-1]}. {remedy}.")
    return until
