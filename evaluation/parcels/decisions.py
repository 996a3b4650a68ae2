"""`cube parcels decide`"""

from collections.abc import Iterator
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
from rich.console import RenderableType

from ...cube.common import console
from ...cube.common.errors import CubeError
from ...cube.common.tables import parse_date
from ...cube.parcels.season import REVISIT, Season
from ...cube.parcels.table import ParcelTable, read_parts
from .calibrated_run import CalibratedRun, nothing_observed
from .decision_files import DECISIONS, check_destination, read_decisions, write_decisions
from .replay import replay

_LOCKED = ["decision", "accepted_class", "accepted_on"]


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
) -> DecisionReport:
    """Say which parcels can be called by a date, and as what.

    Parameters
    ----------
    run
        The folder that `cube parcels train` wrote.
    table
        The parcel table, as Parquet or CSV. It needs no labels.
    as_of
        Use nothing dated later. Parcels are accepted only at the checkpoints up to here.
    out
        The decisions: .parquet or .csv, or with geometry .gpkg or .geoparquet.
    previous
        Earlier decisions of this season, whose accepted classes carry forward unchanged.
    year
        The season, named after the year of its last checkpoint. Default: that of --as-of.
    overwrite
        Replace an existing file that holds anything else.
    """
    day, table, out = parse_date(as_of, "--as-of"), Path(table), Path(out)
    check_destination(out, table)
    opened = CalibratedRun.open(run)
    season = opened.season(year, day)
    earlier = read_decisions(Path(previous), season.year, day) if previous else None
    parts, latest = [], {}
    for part in read_parts(table, until=day):
        part = opened.in_season(part, season, day)
        parts.append(_decide_part(opened, part, season, day))
        for sensor, series in part.series.items():
            latest[sensor] = max(series.dates.max().item(), latest.get(sensor, date.min))
    if not latest:
        raise nothing_observed(table, season)
    rows = pd.concat(parts, ignore_index=True)
    notes = list(_notes(opened, rows, latest, season, day))
    if earlier is not None:
        rows = _carry_forward(rows, earlier, season.reached(day))
    if "declared" in rows:
        notes += _check_declarations(opened, rows)
    rows = rows.drop(columns=["calibration", "covered"]).assign(season=season.year, as_of=day)
    written = write_decisions(rows, table, out, overwrite)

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


def _decide_part(run: CalibratedRun, table: ParcelTable, season: Season, day: date) -> pd.DataFrame:
    result, names = replay(run, table, season, day), np.array([*run.card.classes, None])
    latest = result.probabilities[:, -1]
    decisions = np.select([result.certified, result.accepted], DECISIONS[:2], DECISIONS[2])
    return table.parcels.filter(["id", "lon", "lat", "declared"]).assign(
        predicted=pd.array(names[np.where(result.observed, latest.argmax(1), -1)], "string"),
        confidence=np.where(result.observed, latest.max(1).astype(float).round(5), np.nan),
        decision=pd.array(decisions, "string"),
        accepted_class=pd.array(names[result.accepted_class], "string"),
        accepted_on=result.accepted_on,
        calibration=result.calibration,
        covered=result.covered,
    )


def _carry_forward(
    rows: pd.DataFrame, earlier: pd.DataFrame, reached: tuple[date, ...]
) -> pd.DataFrame:
    """An acceptance stands for good. A provisional one stands until a calibration covers it."""
    place = pd.Index(rows.id.astype(str)).get_indexer(pd.Index(earlier.id.astype(str)))
    if (place < 0).all():
        raise CubeError("No parcel of --previous is in the table. Check that their ids agree.")
    gone, known, place = earlier.loc[place < 0], earlier.loc[place >= 0], place[place >= 0]
    now = rows.iloc[place]
    reviewed = now.covered.to_numpy() & (now.decision != "provisional").to_numpy()
    was = known.decision.to_numpy()
    stands = (was == "accept") | ((was == "provisional") & ~reviewed)
    if reached and "as_of" in known:
        # A new call is not backdated to a checkpoint at which the parcel was deferred.
        days = np.array(reached, "M8[D]")
        after = np.searchsorted(days, known.as_of.to_numpy("M8[D]"), side="right")
        soonest = days[np.minimum(after, len(days) - 1)]
        dated = np.maximum(now.accepted_on.to_numpy(), soonest)
        rows.loc[place[was == "defer"], "accepted_on"] = dated[was == "defer"]
    for column in _LOCKED:
        rows.loc[place[stands], column] = known[column].to_numpy()[stands]
    gone = gone.loc[gone.decision != "defer", ["id", *_LOCKED]]
    return pd.concat([rows, gone], ignore_index=True) if len(gone) else rows


def _check_declarations(run: CalibratedRun, rows: pd.DataFrame) -> Iterator[str]:
    """Adds `contradicts_declared`, which is empty where there is nothing to compare."""
    declared = run.class_of(rows.declared)
    accepted = (rows.decision == "accept").to_numpy()
    differs = accepted & (declared != run.class_of(rows.accepted_class))
    rows["contradicts_declared"] = pd.arrays.BooleanArray(differs, declared < 0)
    yield f"{rows['contradicts_declared'].sum():,} accepted parcels contradict their declared crop."
    if unseen := sorted(set(rows.declared.loc[declared < 0].dropna())):
        yield f"Declared crops that the run never saw are not checked: {', '.join(unseen[:20])}."


def _notes(
    run: CalibratedRun, rows: pd.DataFrame, latest: dict[str, date], season: Season, day: date
) -> Iterator[str]:
    reached, last = season.reached(day), max(latest.values())
    if not reached:
        yield (
            f"Nothing is accepted before the first checkpoint, {season.checkpoints[0]}. "
            f"For the season before, give --year {season.year - 1}."
        )
    elif last < reached[-1] - 2 * REVISIT:
        yield f"The last observation is of {last}. Add newer scenes to accept more."
    if unobserved := rows.predicted.isna().sum():
        yield f"{unobserved:,} parcels have no observation yet, and so no prediction."
    if absent := [sensor for sensor in run.card.inputs.streams if sensor not in latest]:
        yield f"The table has no {', '.join(absent)}, which the run was trained with."
    for at in sorted(set(rows.calibration)):
        calibration = run.calibrations[at]
        own = rows.decision[(rows.calibration == at) & rows.covered]
        if own.empty and calibration.policy:
            continue  # It only stood in, so its bound says nothing of these parcels.
        if 0 < len(own) < len(rows):
            yield f"For {len(own):,} of the parcels:"
        yield from calibration.lines()
        if 0 < len(reached) < len(calibration.sample_risk) and "accept" in set(own):
            yield (
                f"The bound is on all calls made by {calibration.scope.through}. Of those made by "
                f"{reached[-1]}, {calibration.sample_risk[len(reached) - 1]:.1%} were wrong in "
                f"calibration. To bound these alone, run `cube parcels calibrate --as-of {day}`."
            )
    if (rows.decision == "provisional").any():
        yield (
            "Provisional calls carry no bound: no calibration covers their season, area, sensors "
            "and checkpoint. Give `cube parcels calibrate` a labelled sample from there."
        )
