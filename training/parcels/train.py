"""`cube parcels train`"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from rich.console import RenderableType

from ...cube.common import console
from ...cube.common.recipes import load_recipe
from ...cube.parcels.area import Area
from ...cube.parcels.reading import ParcelFile
from ...cube.parcels.season import complete_until, parse_checkpoints
from ...evaluation.parcels.calibrated_run import CalibratedRun, save_calibrations
from ...evaluation.parcels.calibration import Calibration, Control, ReportedCalibration, Scope
from ...evaluation.parcels.cross_validation import save_out_of_fold
from ...evaluation.parcels.policy import Rule
from ...evaluation.parcels.probability import fit_temperatures
from ...models.device import choose_device
from ...models.parcels.card import ParcelCard
from ..run_output import claim_run, publish_run
from .dataset import ParcelData
from .fitting import FittedParcelModel, fit_model
from .prefixes import macro_f1
from .recipe import RECIPES, ParcelRecipe


class ParcelTrainingReport(console.Report):
    run: Path
    model: str
    classes: tuple[str, ...]
    merged: tuple[str, ...]
    seasons: tuple[int, ...]
    validation_macro_f1: dict[str, float]
    cross_validation_folds: int
    """Not zero if every label trained the model, and the scores are from cross-validation."""
    calibration: ReportedCalibration
    """Of the latest season."""
    earlier_calibrations: list[ReportedCalibration]
    """Of the other seasons, latest first."""

    def lines(self) -> Iterator[RenderableType]:
        yield f"Trained {self.model} on {len(self.classes)} classes."
        if self.merged:
            yield f"{len(self.merged)} rare classes count as 'other'."
        heading = "Validation macro F1"
        calibrations = [self.calibration, *self.earlier_calibrations]
        if self.cross_validation_folds:
            heading = "Cross-validated macro F1"
            calibrations = [self.calibration]
            yield (
                "With so few labels, every one trained the model. The scores come from spatial "
                f"cross-validation in {self.cross_validation_folds} folds."
            )
        yield console.table(["Checkpoint", heading], self.validation_macro_f1.items())
        for calibration in calibrations:
            yield from calibration.lines()
        yield f"Saved in {self.run}."


def train(
    table: str | Path,
    *,
    out: str | Path,
    model: str | None = None,
    recipe: str | Path | None = None,
    epochs: int | None = None,
    seed: int | None = None,
    checkpoints: str | Sequence[str] | None = None,
    year: int | None = None,
    fold: int | None = None,
    risk: float | None = None,
    rule: Rule | None = None,
    block_km: float | None = None,
    overwrite: bool = False,
    offset: int | None = None,
    layer: str | None = None,
    where: str | None = None,
    encoding: str | None = None,
    device: str | None = None,
) -> ParcelTrainingReport:
    """Train and calibrate a parcel classifier, leaving a run that is ready to decide.

    Parameters
    ----------
    table
        A parcel table with labels for some parcels, as Parquet, CSV or Excel.
    out
        The run's folder. The same command run again resumes.
    model
        ensemble (the default), compact, attention, gcat, gcat-tq, q-gcat, ungated, s1-gru, s2-gru,
        feature-fusion, decision-fusion, ltae, elects or boosting.
    recipe
        gcat-paper, or a TOML file of settings. Options override it.
    epochs
        Rounds over the training parcels, for each network. Default: 40.
    seed
        Seeds the split and the training. Default: 0.
    checkpoints
        When parcels may be accepted, like 05-31,06-30. Default: month ends, April to September.
    year
        Train on this season alone, named after the year of its last checkpoint. Default: all.
    fold
        Keep this fold of the table for testing, and validate and calibrate on the one before.
    risk
        The largest share of accepted parcels that may be wrong. Default: 0.05.
    rule
        How thresholds are chosen. Default: cluster, which allows for errors that cluster in space.
    block_km
        The side of the spatial blocks. Default: the table's `block` column, or up to 5 km.
    overwrite
        Replace an existing run, and its calibrations.
    offset
        What was added to the table's reflectance, in counts: 0 or 1000.
    """
    overrides = {
        "model": model and model.strip().lower(),
        "seed": seed,
        "checkpoints": None if checkpoints is None else parse_checkpoints(checkpoints),
        "optimisation": {"epochs": epochs},
        "control": {"risk": risk, "rule": rule, "block_km": block_km},
    }
    settings = load_recipe(ParcelRecipe, recipe, RECIPES, overrides)
    chosen_device = choose_device(device)
    file = ParcelFile.at(table, layer, where, encoding, offset)
    data = ParcelData.read(file, settings, year, fold)
    identity = settings.model_dump() | {
        "year": data.season.year,
        "data": {"labels or observations": data.fingerprint},
    }
    with claim_run(out, identity, overwrite=overwrite, inputs=[file.path, recipe]) as draft:
        if draft:
            fitted = fit_model(data, settings, chosen_device, draft.scratch_folder)
            run = CalibratedRun(_card(fitted, data, settings), fitted.model, draft.folder, [])
            calibrations = _calibrations(run, fitted, data, settings.control)
            save_calibrations(
                draft.folder, calibrations, data.table.parcels.assign(role=data.roles)
            )
            if data.folds:
                save_out_of_fold(draft.folder, data.table.parcels.loc[fitted.scored], fitted.logits)
            publish_run(draft, run.card, fitted.model.state_dict(), identity)
    return _report(CalibratedRun.open(out, "cpu"))


def _card(fitted: FittedParcelModel, data: ParcelData, recipe: ParcelRecipe) -> ParcelCard:
    season = data.season
    training = data.table.select(data.roles == "training")
    usable = [training.usable_optical_dates(day) for day in season.checkpoints]
    return ParcelCard(
        model=recipe.model,
        members=tuple(fitted.model.members),
        classes=data.legend.names,
        seed=recipe.seed,
        architecture=recipe.architecture,
        inputs=fitted.inputs,
        radiometry=training.radiometry(),
        season=season.year,
        seasons=tuple(data.seasons.years),
        checkpoints=season.month_days,
        merged=data.merged,
        quality_edges=np.quantile(usable, [0.25, 0.5, 0.75], axis=1).T.tolist(),
        split=data.split_fingerprint,
        validation_macro_f1=macro_f1(fitted.logits[:, :-1], data.labels[fitted.scored]),
        cross_validation_folds=len(data.folds),
    )


def _calibrations(
    run: CalibratedRun, fitted: FittedParcelModel, data: ParcelData, control: Control
) -> list[Calibration]:
    """One for each season, latest first: a bound on all of them together would hold for none."""
    scored = data.table.select(fitted.scored)
    observations = np.column_stack([scored.observations(day) for day in data.season.checkpoints])
    at_checkpoints = fitted.logits[:, :-1]
    temperatures = fit_temperatures(at_checkpoints, data.labels[fitted.scored], observations)
    calibrations = []
    for year in reversed(data.seasons.years):
        season = replace(data.season, year=year)
        in_season = (data.table.parcels["season"] == year).to_numpy()
        table = data.seasons.of_year(year, in_season)
        reached = season.reached(complete_until(table.dates)) or season.checkpoints[:1]
        if len(data.seasons.years) == 1:
            reached = season.checkpoints
        scope = Scope(
            season=year,
            through=reached[-1],
            sensors=tuple(name for name, series in table.series.items() if len(series.dates)),
            # The calibration blocks are a random draw from the table, and so stand for all of it.
            area=Area.around(table.parcels),
        )
        given = {"temperatures": temperatures, "scope": scope, "control": control}
        in_sample = in_season & (data.roles == "calibration")
        if in_sample.any():
            evidence = run.evidence(data.seasons.of_year(year, in_sample), season, reached)
            labels = data.labels[in_sample]
            calibrations.append(Calibration.fit(evidence, labels, data.blocks[in_sample], **given))
        else:
            calibrations.append(Calibration.without_sample(**given))
    return calibrations


def _report(run: CalibratedRun) -> ParcelTrainingReport:
    card = run.card
    return ParcelTrainingReport(
        run=run.folder,
        model=card.model,
        classes=card.classes,
        merged=card.merged,
        seasons=card.seasons,
        validation_macro_f1=dict(zip(card.checkpoints, card.validation_macro_f1, strict=True)),
        cross_validation_folds=card.cross_validation_folds,
        calibration=run.calibrations[0],
        earlier_calibrations=run.calibrations[1 : len(card.seasons)],
    )
