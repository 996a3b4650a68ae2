"""Fitting a parcel model's members, once or for each fold of a cross-validation."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from ...cube.common.console import note
from ...models.parcels.blocks import ParcelNetwork
from ...models.parcels.boosting import Boosting
from ...models.parcels.inference import predict, single_threaded
from ...models.parcels.inputs import Inputs
from ...models.parcels.registry import Ensemble, create, reads_cloud
from ..loop import fit
from .dataset import ParcelData
from .prefixes import PrefixTask
from .recipe import ParcelRecipe
from .trees import fit_boosting


@dataclass(frozen=True)
class Fitted:
    model: Ensemble
    inputs: Inputs
    scored: np.ndarray
    """A mask of the parcels that have `logits`."""
    logits: np.ndarray
    """(parcel, checkpoint, class), from a model that the parcel's block did not train."""


def fit_model(
    data: ParcelData, recipe: ParcelRecipe, device: torch.device, scratch: Path
) -> Fitted:
    """Train, resuming from `scratch`, and predict parcels that were held out."""
    training = data.roles == "training"
    table = data.table.select(training)
    cloud = reads_cloud(recipe.model, table)
    inputs = Inputs.fit(table, data.season, recipe.features, cloud=cloud)
    checkpoints = data.season.days(data.season.checkpoints)
    logits = np.zeros((len(data.table), len(checkpoints), len(data.legend)), np.float32)

    def predict_held_out(model: Ensemble, held_out: np.ndarray) -> None:
        logits[held_out] = predict(model, data.examples(held_out, inputs).encoded, checkpoints)

    if not data.folds:
        scored = data.roles == "validation"
        model = _fit_members(data, inputs, recipe, device, training, scored, scratch)
        predict_held_out(model, scored)
        return Fitted(model, inputs, scored, logits[scored])

    for number, held_out in enumerate(data.folds, 1):
        note(f"Cross-validating: fold {number} of {len(data.folds)}.")
        predict_held_out(_fit_members(data, inputs, recipe, device, ~held_out), held_out)
    note(f"Training on all {len(data.table):,} labels.")
    scored = np.any(data.folds, axis=0)
    model = _fit_members(data, inputs, recipe, device, training)
    return Fitted(model, inputs, scored, logits[scored])


def _fit_members(
    data: ParcelData,
    inputs: Inputs,
    recipe: ParcelRecipe,
    device: torch.device,
    training: np.ndarray,
    validation: np.ndarray | None = None,
    scratch: Path | None = None,
) -> Ensemble:
    """With no `validation` parcels the last epoch is kept, and with no `scratch` none is saved."""
    checkpoints = data.season.days(data.season.checkpoints)
    stages = np.append(checkpoints, max(inputs.last_day, checkpoints[-1]))
    classes = len(data.legend)
    examples = data.examples(training, inputs)
    held_out = None if validation is None else data.examples(validation, inputs)
    optimisation = recipe.optimisation
    if held_out is None:
        optimisation = optimisation.model_copy(update={"keep": "last"})

    torch.manual_seed(recipe.seed)
    model = create(recipe.model, inputs, classes, len(stages), recipe.architecture).to(device)
    for name, member in model.members.items():
        if scratch:
            note(f"Training {name}.")
        if isinstance(member, Boosting):
            fit_boosting(member, examples, inputs, stages, recipe.boosting_rounds, recipe.seed)
        elif isinstance(member, ParcelNetwork):
            with single_threaded():
                task = PrefixTask(
                    member, examples, held_out, classes, stages, recipe.sampling, recipe.seed
                )
                fit(task, optimisation, folder=scratch and scratch / name, seed=recipe.seed)
    return model.to(device).eval()
