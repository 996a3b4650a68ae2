"""`cube parcels calibrate`"""

from collections.abc import Iterator
from datetime import date
from pathlib import Path

import numpy as np

from ...cube.common.console import Report, note
from ...cube.common.errors import CubeError
from ...cube.common.recipes import merged, validated
from ...cube.parcels.area import Area
from ...cube.parcels.blocks import assign_blocks, spatial_blocks
from ...cube.parcels.reading import ParcelFile
from ...cube.parcels.season import Season
from ...cube.parcels.table import ParcelTable
from .calibrated_run import FITTED_ROLES, SAMPLE_ROLES, CalibratedRun
from .calibration import Calibration, Control, ParcelEvidence, ReportedCalibration, Scope
from .policy import Rule
from .probability import fit_temperatures

# A sample from elsewhere gives up a share of its blocks to new temperatures, if it can spare them.
TEMPERATURE_SHARE = 0.2
_ENOUGH_PARCELS = 750
_ENOUGH_BLOCKS = 40


class CalibrationReport(Report):
    run: Path
    calibration: ReportedCalibration
    saved: bool
    earlier_bound_through: date | None
    """How far the bound reached that these parcels were under before, if there was one."""

    def lines(self) -> Iterator[str]:
        calibration = self.calibration
        earlier = self.earlier_bound_through
        through = calibration.scope.through
        yield from calibration.lines(in_force=self.saved)
        if not self.saved:
            yield (
                f"Nothing is saved. These parcels already bound all calls made by {earlier}, and "
                f"that stands. The calls made by {through} have no bound of their own."
            )
            return
        way_back = "To go back, calibrate again on the earlier table, with the earlier options."
        if earlier and not calibration.policy:
            yield f"The earlier calibration no longer applies there, on any date. {way_back}"
        elif earlier and earlier > through:
            yield (
                f"This replaces a bound that reached {earlier}, so calls there after {through} "
                f"are provisional until you calibrate a later date. {way_back}"
            )
        yield f"Saved in {self.run}."


def calibrate(
    run: str | Path,
    table: str | Path,
    *,
    as_of: str | date | None = None,
    year: int | None = None,
    risk: float | None = None,
    rule: Rule | None = None,
    block_km: float | None = None,
    offset: int | None = None,
    layer: str | None = None,
    where: str | None = None,
    encoding: str | None = None,
    device: str | None = None,
) -> CalibrationReport:
    """Let a run accept parcels of another season or area, from a labelled sample of it.

    The newest calibration that covers a parcel decides it, at every date. Earlier ones serve the
    other seasons and areas.

    Parameters
    ----------
    run
        The folder that `cube parcels train` wrote.
    table
        A parcel table whose labelled parcels are a random sample, of parcels or of whole blocks.
    as_of
        Use nothing dated later, and calibrate the checkpoints up to here. Default: all there is.
    year
        The season, named after the year of its last checkpoint. Default: from the dates.
    risk
        The largest share of accepted parcels that may be wrong. Default: as in training.
    rule
        How thresholds are chosen. Only the cluster rules allow for errors that cluster in space.
    block_km
        The side of the spatial blocks. Default: as in training.
    offset
        What was added to the table's reflectance, in counts: 0 or 1000.
    """
    opened = CalibratedRun.open(run, device)
    given = {"risk": risk, "rule": rule, "block_km": block_km}
    control = validated(Control, merged(dict(opened.calibrations[0].control), given))
    file = ParcelFile.at(table, layer, where, encoding, offset)
    labelled, season, day = opened.labelled(file, as_of, year)

    roles = opened.roles(labelled, season)
    usable = _usable(roles, opened, file)
    # Sized on the whole table, as in training: a subset alone would get smaller blocks.
    blocks = spatial_blocks(labelled.parcels, control.block_km)[0][usable]
    sample = opened.in_season(labelled.select(usable), season, day)
    roles = roles[usable]

    reached = season.reached(day)
    evidence = opened.evidence(sample, season, reached)
    labels = opened.labels(sample)
    trained = _training_calibration(opened, sample, season)
    temperatures = opened.calibrations[0].temperatures
    rest = np.ones(len(sample), bool)
    if trained is None and len(sample) >= _ENOUGH_PARCELS and len(set(blocks)) >= _ENOUGH_BLOCKS:
        rest = assign_blocks(blocks, [TEMPERATURE_SHARE, 1 - TEMPERATURE_SHARE], seed=0) > 0
        spared = evidence.of(~rest)
        fitted = fit_temperatures(spared.logits, labels[~rest], spared.observations)
        temperatures = fitted + temperatures[len(reached) :]
        note(f"Rescaled confidences on {np.sum(~rest):,} parcels. The rest choose the threshold.")

    area = Area.around(sample.parcels)
    if trained and 0 < trained.parcels <= np.sum(roles == "calibration"):
        # Training's sample is a random draw from its whole table, and still stands for all of it.
        area = trained.scope.area
    scope = Scope(season=season.year, through=reached[-1], sensors=(*sample.series,), area=area)
    calibration = Calibration.fit(
        evidence.of(rest),
        labels[rest],
        blocks[rest],
        temperatures=temperatures,
        scope=scope,
        control=control,
    )

    new = ~np.isin(roles, SAMPLE_ROLES)
    earlier, all_covered = _in_force(opened, sample, season, evidence)
    saved = bool(new.any() or not all_covered or not _only_cut_short(calibration, earlier))
    if saved:
        opened.add(calibration, sample.parcels.loc[new])
    bounded_through = [each.scope.through for each in earlier if each.policy]
    return CalibrationReport(
        run=opened.folder,
        calibration=calibration,
        saved=saved,
        earlier_bound_through=max(bounded_through, default=None),
    )


def _usable(roles: np.ndarray, run: CalibratedRun, file: ParcelFile) -> np.ndarray:
    """Never the parcels that fitted the model; those kept for testing only if there is no other."""
    usable = np.isin(roles, ("", *SAMPLE_ROLES))
    if not usable.any():
        usable = ~np.isin(roles, FITTED_ROLES)
    if not usable.any():
        raise CubeError(
            f"{run.folder} was fitted on every labelled parcel of {file.path}. Give new ones."
        )
    if not usable.all():
        note(f"Leaving out {np.sum(~usable):,} parcels that training used or kept for testing.")
    return usable


def _training_calibration(
    run: CalibratedRun, sample: ParcelTable, season: Season
) -> Calibration | None:
    """The one that training made for this season, if the sample lies in its area."""
    for calibration in run.calibrations[: len(run.card.seasons)]:
        scope = calibration.scope
        if scope.season == season.year and scope.area.holds(sample.parcels).all():
            return calibration
    return None


def _in_force(
    run: CalibratedRun, sample: ParcelTable, season: Season, evidence: ParcelEvidence
) -> tuple[list[Calibration], bool]:
    """The calibrations that cover parcels of the sample until now, and whether they cover all."""
    chosen, covered = run.deciding(sample, season, evidence)
    positions = np.unique(chosen[covered, -1])
    return [run.calibrations[position] for position in positions], bool(covered.all())


def _only_cut_short(calibration: Calibration, earlier: list[Calibration]) -> bool:
    """Fewer checkpoints mean fewer calls to count, so failing then says nothing against a bound."""
    return calibration.policy is None and all(
        each.policy
        and each.control == calibration.control
        and each.scope.sensors == calibration.scope.sensors
        and each.scope.through > calibration.scope.through
        for each in earlier
    )
