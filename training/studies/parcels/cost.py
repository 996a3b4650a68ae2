"""How long a parcel model takes to train."""

import numpy as np
import torch

from ....cube.parcels.season import Season
from ....cube.parcels.table import ParcelTable
from ....models.parcels.blocks import ParcelNetwork
from ....models.parcels.inference import single_threaded
from ....models.parcels.inputs import Inputs
from ....models.parcels.registry import create, sensors_read
from ...parcels.prefixes import ParcelExamples, PrefixTask
from ...parcels.recipe import ParcelRecipe
from ..subject import timed

_TIMED_PARCELS = 2048
_CLASSES = 2


def epoch_seconds(
    table: ParcelTable, season: Season, recipe: ParcelRecipe, device: torch.device
) -> float:
    """From one step of each network on the first parcels. Boosting is not counted."""
    parcels = round((1 - recipe.split.validation - recipe.split.calibration) * len(table))
    sample = table.select(np.arange(len(table)) < min(parcels, _TIMED_PARCELS))
    sample = sample.only(sensors_read(recipe.model, sample.series))
    inputs = Inputs.fit(sample, season, recipe.features)
    examples = ParcelExamples(inputs.encode(sample, season), np.zeros(len(sample), int))
    stages = season.days(season.checkpoints)
    model = create(recipe.model, inputs, _CLASSES, len(stages), recipe.architecture).to(device)
    total = 0.0
    for member in model.members.values():
        if isinstance(member, ParcelNetwork):
            task = PrefixTask(member, examples, examples, _CLASSES, stages, recipe.sampling, 0)
            total += parcels * _seconds_a_parcel(task, device)
    return total


def _seconds_a_parcel(task: PrefixTask, device: torch.device) -> float:
    optimiser = torch.optim.AdamW(task.model.parameters())
    batch = next(task.batches(0, 0))

    def step() -> None:
        task.loss(batch).backward()
        optimiser.step()

    with single_threaded():
        return timed(step, device, 0.1) / len(batch)
