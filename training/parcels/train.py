"""`cube parcels train`"""

import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from rich.console import RenderableType

from ...cube.common import console
from ...cube.common.recipes import load_recipe
from ...cube.parcels.area import Area
from ...cube.parcels.season import parse_checkpoints
from ...evaluation.parcels.calibrated_run import CalibratedRun, save_calibrations
from ...evaluation.parcels.calibration import Calibration, Scope
from ...evaluation.parcels.policy import Rule
from ...models.bundle import save_run
from ...models.device import best_device
from ...models.parcels.blocks import ParcelNetwork
from ...models.parcels.boosting import Boosting
from ...models.parcels.card import ParcelCard
from ...models.parcels.inference import single_threaded
from ...models.parcels.inputs import Inputs
from ...models.parcels.registry import Ensemble, create, reads_cloud
from ..loop import fit
from ..run_folder import CHECKPOINT, claim
from .dataset import Dataset
from .prefixes import PrefixTask, macro_f1
from .recipe import RECIPES, ParcelRecipe
from .trees import fit_boosting

MEMBERS = "members"


class TrainingReport(console.Report):
    run: Path
    model: str
    classes: tuple[str, ...]
    merged: tuple[str, ...]
    validation_macro_f1: dict[str, float]
    calibration: Calibration

    def lines(self) -> Iterator[RenderableType]:
        yield f"Trained {self.model} on {len(self.classes)} classes."
        if self.merged:
            yield f"{len(self.merged)} rare classes count as 'other'."
        yield console.table(["Checkpoint", "Validation macro F1"], self.validation_macro_f1.items())
        yield from self.calibration.lines()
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
) -> TrainingReport:
    """Train and calibrate a parcel classifier, leaving a run that is ready to decide.

    Parameters
    ----------
    table
        A parcel table with labels for some parcels, as Parquet or CSV.
    out
        The run's folder. The same command run again resumes.
    model
        ensemble (the default), gcat, gcat-tq, q-gcat, ungated, s1-gru, s2-gru, feature-fusion,
        decision-fusion, ltae, elects or boosting.
    recipe
        gcat-paper, or a TOML file of settings. Options override it.
    epochs
        Passes over the training parcels, for each network. Default: 40.
    seed
        Seeds the split and the training. Default: 0.
    checkpoints
        When parcels may be accepted, like 05-31,06-30. Default: month ends, April to September.
    year
        The season, named after the year of its last checkpoint. Default: from the dates.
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
    """
    overrides = {
        "model": model and model.strip().lower(),
        "seed": seed,
        "checkpoints": None if checkpoints is None else parse_checkpoints(checkpoints),
        "optimisation": {"epochs": epochs},
        "control": {"risk": risk, "rule": rule, "block_km": block_km},
    }
    settings, folder = load_recipe(ParcelRecipe, recipe, RECIPES, overrides), Path(out)
    data = Dataset.read(Path(table), settings, year, fold)
    identity = settings.model_dump() | {"year": data.season.year, "table": data.fingerprint}
    with claim(folder, identity, overwrite=overwrite) as finished:
        if overwrite:
            shutil.rmtree(folder / MEMBERS, ignore_errors=True)
        if not finished:
            training = data.subset("training")
            cloud = reads_cloud(settings.model, training)
            inputs = Inputs.fit(training, data.season, settings.features, cloud=cloud)
            fitted = _fit(data, inputs, settings, folder)
            _calibrate_and_save(fitted, inputs, data, settings, folder)
        for checkpoint in folder.glob(f"{MEMBERS}/*/{CHECKPOINT}"):
            checkpoint.unlink()
    run = CalibratedRun.open(folder)
    return TrainingReport(
        run=folder,
        model=run.card.model,
        classes=run.card.classes,
        merged=run.card.merged,
        validation_macro_f1=dict(
            zip(run.card.checkpoints, run.card.validation_macro_f1, strict=True)
        ),
        calibration=run.calibrations[0],
    )


def _fit(data: Dataset, inputs: Inputs, recipe: ParcelRecipe, folder: Path) -> Ensemble:
    checkpoints = data.season.days(data.season.checkpoints)
    stages = np.append(checkpoints, max(inputs.last_day, checkpoints[-1]))
    training, validation = (data.examples(role, inputs) for role in ("training", "validation"))
    torch.manual_seed(recipe.seed)
    model = create(recipe.model, inputs, len(data.legend), len(stages), recipe.architecture)
    for name, member in model.to(best_device()).members.items():
        console.note(f"Training {name}.")
        if isinstance(member, Boosting):
            fit_boosting(member, training, inputs, stages, recipe.boosting_rounds, recipe.seed)
        elif isinstance(member, ParcelNetwork):
            classes = len(data.legend)
            task = PrefixTask(
                member, training, validation, classes, stages, recipe.sampling, recipe.seed
            )
            with single_threaded():
                fit(task, recipe.optimisation, folder=folder / MEMBERS / name, seed=recipe.seed)
    return model.to(best_device()).eval()


def _calibrate_and_save(
    model: Ensemble, inputs: Inputs, data: Dataset, recipe: ParcelRecipe, folder: Path
) -> None:
    season, training = data.season, data.subset("training")
    usable = [training.usable_optical_dates(day) for day in season.checkpoints]
    card = ParcelCard(
        model=recipe.model,
        classes=data.legend.names,
        seed=recipe.seed,
        architecture=recipe.architecture,
        inputs=inputs,
        season=season.year,
        checkpoints=season.month_days,
        merged=data.merged,
        quality_edges=np.quantile(usable, [0.25, 0.5, 0.75], axis=1).T.tolist(),
        split=data.split_fingerprint,
    )
    run = CalibratedRun(card, model, folder, [])
    validation, sample = (
        run.evidence(data.subset(role), season, season.checkpoints)
        for role in ("validation", "calibration")
    )
    validation_labels = data.labels[data.roles == "validation"]
    in_sample = data.roles == "calibration"
    # The calibration blocks are a random draw from the whole table, and so stand for all of it.
    area = Area.around(data.table.parcels)
    through, sensors = season.checkpoints[-1], tuple(inputs.streams)
    calibration = Calibration.fit(
        sample,
        data.labels[in_sample],
        data.blocks[in_sample],
        temperatures=validation.temperatures(validation_labels),
        scope=Scope(season=season.year, through=through, sensors=sensors, area=area),
        control=recipe.control,
    )
    used = data.table.parcels.assign(season=season.year, role=data.roles)
    save_calibrations(folder, [calibration], used)
    scores = macro_f1(validation.logits, validation_labels)
    save_run(folder, card.model_copy(update={"validation_macro_f1": scores}), model.state_dict())
