"""`cube parcels evaluate`"""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date
from pathlib import Path

import numpy as np
from rich.console import RenderableType

from ...cube.common import console
from ...cube.common.errors import CubeError
from ...cube.parcels.blocks import spatial_blocks
from ...cube.parcels.reading import ParcelFile
from ...cube.parcels.season import Season
from ...cube.parcels.table import ParcelTable
from .calibrated_run import FITTED_ROLES, CalibratedRun
from .cross_validation import OutOfFoldRun
from .metrics import BootstrapScore, Comparison, ParcelScorer, StageScores
from .replay import Replay, replay


class ParcelScores(console.Report):
    season: int
    parcels: int
    blocks: int
    in_sample: bool
    """Whether these parcels chose the thresholds, which flatters coverage and risk."""
    cross_validated: bool
    """Whether these parcels trained the run, so that the scores are from its cross-validation."""
    provisional: int
    checkpoints: dict[date, StageScores]
    full_season: StageScores
    mcac: BootstrapScore
    comparison: Comparison | None

    def lines(self) -> Iterator[RenderableType]:
        yield (
            f"{self.parcels:,} parcels of season {self.season}, with 95% intervals from "
            f"{self.blocks:,} blocks."
        )
        stages = {f"{day:%d %b}": scores for day, scores in self.checkpoints.items()}
        last = list(stages)[-1]
        stages["All dates"] = self.full_season
        calls = [[name, s.macro_f1, s.coverage, s.risk] for name, s in stages.items()]
        yield console.table(["As of", "Macro F1", "Coverage", "Risk"], calls)
        yield ""
        quality = [
            [name, s.oa.value, s.ece.value, s.nll.value, s.brier.value]
            for name, s in stages.items()
        ]
        yield console.table(["As of", "OA", "ECE", "NLL", "Brier"], quality)
        yield ""
        classes = [[name, c.f1, c.coverage, c.risk] for name, c in stages[last].classes.items()]
        yield console.table([f"By {last}", "F1", "Coverage", "Risk"], classes)
        yield f"Mean cumulative accepted coverage (MCAC): {self.mcac}"
        comparison = self.comparison
        if comparison:
            yield f"MCAC gain over the other run: {comparison.mcac_gain}"
            yield f"Lead-time gain where both accept, in days: {comparison.lead_time_gain}"
            yield f"Accepted by this run alone (SAR-rescued, over an s2-gru): {comparison.rescued}"
        if self.provisional:
            yield f"{self.provisional:,} of the calls are only provisional."
        if self.cross_validated:
            yield (
                "These parcels trained the run, so the scores come from its spatial "
                "cross-validation, on the observations that it had then."
            )
        if self.in_sample:
            yield "These parcels chose the thresholds: only new ones test coverage and risk."


@dataclass(frozen=True)
class Replayed:
    """A run's season on the parcels that may be scored, and that of a run to compare it with."""

    parcels: ParcelTable
    season: int
    in_sample: bool
    scorer: ParcelScorer
    other: Replay | None
    cross_validated: bool = False

    def scores(self) -> ParcelScores:
        scorer = self.scorer
        result = scorer.result
        return ParcelScores(
            season=self.season,
            parcels=len(self.parcels),
            blocks=int(scorer.blocks.max()) + 1,
            in_sample=self.in_sample,
            cross_validated=self.cross_validated,
            provisional=int(np.sum(result.accepted & ~result.certified)),
            checkpoints={day: scorer.stage(at) for at, day in enumerate(result.checkpoints)},
            full_season=scorer.stage(len(result.checkpoints)),
            mcac=scorer.mcac(),
            comparison=scorer.against(self.other) if self.other else None,
        )


def evaluate(
    run: str | Path,
    table: str | Path,
    *,
    against: str | Path | None = None,
    as_of: str | date | None = None,
    year: int | None = None,
    block_km: float | None = None,
    offset: int | None = None,
    layer: str | None = None,
    where: str | None = None,
    encoding: str | None = None,
    device: str | None = None,
) -> ParcelScores:
    """Score a run's classes, probabilities and decisions on labelled parcels that it has not used.

    Parameters
    ----------
    run
        The folder that `cube parcels train` wrote.
    table
        A parcel table with labels.
    against
        A second run, such as an `s2-gru`, over which to measure the gain in lead time and coverage.
    as_of
        Use nothing dated later. Default: all there is.
    year
        The season, named after the year of its last checkpoint. Default: from the dates.
    block_km
        The side of the bootstrap's blocks. Default: as in training.
    offset
        What was added to the table's reflectance, in counts: 0 or 1000.
    """
    file = ParcelFile.at(table, layer, where, encoding, offset)
    played = replayed(
        run, file, against=against, as_of=as_of, year=year, block_km=block_km, device=device
    )
    return played.scores()


def replayed(
    run: str | Path,
    table: str | Path | ParcelFile,
    *,
    against: str | Path | None = None,
    as_of: str | date | None = None,
    year: int | None = None,
    block_km: float | None = None,
    device: str | None = None,
) -> Replayed:
    """What `evaluate` scores, parcel by parcel."""
    runs = [CalibratedRun.open(folder, device) for folder in (run, against) if folder]
    own = runs[0]
    if own.card.checkpoints != runs[-1].card.checkpoints:
        raise CubeError(f"{run} and {against} have different checkpoints. Train them alike.")
    if block_km is not None and not block_km >= 0.01:
        raise CubeError("--block-km must be at least 0.01.")
    labelled, season, day = own.labelled(ParcelFile.at(table), as_of, year)
    runs = [_able_to_score(each, labelled, season) for each in runs]
    roles = np.array([each.roles(labelled, season) for each in runs])
    scored, in_sample = _scored(roles, labelled)

    parcels = labelled.select(scored)
    km = block_km or own.calibrations[0].control.block_km
    blocks = np.unique(spatial_blocks(labelled.parcels, km)[0][scored], return_inverse=True)[1]
    results = [replay(each, each.in_season(parcels, season, day), season, day) for each in runs]
    scorer = ParcelScorer(results[0], own.labels(parcels), blocks, own.card.classes)
    other = results[1] if against else None
    cross_validated = any(isinstance(each, OutOfFoldRun) for each in runs)
    return Replayed(parcels, season.year, in_sample, scorer, other, cross_validated)


def _able_to_score(run: CalibratedRun, table: ParcelTable, season: Season) -> CalibratedRun:
    """The run, or its cross-validation if every one of the parcels trained it."""
    if run.card.cross_validation_folds and (run.roles(table, season) == "training").all():
        return OutOfFoldRun.of(run, season)
    return run


def _scored(roles: np.ndarray, table: ParcelTable) -> tuple[np.ndarray, bool]:
    """The parcels to score, and whether they are calibration's for want of unused ones."""
    unused = np.isin(roles, ("", "test")).all(0)
    if unused.any():
        if not unused.all():
            left_out = np.sum(~unused)
            console.note(f"Leaving out {left_out:,} parcels that training or calibration used.")
        return np.asarray(unused), False
    unfitted = ~np.isin(roles, FITTED_ROLES).any(0)
    if not unfitted.any():
        raise CubeError(
            f"Every labelled parcel of {table.source} was used in training. Give new ones."
        )
    if not unfitted.all():
        console.note(
            f"Leaving out {np.sum(~unfitted):,} parcels that fitted the model. "
            "With no unused ones, calibration's are scored."
        )
    return np.asarray(unfitted), True
