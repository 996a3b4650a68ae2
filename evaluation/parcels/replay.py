"""Taking parcels through the checkpoints of a season."""

from dataclasses import dataclass, field
from datetime import date

import numpy as np

from ...cube.parcels.season import Season
from ...cube.parcels.table import ParcelTable
from .calibrated_run import CalibratedRun
from .policy import NEVER, first_acceptance, locked
from .probability import calibrated
from .shifts import Shift


@dataclass(frozen=True)
class Replay:
    checkpoints: tuple[date, ...]
    """Those reached."""
    probabilities: np.ndarray
    """(parcel, stage, class): at each checkpoint reached, and last as of the date."""
    observed: np.ndarray
    first: np.ndarray
    """The checkpoint of each parcel's acceptance, or NEVER."""
    calibration: np.ndarray
    """Which of the run's calibrations decided each parcel."""
    covered: np.ndarray
    """Whether that calibration is of the parcel's season and area."""
    certified: np.ndarray
    """Whether the parcel is accepted under the bound, and not just provisionally."""
    shifts: dict[int, Shift] = field(default_factory=dict)
    """By calibration: how the parcels that it decides are shifted against its sample, if at all."""

    @property
    def accepted(self) -> np.ndarray:
        return self.first != NEVER

    @property
    def accepted_class(self) -> np.ndarray:
        return np.where(self.accepted, locked(self.probabilities, self.first).argmax(-1), -1)

    @property
    def accepted_on(self) -> np.ndarray:
        return np.array([*self.checkpoints, None], "M8[D]")[self.first]


def replay(run: CalibratedRun, table: ParcelTable, season: Season, as_of: date) -> Replay:
    """Call each parcel at the first checkpoint where it is sure enough, and lock its class."""
    reached = season.reached(as_of)
    evidence = run.evidence(table, season, [*reached, as_of])
    chosen, covered = run.deciding(table, season, evidence)
    # The date itself takes the temperature of the last checkpoint before it.
    checkpoint_of = np.minimum(np.arange(len(reached) + 1), max(len(reached) - 1, 0))
    temperatures = np.ones(chosen.shape)
    thresholds = np.full(chosen.shape, np.inf)
    bounded = np.zeros(chosen.shape, bool)
    shifts = {}
    for position in np.unique(chosen).tolist():
        calibration = run.calibrations[position]
        own = chosen == position
        np.copyto(temperatures, np.array(calibration.temperatures)[checkpoint_of], where=own)
        if calibration.policy:
            np.copyto(thresholds, np.array(calibration.policy.thresholds)[evidence.bins], where=own)
            in_time = checkpoint_of < len(season.reached(calibration.scope.through))
            judged = own & in_time & covered[:, None]
            like = calibration.resembles(evidence.signatures)
            shift = calibration.shift(evidence, table.parcels, judged[:, :-1], like)
            if shift:
                # The calls before it lose the bound too, which is on all calls together.
                shifts[position] = shift
            else:
                bounded |= judged & like
    thresholds[:, -1] = np.inf  # Nothing is called between checkpoints.

    probabilities = calibrated(evidence.logits, temperatures)
    first = first_acceptance(evidence.confidence(probabilities), thresholds)
    return Replay(
        checkpoints=reached,
        probabilities=probabilities.astype(np.float32),
        observed=evidence.observations[:, -1] > 0,
        first=first,
        calibration=locked(chosen, first),
        covered=covered,
        certified=(first != NEVER) & locked(bounded, first),
        shifts=shifts,
    )
