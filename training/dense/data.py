"""What a run learns from: its labels, split, months and patches."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from ...cube.common.console import note
from ...cube.common.errors import CubeError, unknown
from ...cube.common.runner import Runner
from ...cube.labelling.fusion import Agreement
from ...cube.labelling.stack import LabelStack
from ...cube.sampling.index import PatchIndex, patch_index
from ...cube.sampling.patches import Patches, index_cell
from ...cube.sampling.split import DEFAULT_SPLIT, make_split
from ...cube.store.schema import SUBSETS, TRAIN
from ...cube.store.store import Store
from .recipe import Recipe
from .sizes import patch_side


@dataclass
class TrainingData:
    stack: LabelStack
    split: str
    index: PatchIndex
    side: int

    @classmethod
    def prepare(
        cls,
        stack: LabelStack,
        split: str | None,
        recipe: Recipe,
        device: torch.device,
        runner: Runner,
    ) -> "TrainingData":
        cell = index_cell(recipe.patch or 32)
        stack = replace(stack, store=Store.open(stack.store.location))
        name = split_name(stack.store, split, recipe.split_method)
        if name not in stack.store.manifest.splits:
            with Store.edit(stack.store.location, wait=True) as store:
                stack = replace(stack, store=store)
                made = make_split(stack, name, runner, recipe.split_method)
            note(f"Made the split '{name}': blocks of {made.block} px, buffer {made.buffer} px.")
        index = patch_index(stack, name, runner, cell, recipe.sar_ratio)
        block = stack.store.manifest.splits[name].block
        return cls(stack, name, index, recipe.patch or patch_side(index, block, device))

    @property
    def split_fingerprint(self) -> str:
        return self.stack.store.manifest.splits[self.split].fingerprint

    def patches(self, subset: int, months: Sequence[str], recipe: Recipe) -> Patches:
        if not self.index.class_pixels[subset].any():
            raise CubeError(
                f"The {SUBSETS[subset]} blocks of the split '{self.split}' hold no usable labels. "
                "Make a split for these labels with `cube split --name NEW --labels ...`, and "
                "give it as --split."
            )
        screened = subset == TRAIN or recipe.screen_held_out
        limits = (recipe.min_labelled, recipe.min_crop_cover) if screened else (0, 0)
        corners, _ = self.index.patches(subset, self.side, *limits)
        if not len(corners):
            raise CubeError(
                f"No {SUBSETS[subset]} patch of {self.side} px passes the recipe's screening. "
                "Use a smaller --patch, or lower min_labelled and min_crop_cover."
            )
        return Patches(self.stack, self.split, subset, months, self.side, corners)

    def normalisation(self, months: Sequence[str]) -> dict[str, Any]:
        times = [self.stack.store.months().index(month) for month in months]
        mean, deviation = self.index.normalisation()
        seen = self.index.moments[0] > 0
        for month, time in zip(months, times, strict=True):
            if not seen[time].any():
                raise CubeError(
                    f"The cube has no imagery for {month} under the training labels. "
                    "Choose other --months, or update the cube with `cube build`."
                )
        return {"mean": mean[times].tolist(), "deviation": (deviation * seen)[times].tolist()}

    def agreement(self) -> dict[str, float]:
        """With several sources, the share of labelled training pixels in each region."""
        pixels = self.index.region_pixels[1:]
        shares = (pixels / max(pixels.sum(), 1)).tolist()
        regions = [region.name.lower() for region in Agreement][1:]
        return dict(zip(regions, shares, strict=True)) if len(self.stack.names) > 1 else {}

    def unlearnable(self) -> list[str]:
        return [
            self.stack.legend.names[k] for k in np.flatnonzero(self.index.class_pixels[TRAIN] == 0)
        ]


def split_name(store: Store, asked: str | None, method: str) -> str:
    splits = store.manifest.splits
    if asked:
        if asked.lower() not in splits:
            raise CubeError(f"{unknown('split', asked, splits)} Or make it with `cube split`.")
        return asked.lower()
    usual = DEFAULT_SPLIT if method == "quota" else method
    fitting = [name for name, split in splits.items() if split.method == method]
    if usual in splits or not fitting:
        return usual
    if len(fitting) > 1:
        raise CubeError(f"The cube has several splits: {', '.join(fitting)}. Choose with --split.")
    return fitting[0]
