"""`cube parcels decide`"""

from collections.abc import Iterator
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pandas as pd
from rich.console import RenderableType

from ...cube.common import console
from ...cube.common.files import check_output
from ...cube.common.tables import check_table_path, parse_date
from ...cube.parcels.reading import ParcelFile
from ...cube.parcels.register import Register
from ...cube.parcels.season import REVISIT, Season
from ...cube.parcels.table import ParcelTable
from .calibrated_run import CalibratedRun, nothing_observed
from .decision_files import DECISIONS, read_decisions, write_decisions
from .previous import carry_forward
from .replay import replay
from .shifts import Shift


class DecisionReport(console.Report):
    out: Path
    as_of: date
    season: int
    parcels: int
    decisions: dict[str, int]
    classes: dict[str, dict[str, int]]
    """Decisions by accepted class, or by predicted class where deferred."""
    notes: list[str]
    written: bool
    """False if the file already held these decisions."""

    def lines(self) -> Iterator[RenderableType]:
        counts = ", ".join(f"{count:,} {name}" for name, count in self.decisions.items())
        yield f"{self.parcels:,} parcels of season {self.season} as of {self.as_of}: {counts}."
        rows = ([name, *counts.values()] for name, counts in self.classes.items())
        yield console.table(["Class", *DECISIONS], rows)
        yield from self.notes
        yield f"Wrote {self.out}." if self.written else f"{self.out} already holds these decisions."


def decide(
    run: str | Path,
    table: str | Path,
    *,
    as_of: str | date,
    out: str | Path,
    previous: str | Path | None = None,
    year: int | None = None,
    overwrite: bool = False,
    offset: int | None = None,
    layer: str | None = None,
    where: str | None = None,
    encoding: str | None = None,
    device: str | None = None,
) -> DecisionReport:
    """Say which parcels can be called by a date, and as what.

    Parameters
    ----------
    run
        The folder that `cube parcels train` wrote.
    table
        The parcel table, as Parquet, CSV or Excel. It needs no labels.
    as_of
        Use nothing dated later. Parcels are accepted only at the checkpoints up to here.
    out
        The decisions: .csv, .xlsx or .parquet, or as a map layer .gpkg or .geoparquet.
    previous
        Earlier decisions of this season, whose accepted classes carry forward unchanged.
    year
        The season, named after the year of its last checkpoint. Default: that of --as-of.
    overwrite
        Replace an existing file that holds anything else.
    offset
        What was added to the table's reflectance, in counts: 0 or 1000.
    """
    day = parse_date(as_of, "--as-of")
    file = ParcelFile.at(table, layer, where, encoding, offset)
    opened = CalibratedRun.open(run, device)
    # Whether the file may be replaced is known only once the decisions are.
    out = check_output(out, overwrite=True, inputs=[file.path, previous, *opened.folder.iterdir()])
    check_table_path(out)
    season = opened.season(year, day)
    previous = Path(previous).expanduser() if previous else None
    earlier = read_decisions(previous, season.year, day) if previous else None

    rows, last_dates = _decide_table(opened, file, season, day)
    notes = [
        *_data_notes(opened, rows, last_dates, season, day),
        *_bound_notes(opened, rows, season, day),
        *_provisional_notes(opened, rows),
    ]
    if previous and earlier is not None:
        rows = carry_forward(rows, earlier, season.reached(day), previous)
    if "declared" in rows:
        notes += _check_declarations(opened, rows)
    register = Register.read(file, (season.own_days[0], day))
    written = write_decisions(rows.assign(season=season.year, as_of=day), register, out, overwrite)

    called = rows.accepted_class.fillna(rows.predicted)
    by_class = pd.crosstab(called, rows.decision).reindex(columns=DECISIONS, fill_value=0)
    return DecisionReport(
        out=out,
        as_of=day,
        season=season.year,
        parcels=len(rows),
        decisions={name: int((rows.decision == name).sum()) for name in DECISIONS},
        classes=by_class.to_dict("index"),
        notes=notes,
        written=written,
    )


def _decide_table(
    run: CalibratedRun, file: ParcelFile, season: Season, day: date
) -> tuple[pd.DataFrame, dict[str, date]]:
    """A row for each parcel, and each sensor's last date."""
    parts = []
    last_dates: dict[str, date] = {}
    left_out = 0
    for rows in file.parts(until=day):
        part = run.in_season(rows.table(season), season, day)
        others = rows.of_other_seasons(season)
        unplaced = rows.ids.difference(pd.Index(part.parcels["id"])).difference(others)
        del rows
        if len(others):
            is_other = part.parcels["id"].isin(others.tolist()).to_numpy()
            part = part.select(~is_other).between(date.min, day)
            left_out += len(others)
        if len(part):
            run.check_radiometry(part, file)
            parts.append(_decide_part(run, part, season, day))
        if len(unplaced):
            undecided = {"decision": "defer", "calibration": 0, "covered": False}
            parts.append(pd.DataFrame({"id": unplaced, **undecided}).astype({"decision": "string"}))
        for sensor, series in part.series.items():
            last_dates[sensor] = max(series.dates.max().item(), last_dates.get(sensor, date.min))
    if not last_dates:
        raise nothing_observed(file.path, season)
    if left_out:
        console.note(f"Leaving out {left_out:,} parcels that have rows of other seasons only.")
    return pd.concat(parts, ignore_index=True), last_dates


def _decide_part(run: CalibratedRun, table: ParcelTable, season: Season, day: date) -> pd.DataFrame:
    result = replay(run, table, season, day)
    names = np.array([*run.card.classes, None])
    latest = result.probabilities[:, -1]
    decisions = np.select([result.certified, result.accepted], DECISIONS[:2], DECISIONS[2])
    shifts = {position: _described(shift, season) for position, shift in result.shifts.items()}
    return table.parcels.filter(["id", "lon", "lat", "declared"]).assign(
        predicted=pd.array(names[np.where(result.observed, latest.argmax(1), -1)], "string"),
        confidence=np.where(result.observed, latest.max(1).astype(float).round(5), np.nan),
        decision=pd.array(decisions, "string"),
        accepted_class=pd.array(names[result.accepted_class], "string"),
        accepted_on=result.accepted_on,
        calibration=result.calibration,
        covered=result.covered,
        shift=pd.Series(result.calibration).map(shifts).astype("string"),
    )


def _described(shift: Shift, season: Season) -> str:
    checkpoint = season.checkpoints[shift.stage]
    days = f"up to {checkpoint}"
    if shift.stage:
        days = f"from {season.checkpoints[shift.stage - 1] + timedelta(days=1)} to {checkpoint}"
    return f"its {shift.sensor} values {days} are {shift.kind}"


def _check_declarations(run: CalibratedRun, rows: pd.DataFrame) -> Iterator[str]:
    """Adds `contradicts_declared`, which is empty unless an accepted crop can be compared."""
    declared = run.class_of(rows.declared)
    checked = (rows.decision == "accept").to_numpy(bool) & (declared >= 0)
    differs = declared != run.class_of(rows.accepted_class)
    rows["contradicts_declared"] = pd.arrays.BooleanArray(differs, ~checked)
    yield f"{rows['contradicts_declared'].sum():,} accepted parcels contradict their declared crop."
    unseen = sorted(set(rows.declared.loc[declared < 0].dropna()))
    if unseen:
        yield f"Declared crops that the run never saw are not checked: {', '.join(unseen[:20])}."


def _data_notes(
    run: CalibratedRun, rows: pd.DataFrame, last_dates: dict[str, date], season: Season, day: date
) -> Iterator[str]:
    reached = season.reached(day)
    last = max(last_dates.values())
    if not reached:
        yield (
            f"Nothing is accepted before the first checkpoint, {season.checkpoints[0]}. "
            f"For the season before, give --year {season.year - 1}."
        )
    elif last < reached[-1] - 2 * REVISIT:
        yield f"The last observation is of {last}. Add newer scenes to accept more."
    unobserved = rows.predicted.isna().sum()
    if unobserved:
        yield f"{unobserved:,} parcels have no observation of this season, and so no prediction."
    absent = [sensor for sensor in run.card.inputs.streams if sensor not in last_dates]
    if absent:
        yield f"The table has no {', '.join(absent)}, which the run was trained with."


def _bound_notes(
    run: CalibratedRun, rows: pd.DataFrame, season: Season, day: date
) -> Iterator[str]:
    reached = season.reached(day)
    for position in sorted(set(rows.calibration)):
        calibration = run.calibrations[position]
        own = rows.decision[(rows.calibration == position) & rows.covered]
        accepts = "accept" in set(own)
        if calibration.policy and not accepts:
            continue  # Its bound says nothing of these parcels.
        if 0 < len(own) < len(rows):
            yield f"For {len(own):,} of the parcels:"
        yield from calibration.lines()
        if accepts and len(reached) < len(calibration.sample_risk):
            yield (
                f"The bound is on all calls made by {calibration.scope.through}. Of those made by "
                f"{reached[-1]}, {calibration.sample_risk[len(reached) - 1]:.1%} were wrong in "
                f"calibration. To bound these alone, run `cube parcels calibrate --as-of {day}`."
            )


def _provisional_notes(run: CalibratedRun, rows: pd.DataFrame) -> Iterator[str]:
    calls = rows.loc[rows.decision == "provisional"]
    through = np.array([each.scope.through for each in run.calibrations], "M8[D]")
    in_scope = calls.covered & (calls.accepted_on <= through[calls.calibration])
    shifted = in_scope & calls["shift"].notna()
    unusual = in_scope & ~shifted
    for shift, count in calls.loc[shifted, "shift"].value_counts().items():
        yield (
            f"{count:,} calls are only provisional, because the table as a whole is unlike the "
            f"calibration's: {shift}. Check their scale, offset and band names, also on later "
            "dates. If they are right, calibrate on a labelled sample of this table."
        )
    if unusual.any():
        yield (
            f"{unusual.sum():,} calls are only provisional, because those parcels are unlike the "
            "calibration's: they have other sensors, far fewer dates or unusual values. If that "
            "is many, check the table, or calibrate on a labelled sample of them."
        )
    if not in_scope.all():
        yield (
            f"{(~in_scope).sum():,} calls are only provisional, because the run was not calibrated "
            "for their season, area or date. Give `cube parcels calibrate` a labelled sample from "
            "there."
        )
