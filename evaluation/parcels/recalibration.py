"""`cube parcels calibrate`"""

from collections.abc import Iterator
from datetime import date
from pathlib import Path

import numpy as np

from ...cube.common.console import Report, note
from ...cube.common.errors import CubeError
from ...cube.common.recipes import load_recipe, merged
from ...cube.parcels.area import Area
from ...cube.parcels.blocks import assign_blocks, spatial_blocks
from .calibrated_run import FITTED_ROLES, SAMPLE_ROLES, CalibratedRun
from .calibration import Calibration, Control, Scope
from .policy import Rule

# A sample from elsewhere gives up a share of its blocks to new temperatures, if it can spare them.
TEMPERATURE_SHARE = 0.2
_ENOUGH_PARCELS, _ENOUGH_BLOCKS = 750, 40


class CalibrationReport(Report):
    run: Path
    calibration: Calibration
    saved: bool
    earlier_bound_through: date | None
    """How far the bound reached that these parcels were under before, if there was one."""

    def lines(self) -> Iterator[str]:
        calibration, earlier = self.calibration, self.earlier_bound_through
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
            yield f"This withdraws the earlier bound there, at every date. {way_back}"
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
) -> CalibrationReport:
    """Bound a run's risk for another season or area, from a labelled sample of it.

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
    """
    opened = CalibratedRun.open(run)
    trained = opened.calibrations[0]
    given = {"risk": risk, "rule": rule, "block_km": block_km}
    control = load_recipe(Control, None, Path(), merged(dict(trained.control), given))
    parcels, season, day = opened.labelled(table, as_of, year)
    roles = opened.roles(parcels, season)
    fresh = np.isin(roles, ("", *SAMPLE_ROLES))
    usable = fresh if fresh.any() else ~np.isin(roles, FITTED_ROLES)
    if not usable.any():
        raise CubeError(f"{run} was fitted on every labelled parcel of {table}. Give new ones.")
    if not usable.all():
        note(f"Leaving out {np.sum(~usable):,} parcels that training used or kept for testing.")
    # Sized on the whole table, as in training: a subset alone would get smaller blocks.
    blocks = spatial_blocks(parcels.parcels, control.block_km)[0][usable]
    parcels, roles = opened.in_season(parcels.select(usable), season, day), roles[usable]
    reached, labels = season.reached(day), opened.labels(parcels)
    evidence = opened.evidence(parcels, season, reached)

    temperatures, rest = trained.temperatures, np.ones(len(parcels), bool)
    at_home = (
        season.year == trained.scope.season and trained.scope.area.holds(parcels.parcels).all()
    )
    if not at_home and len(parcels) >= _ENOUGH_PARCELS and len(set(blocks)) >= _ENOUGH_BLOCKS:
        rest = assign_blocks(blocks, [TEMPERATURE_SHARE, 1 - TEMPERATURE_SHARE], seed=0) > 0
        temperatures = evidence.of(~rest).temperatures(labels[~rest]) + temperatures[len(reached) :]
        note(f"Fitted new temperatures on {np.sum(~rest):,} parcels, and thresholds on the rest.")
    # Training's sample is a random draw from its whole table, and so still stands for all of it.
    whole_draw = at_home and np.sum(roles == "calibration") >= trained.parcels
    area = trained.scope.area if whole_draw else Area.around(parcels.parcels)
    scope = Scope(season=season.year, through=reached[-1], sensors=(*parcels.series,), area=area)
    calibration = Calibration.fit(
        evidence.of(rest),
        labels[rest],
        blocks[rest],
        temperatures=temperatures,
        scope=scope,
        control=control,
    )
    chosen, covered = opened.deciding(parcels, season)
    earlier = [opened.calibrations[at] for at in np.unique(chosen[covered])]
    new = ~np.isin(roles, SAMPLE_ROLES)
    only_cut_short = (
        not new.any()
        and covered.all()
        and all(
            c.policy and c.control == control and c.scope.through > reached[-1] for c in earlier
        )
    )
    # Fewer checkpoints mean fewer calls to count, so such a failure is no evidence against a bound.
    if saved := calibration.policy is not None or not only_cut_short:
        opened.add(calibration, parcels.parcels.loc[new])
    return CalibrationReport(
        run=opened.folder,
        calibration=calibration,
        saved=saved,
        earlier_bound_through=max((c.scope.through for c in earlier if c.policy), default=None),
    )
