"""A calibration: temperatures and thresholds, with the season and area where its bound holds."""

from collections.abc import Iterator
from datetime import date
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, field_validator

from ...cube.common.errors import CubeError
from ...cube.parcels.area import Area
from .policy import (
    Choice,
    Rule,
    Sample,
    choose,
    fewest_acceptances,
    more_labels_needed,
    risk_by_checkpoint,
)
from .probability import calibrated, fit_temperature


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


class Evidence(NamedTuple):
    """What a run makes of each parcel at each checkpoint, before any calibration."""

    logits: np.ndarray
    """(parcel, checkpoint, class)"""
    observations: np.ndarray
    bins: np.ndarray

    def of(self, parcels: np.ndarray) -> "Evidence":
        return Evidence(*(part[parcels] for part in self))

    def first(self, checkpoints: int) -> "Evidence":
        return Evidence(*(part[:, :checkpoints] for part in self))

    def temperatures(self, labels: np.ndarray) -> tuple[float, ...]:
        pairs = zip(self.logits.swapaxes(0, 1), self.observations.T > 0, strict=True)
        return tuple(fit_temperature(logits[seen], labels[seen]) for logits, seen in pairs)

    def confidence(self, temperatures: tuple[float, ...]) -> np.ndarray:
        """The score that thresholds apply to: zero with nothing new since the last checkpoint."""
        best = calibrated(self.logits, np.array(temperatures[: self.logits.shape[1]])).max(-1)
        return best * (np.diff(self.observations, prepend=0) > 0)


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

    @classmethod
    def fit(
        cls,
        evidence: Evidence,
        labels: np.ndarray,
        blocks: np.ndarray,
        *,
        temperatures: tuple[float, ...],
        scope: Scope,
        control: Control,
    ) -> "Calibration":
        """Choose thresholds on parcels that fitted neither the model nor the temperatures."""
        names, blocks = np.unique(blocks, return_inverse=True)
        wrong = evidence.logits.argmax(-1) != labels[:, None]
        sample = Sample(evidence.confidence(temperatures), wrong, evidence.bins, blocks)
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
        )

    def lines(self, *, in_force: bool = True) -> Iterator[str]:
        control, policy = self.control, self.policy
        sample = (
            f"{self.parcels:,} parcels in {self.blocks:,} blocks, season {self.scope.season} "
            f"up to {self.scope.through}"
        )
        if policy:
            shown = policy.thresholds if control.rule == "four-bin" else policy.thresholds[:1]
            yield (
                f"Calibrated on {sample}. Confidence {'/'.join(f'{t:.2f}' for t in shown)} accepts "
                f"{policy.accepted / self.parcels:.0%} of them with {policy.errors:,} errors; the "
                f"{control.rule} rule bounds the risk of all calls made by then at "
                f"{policy.bound:.1%}, within the target of {100 * control.risk:g}%."
            )
            return
        outcome = ", so every parcel there is deferred" if in_force else ""
        yield f"No threshold keeps the risk within {100 * control.risk:g}% on {sample}{outcome}."
        if self.more_labels:
            yield (
                f"About {self.more_labels:,} more labelled parcels, in new blocks like these, "
                "would do if the model calls them as well as it does these. Give them all to "
                "`cube parcels calibrate`, or raise its --risk."
            )
        else:
            fewest = fewest_acceptances(control.rule, control.risk, control.alpha)
            yield (
                f"It takes at least {fewest:,} labelled parcels, over many blocks, that the model "
                "calls confidently and rightly, and this sample's calls are too few or too often "
                "wrong to say how many more labels that means. Wait for a later checkpoint, train "
                "on more labels from there, or raise --risk."
            )
