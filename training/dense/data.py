"""What a run learns from: the labelled patches of one cube or several, in one legend."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ...cube.common.errors import CubeError
from ...cube.common.runner import Runner
from ...cube.labelling.fusion import Agreement
from ...cube.legend import Legend
from ...cube.periods import SeasonDay, season_days
from ...cube.sampling.index import PatchIndex, patch_index
from ...cube.sampling.labelled import LabelledCube
from ...cube.sampling.patches import Patches, index_cell
from ...cube.sampling.statistics import normalisation, training_moments
from ...cube.store.manifest import CHUNK
from ...cube.store.schema import SUBSETS, TRAIN
from ...models.dense.run import DenseRun, channels_last
from .recipe import Recipe
from .sizes import patch_side

type Times = dict[tuple[SeasonDay, ...], tuple[int, ...]]
"""By the periods on a run's card, where they lie among those that patches hold."""


@dataclass
class TrainingData:
    cubes: Sequence[LabelledCube]
    indexes: Sequence[PatchIndex]
    moments: np.ndarray
    """The count, sum and sum of squares of training values, each (time, channel)."""
    recipe: Recipe
    side: int
    times: Times

    @classmethod
    def prepare(
        cls,
        cubes: Sequence[LabelledCube],
        recipe: Recipe,
        device: torch.device,
        runner: Runner,
        times: Times | None = None,
    ) -> TrainingData:
        """Index the cubes and sample their imagery, or find both cached in them."""
        indexes = [patch_index(cube, runner, index_cell(recipe.patch or 32)) for cube in cubes]
        moments = [training_moments(*pair, runner) for pair in zip(cubes, indexes, strict=True)]
        blocks = [cube.store.manifest.splits[cube.split].block for cube in cubes if cube.split]
        side = recipe.patch or patch_side(indexes, min(blocks, default=CHUNK), device)
        periods = cubes[0].periods
        times = times or {season_days(periods): tuple(range(len(periods)))}
        return cls(cubes, indexes, np.sum(moments, 0), recipe, side, times)

    @property
    def legend(self) -> Legend:
        return self.cubes[0].legend

    @property
    def class_pixels(self) -> np.ndarray:
        """Shaped (subset, class). The fourth row counts labels that are in no subset."""
        return np.sum([index.class_pixels for index in self.indexes], 0)

    def patches(self, subset: int | None, side: int | None = None) -> Patches:
        """Those of a subset that pass the recipe's screening. With no subset, every label's."""
        side = side or self.side
        if subset is not None and not self.class_pixels[subset].any():
            raise CubeError(
                f"The {SUBSETS[subset]} blocks of the split '{self.cubes[0].split}' hold no usable "
                "labels. Make a split for these labels with `cube split --name NEW --labels ...`, "
                "and give it as --split."
            )
        limits = 0, 0
        if side == self.side and (subset == TRAIN or self.recipe.screen_held_out):
            limits = self.recipe.min_labelled, self.recipe.min_crop_cover
        found = [index.patches(subset, side, *limits) for index in self.indexes]
        patches = Patches.at(self.cubes, subset, side, found)
        if not len(patches):
            kind = "labelled" if subset is None else SUBSETS[subset]
            raise CubeError(
                f"No {kind} patch of {side} px passes the recipe's screening. "
                "Use a smaller --patch, or lower min_labelled and min_crop_cover."
            )
        return patches

    def inputs(self, run: DenseRun, batch: dict[str, Tensor]) -> Tensor:
        """The standardised input of the run in training, or of its teacher, from patches."""
        optical = batch["optical"]
        sar = batch["sar"]
        times = list(self.times[run.card.periods])
        if len(times) < optical.shape[1]:
            optical = optical[:, times]
            sar = sar[:, times]
        return channels_last(run.standardise(optical, sar))

    def normalisation(self, periods: tuple[SeasonDay, ...]) -> tuple[np.ndarray, np.ndarray]:
        """Means and standard deviations, shaped (period, channel). Every month needs a value."""
        times = list(self.times[periods])
        mean, deviation = normalisation(self.moments[:, times])
        months = [self.cubes[0].periods[time].month for time in times]
        seen = {month for month, row in zip(months, deviation, strict=True) if row.any()}
        for month in months:
            if month not in seen:
                raise CubeError(
                    f"The cube has no imagery for {month} under the training labels. "
                    "Choose other --months, or update the cube with `cube build`."
                )
        return mean, deviation

    def agreement(self) -> dict[str, float]:
        """With several sources, the share of labelled training pixels in each region."""
        if all(len(cube.stack.names) == 1 for cube in self.cubes):
            return {}
        by_subset = np.sum([index.region_pixels for index in self.indexes], 0)
        pixels = (by_subset[TRAIN] if by_subset[TRAIN].any() else by_subset.sum(0))[1:]
        shares = (pixels / max(pixels.sum(), 1)).tolist()
        regions = [region.name.lower() for region in Agreement][1:]
        return dict(zip(regions, shares, strict=True))

    def unlearnable(self) -> list[str]:
        """The classes with no pixel in the training blocks."""
        return [self.legend.names[at] for at in np.flatnonzero(self.class_pixels[TRAIN] == 0)]
