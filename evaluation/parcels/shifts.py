"""Whether a table as a whole is shifted against a calibration's sample.

A mild fault, such as a wrong scale, leaves some parcels within the sample's range, and those are
called wrongly more often. But it moves all parcels the same way. So each is compared with the
sample's parcels of the crop that the model sees in it, and their median difference is tested.
A table of one crop or of one farm then passes.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel, ConfigDict

from ...cube.parcels.columns import POLARISATION_DIFFERENCE
from .likeness import Signatures, sample_core

_FEWEST_IN_SAMPLE = 10
_FEWEST_IN_TABLE = 5
_USUAL_BAND_SHARE = 0.9
_EXTREME_QUANTILE = 0.995
# In standard deviations of the sample.
_LIMIT = 1.0
_MORE_FOR_ONE_CROP = 1.0
_LEAST_EXTREME = 3.5
_UNSHIFTED = 0.5
_ANY_DIRECTION = 0.8


class Shift(NamedTuple):
    sensor: str
    stage: int
    kind: str
    """As in "its values are too high"."""


class Compared(NamedTuple):
    """A table's parcels at one checkpoint."""

    signatures: Signatures
    predicted: np.ndarray
    like: np.ndarray
    """Whether each passes the tests for a single parcel."""
    crops: np.ndarray
    """The latest predictions: early in the season one crop may look like several."""
    places: np.ndarray


class TypicalValues(BaseModel):
    """Of one sensor in a sample, between one checkpoint and the one before."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    sensor: str
    stage: int
    bands: list[int]
    """Positions among the bands that the run reads."""
    by_class: dict[int, list[float]]
    """The medians of the parcels that are predicted as each class."""
    whitening: list[list[float]]
    """Turns a difference from those medians into standard deviations."""
    extreme: float = _LEAST_EXTREME
    """How far the sample's darkest or brightest parcels lie off, such as flooded ones."""

    def shift(self, parcels: Compared) -> Shift | None:
        """How these parcels are shifted, if they are."""
        rows, by_offset, by_scale, by_any = self._scores(parcels.signatures, parcels.predicted)
        if len(rows) < _FEWEST_IN_TABLE:
            return None
        # The more crops and places there are, the less they can all differ alike by nature.
        limit = _LIMIT + _MORE_FOR_ONE_CROP / _effective_count(parcels.crops[rows])
        limit += self.extreme / np.sqrt(_effective_count(parcels.places[rows]))
        # The direction of the mean is picked after the fact, and from more with each band.
        choice_of_directions = max(_ANY_DIRECTION * np.sqrt(len(self.bands)), 1)
        signs = {
            "too high": by_offset,
            "too low": -by_offset,
            "too far from zero": by_scale,
            "too near zero": -by_scale,
            "unusual in some bands": by_any / choice_of_directions,
        }
        for kind, scores in signs.items():
            if np.median(scores) > limit and not _is_unshifted(scores[parcels.like[rows]]):
                return Shift(self.sensor, self.stage, kind)
        return None

    def with_extreme(self, signatures: Signatures, predicted: np.ndarray) -> TypicalValues:
        """With the `extreme` of this sample."""
        _, by_offset, by_scale, _ = self._scores(signatures, predicted)
        extremes = np.quantile(np.abs([by_offset, by_scale]), _EXTREME_QUANTILE, axis=1)
        extreme = round(max(float(extremes.max()), _LEAST_EXTREME), 3)
        return self.model_copy(update={"extreme": extreme})

    def _scores(self, signatures: Signatures, predicted: np.ndarray) -> tuple[np.ndarray, ...]:
        """The parcels that can be compared, and how far each lies off in three directions.

        Those are the directions of an offset, of a scale, and of the parcels' mean difference.
        """
        values = signatures.recent_mean(self.stage)[:, self.bands]
        rows = np.flatnonzero(np.isfinite(values).all(1) & np.isin(predicted, list(self.by_class)))
        medians = np.zeros((max(self.by_class) + 1, len(self.bands)))
        medians[list(self.by_class)] = list(self.by_class.values())
        typical = medians[predicted[rows]]
        whitening = np.array(self.whitening)
        differences = (values[rows] - typical) @ whitening
        # An offset cancels in a difference of bands.
        offset = np.array(signatures.bands)[self.bands] != POLARISATION_DIFFERENCE
        directions = (offset @ whitening, typical @ whitening, differences.sum(0))
        return rows, *(_along(differences, direction) for direction in directions)


def typical_values(signatures: Signatures, predicted: np.ndarray) -> Iterator[TypicalValues]:
    """Of a sample, for each checkpoint and sensor. `predicted` is shaped (parcel, checkpoint)."""
    for stage, classes in enumerate(predicted.T):
        means = signatures.recent_mean(stage)
        for sensor in dict.fromkeys(signatures.sensors):
            measured = np.isfinite(means) & (np.array(signatures.sensors) == sensor)
            observed = np.count_nonzero(measured.any(1))
            bands = np.flatnonzero(measured.sum(0) > _USUAL_BAND_SHARE * observed)
            complete = measured[:, bands].all(1)
            usual = np.flatnonzero(np.bincount(classes[complete]) >= _FEWEST_IN_SAMPLE).tolist()
            if not bands.size or not usual:
                continue
            groups = {each: means[complete & (classes == each)][:, bands] for each in usual}
            medians = {each: np.median(groups[each], 0).astype(float) for each in usual}
            differences = np.concatenate([groups[each] - medians[each] for each in usual])
            typical = TypicalValues(
                sensor=sensor,
                stage=stage,
                bands=bands.tolist(),
                by_class={each: medians[each].round(3).tolist() for each in usual},
                whitening=sample_core(differences).whitening.tolist(),
            )
            yield typical.with_extreme(signatures, classes)


def _effective_count(groups: np.ndarray) -> float:
    """How many groups of equal size would be as mixed."""
    sizes = np.unique(groups, return_counts=True)[1]
    return float(sizes.sum() ** 2 / np.square(sizes).sum())


def _along(differences: np.ndarray, direction: np.ndarray) -> np.ndarray:
    length = np.linalg.norm(direction, axis=-1).clip(min=1e-9)
    return (differences * direction).sum(-1) / length


def _is_unshifted(scores_of_usual_parcels: np.ndarray) -> bool:
    """If so, the fault lies in the other parcels alone, whose calls are provisional already."""
    enough = len(scores_of_usual_parcels) >= _FEWEST_IN_TABLE
    return enough and bool(np.median(scores_of_usual_parcels) < _UNSHIFTED)
