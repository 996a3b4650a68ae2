"""Taking parcels through the checkpoints of a season."""

from dataclasses import dataclass
from datetime import date

import numpy as np

from ...cube.parcels.season import Season
from ...cube.parcels.table import ParcelTable
from .calibrated_run import CalibratedRun
from .policy import NEVER, first_acceptance, locked
from .probability import calibrated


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
    """Whether that calibration is of the parcel's season, area and sensors."""
    certified: np.ndarray
    """Whether the parcel is accepted under the bound, and not just provisionally."""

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
    """Accept each parcel at the first checkpoint where it is sure enough, and lock its class."""
    reached = season.reached(as_of)
    evidence = run.evidence(table, season, [*reached, as_of])
    chosen, covered = run.deciding(table, season)
    probabilities = np.empty(evidence.logits.shape, np.float32)
    first, certified = np.full(len(table), NEVER), np.zeros(len(table), bool)
    stages = [*range(len(reached)), max(len(reached) - 1, 0)]
    for at in np.unique(chosen).tolist():
        calibration, rows = run.calibrations[at], chosen == at
        temperatures = np.array(calibration.temperatures)[stages]
        probabilities[rows] = calibrated(evidence.logits[rows], temperatures)
        if calibration.policy:
            own = evidence.of(rows).first(len(reached))
            thresholds = np.array(calibration.policy.thresholds)[own.bins]
            first[rows] = first_acceptance(own.confidence(calibration.temperatures), thresholds)
            certified[rows] = first[rows] < len(season.reached(calibration.scope.through))
    certified &= covered & (first != NEVER)
    observed = evidence.observations[:, -1] > 0
    return Replay(reached, probabilities, observed, first, chosen, covered, certified)
