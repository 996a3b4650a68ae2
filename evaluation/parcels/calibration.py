"""A calibration: temperatures and thresholds, with the season and area where its bound holds."""

import math
from collections.abc import Callable, Iterator
from datetime import date
from typing import Annotated, NamedTuple

import numpy as np
import pandas as pd
from pydantic import BaseModel, ConfigDict, Field, WrapSerializer, field_validator

from ...cube.common.errors import CubeError
from ...cube.parcels.area import Area
from ...cube.parcels.blocks import spatial_blocks
from .likeness import Profile, Signatures, usual_profiles
from .policy import (
    Choice,
    Rule,
    Sample,
    choose,
    fewest_acceptances,
    more_labels_needed,
    risk_by_checkpoint,
)
from .probability import calibrated
from .shifts import Compared, Shift, TypicalValues, typical_values

# Parcels in one square of this side are of one place. A small area gets smaller squares.
_PLACE_KM = 5.0
_PLACES_IN_AREA = 100


class Control(BaseModel):
    """At most `risk` of the accepted parcels may be wrong, in all but `alpha` of calibrations."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    rule: Rule = "cluster"
    risk: float = Field(default=0.05, ge=0.0001, lt=1)
    alpha: float = Field(default=0.05, ge=1e-6, lt=0.5)
    block_km: float | None = Field(default=None, ge=0.01)

    @field_validator("risk", mode="before")
    @classmethod
    def _not_percent(cls, risk: object) -> object:
        if isinstance(risk, int | float) and 1 <= risk < 100:
            raise CubeError(f"The risk is a share. For {risk:g}%, give --risk {risk / 100:g}.")
        return risk


class ParcelEvidence(NamedTuple):
    """What a run makes of each parcel at each checkpoint, before any calibration."""

    logits: np.ndarray
    """(parcel, checkpoint, class)"""
    observations: np.ndarray
    bins: np.ndarray
    """The quartile of the number of usable optical dates."""
    signatures: Signatures

    def of(self, parcels: np.ndarray) -> ParcelEvidence:
        """For some of the parcels."""
        arrays = (self.logits, self.observations, self.bins)
        return ParcelEvidence(
            *(array[parcels] for array in arrays), signatures=self.signatures[parcels]
        )

    def confidence(self, probabilities: np.ndarray) -> np.ndarray:
        """The score that thresholds apply to: zero with nothing new since the last checkpoint."""
        return probabilities.max(-1) * (np.diff(self.observations, prepend=0) > 0)


class Scope(BaseModel):
    """Where a calibration's sample came from."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    season: int
    through: date
    sensors: tuple[str, ...]
    area: Area


class Calibration(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    scope: Scope
    control: Control
    temperatures: tuple[float, ...]
    parcels: int
    blocks: int
    policy: Choice | None
    more_labels: int | None
    sample_risk: tuple[float, ...]
    """The share wrong among the sample's acceptances by each checkpoint."""
    profiles: list[list[Profile]] | None = None
    """The sample's usual kinds of parcel at each checkpoint. Format 1 recorded none."""
    typical_values: list[TypicalValues] = []

    @classmethod
    def without_sample(
        cls, *, temperatures: tuple[float, ...], scope: Scope, control: Control
    ) -> Calibration:
        """Where no label was held back: it gives confidences, but accepts nothing."""
        return cls(
            scope=scope,
            control=control,
            temperatures=temperatures,
            parcels=0,
            blocks=0,
            policy=None,
            more_labels=None,
            sample_risk=(),
        )

    @classmethod
    def fit(
        cls,
        evidence: ParcelEvidence,
        labels: np.ndarray,
        blocks: np.ndarray,
        *,
        temperatures: tuple[float, ...],
        scope: Scope,
        control: Control,
    ) -> Calibration:
        """Choose thresholds on parcels that fitted neither the model nor the temperatures."""
        names, blocks = np.unique(blocks, return_inverse=True)
        predicted = evidence.logits.argmax(-1)
        wrong = predicted != labels[:, None]
        stages = wrong.shape[1]
        probabilities = calibrated(evidence.logits, np.array(temperatures[:stages]))
        profiles = [usual_profiles(evidence.signatures[:, stage]) for stage in range(stages)]
        like = _any_profile(profiles, Profile.holds, evidence.signatures)
        sample = Sample(evidence.confidence(probabilities), wrong, evidence.bins, blocks, like)
        target = (control.rule, control.risk, control.alpha)
        policy = choose(sample, *target)
        return cls(
            scope=scope,
            control=control,
            temperatures=temperatures,
            parcels=len(labels),
            blocks=len(names),
            policy=policy,
            sample_risk=risk_by_checkpoint(sample, policy) if policy else (),
            more_labels=None if policy else more_labels_needed(sample, *target),
            profiles=profiles,
            typical_values=list(typical_values(evidence.signatures, predicted)),
        )

    def knows_bands(self, signatures: Signatures) -> np.ndarray:
        """(parcel, stage): whether the parcel's sensors and bands are usual in the sample."""
        if self.profiles is None:
            return signatures.have_sensors(self.scope.sensors)
        return _any_profile(self.profiles, Profile.has_bands, signatures)

    def resembles(self, signatures: Signatures) -> np.ndarray:
        """`knows_bands`, and also whether the parcel's dates and values are like the sample's."""
        if self.profiles is None:
            return self.knows_bands(signatures)
        return _any_profile(self.profiles, Profile.holds, signatures)

    def shift(
        self, evidence: ParcelEvidence, parcels: pd.DataFrame, judged: np.ndarray, like: np.ndarray
    ) -> Shift | None:
        """The first shift of these parcels against the sample. The masks are (parcel, stage)."""
        side_km = min(math.sqrt(self.scope.area.square_km / _PLACES_IN_AREA), _PLACE_KM)
        places = spatial_blocks(parcels, side_km)[0]
        predicted = evidence.logits.argmax(-1)
        for typical in self.typical_values:
            stage = typical.stage
            if stage >= judged.shape[1]:
                break
            own = judged[:, stage]
            compared = Compared(
                signatures=evidence.signatures[own],
                predicted=predicted[own, stage],
                like=like[own, stage],
                crops=predicted[own, -1],
                places=places[own],
            )
            shift = typical.shift(compared)
            if shift:
                return shift
        return None

    def lines(self, *, in_force: bool = True) -> Iterator[str]:
        """What the calibration found, and what to do if no threshold passed."""
        control = self.control
        policy = self.policy
        target = f"{100 * control.risk:g}%"
        fewest = fewest_acceptances(control.rule, control.risk, control.alpha)
        sample = (
            f"{self.parcels:,} parcels in {self.blocks:,} blocks, season {self.scope.season} "
            f"up to {self.scope.through}"
        )
        if policy:
            thresholds = policy.thresholds if control.rule == "four-bin" else policy.thresholds[:1]
            shown = "/".join(f"{threshold:.2f}" for threshold in thresholds)
            yield (
                f"Calibrated on {sample}: a confidence of {shown} accepts "
                f"{policy.accepted / self.parcels:.0%} of them, {policy.errors:,} wrongly. So by "
                f"that day at most {policy.bound:.1%} of accepted crops are wrong "
                f"(the bound is {target})."
            )
            return
        if not self.parcels:
            yield (
                f"No labels of season {self.scope.season} were left to measure the errors, so "
                "parcels get a predicted class but are deferred. To accept some, give `cube "
                f"parcels calibrate` at least {fewest:,} new labelled parcels, over many blocks."
            )
            return
        outcome = ", so every parcel there is deferred" if in_force else ""
        yield f"No threshold keeps wrong calls under {target} on {sample}{outcome}."
        if self.more_labels:
            yield (
                f"About {self.more_labels:,} more labelled parcels, in new blocks like these, "
                "would do if the model calls them as well as it does these. Give them all to "
                "`cube parcels calibrate`, or raise its --risk."
            )
        else:
            yield (
                f"It takes at least {fewest:,} labelled parcels, over many blocks, that the model "
                "calls confidently and correctly. These calls are too few, or too often wrong, to "
                "say how many more labels that means. Wait for a later checkpoint, train on more "
                "labels from there, or raise --risk."
            )


ReportedCalibration = Annotated[
    Calibration, WrapSerializer(lambda calibration, dump: _without_values(dump(calibration)))
]
"""For reports, which leave out the long lists of numbers."""


def _without_values(fields: dict[str, object]) -> dict[str, object]:
    long_lists = ("profiles", "typical_values")
    return {name: value for name, value in fields.items() if name not in long_lists}


def _any_profile(
    profiles: list[list[Profile]],
    test: Callable[[Profile, Signatures], np.ndarray],
    signatures: Signatures,
) -> np.ndarray:
    """(parcel, stage). The last checkpoint's profiles serve any later stage."""
    parcels, stages, _ = signatures.counts.shape
    passes = np.zeros((parcels, stages), bool)
    for stage in range(stages):
        for profile in profiles[min(stage, len(profiles) - 1)]:
            passes[:, stage] |= test(profile, signatures[:, stage])
    return passes
