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
from ...models.parcels.whitened import WhitenedNetwork
from ..loop import fit
from .dataset import ParcelData
from .prefixes import PrefixTask
from .recipe import ParcelRecipe
from .trees import fit_boosting


@dataclass(frozen=True)
class FittedParcelModel:
    model: Ensemble
    inputs: Inputs
    scored: np.ndarray
    """A mask of the parcels that have `logits`."""
    logits: np.ndarray
    """At each checkpoint and for the full season, from a model that the parcel did not train."""


def fit_model(
    data: ParcelData, recipe: ParcelRecipe, device: torch.device, scratch: Path
) -> FittedParcelModel:
    """Train, resuming from `scratch`, and predict parcels that were held out."""
    training = data.roles == "training"
    table = data.table.select(training)
    cloud = reads_cloud(recipe.model, table)
    inputs = Inputs.fit(table, data.season, recipe.features, cloud=cloud)
    stages = _stages(data, inputs)
    logits = np.zeros((len(data.table), len(stages), len(data.legend)), np.float32)

    def predict_held_out(model: Ensemble, held_out: np.ndarray) -> None:
        logits[held_out] = predict(model, data.examples(held_out, inputs).encoded, stages)

    if not data.folds:
        scored = data.roles == "validation"
        model = _fit_members(data, inputs, recipe, device, training, scored, scratch)
        predict_held_out(model, scored)
        return FittedParcelModel(model, inputs, scored, logits[scored])

    for number, held_out in enumerate(data.folds, 1):
        note(f"Cross-validating: fold {number} of {len(data.folds)}.")
        predict_held_out(_fit_members(data, inputs, recipe, device, ~held_out), held_out)
    note(f"Training on all {len(data.table):,} labels.")
    scored = np.any(data.folds, axis=0)
    model = _fit_members(data, inputs, recipe, device, training)
    return FittedParcelModel(model, inputs, scored, logits[scored])


def _stages(data: ParcelData, inputs: Inputs) -> np.ndarray:
    """The days of the checkpoints, and last that of the full season."""
    checkpoints = data.season.days(data.season.checkpoints)
    return np.append(checkpoints, max(inputs.last_day, checkpoints[-1]))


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
    stages = _stages(data, inputs)
    classes = len(data.legend)
    examples = data.examples(training, inputs)
    held_out = None if validation is None else data.examples(validation, inputs)
    keeping_last = recipe.optimisation.model_copy(update={"keep": "last"})

    torch.manual_seed(recipe.seed)
    model = create(recipe.model, inputs, classes, len(stages), recipe.architecture).to(device)
    for name, member in model.members.items():
        if scratch:
            note(f"Training {name}.")
        if isinstance(member, Boosting):
            fit_boosting(member, examples, inputs, stages, recipe.boosting_rounds, recipe.seed)
        elif isinstance(member, ParcelNetwork):
            # The whitened networks are varied so much that their last epoch is as good as any.
            picks_epoch = held_out is not None and not isinstance(member, WhitenedNetwork)
            optimisation = recipe.optimisation if picks_epoch else keeping_last
            with single_threaded():
                task = PrefixTask(
                    member, examples, held_out, classes, stages, recipe.sampling, recipe.seed
                )
                fit(task, optimisation, folder=scratch and scratch / name, seed=recipe.seed)
    return model.to(device).eval()
