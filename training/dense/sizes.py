"""Patch, batch and epoch sizes that suit the cube, the network and the machine."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from ...cube.common.errors import CubeError
from ...cube.sampling.index import PatchIndex
from ...cube.store.schema import TRAIN
from ...models.device import memory_bytes
from .. import distributed
from .recipe import Recipe

_SIDES = (256, 128, 64, 32)
_LARGEST_ON_CPU = 64
_ENOUGH_PATCHES = 64
# Below this, most of a patch's cost goes on pixels that teach nothing.
_ENOUGH_LABELLED = 0.25
_CPU_BATCH_PIXELS = 8 * 64**2
_LARGEST_CPU_BATCH = 16
_LARGEST_GPU_BATCH = 32
_FEWEST_STEPS = 20
_MOST_CPU_STEPS = 200
_MOST_CPU_VALIDATION_STEPS = 100
_MEMORY_SHARE = 0.5
# Mixed precision keeps some activations in float32.
_MIXED_PRECISION_SHARE = 0.6


@dataclass(frozen=True)
class Sizes:
    patch: int
    batch: int
    """Over all processes."""
    steps: int
    validation_steps: int | None


def patch_side(indexes: Sequence[PatchIndex], block: int, device: torch.device) -> int:
    """The largest that gives enough well-labelled patches."""
    largest = block if device.type == "cuda" else min(block, _LARGEST_ON_CPU)
    for side in _SIDES:
        labelled = np.concatenate([index.patches(TRAIN, side)[1] for index in indexes])
        plenty = len(labelled) >= _ENOUGH_PATCHES and labelled.mean() >= _ENOUGH_LABELLED * side**2
        if side <= largest and plenty:
            return side
    return _SIDES[-1]


def side_that_fits(side: int, pixel_bytes: float, device: torch.device) -> int:
    """`side`, halved until a batch of two fits the device."""
    budget = _MEMORY_SHARE * memory_bytes(device)
    while side > _SIDES[-1] and 2 * _patch_bytes(side, pixel_bytes, device) > budget:
        side //= 2
    return side


def sizes(
    recipe: Recipe, side: int, patches: int, pixel_bytes: float, device: torch.device
) -> Sizes:
    """`pixel_bytes` is the network's `training_bytes_per_pixel`."""
    processes = distributed.world_size()
    batch = _batch_size(recipe, side, patches, pixel_bytes, device)
    batch = math.ceil(batch / processes) * processes
    steps = max(1, patches // batch)
    validation_steps = None
    if not recipe.whole_epochs:
        steps = max(steps, _FEWEST_STEPS)
        if device.type != "cuda":
            steps = min(steps, _MOST_CPU_STEPS)
            validation_steps = _MOST_CPU_VALIDATION_STEPS
    return Sizes(
        side, batch, recipe.steps_per_epoch or steps, recipe.validation_steps or validation_steps
    )


def _batch_size(
    recipe: Recipe, side: int, patches: int, pixel_bytes: float, device: torch.device
) -> int:
    patch_bytes = _patch_bytes(side, pixel_bytes, device)
    memory = memory_bytes(device)
    fitting = int(_MEMORY_SHARE * memory / patch_bytes)
    if device.type == "cuda":
        fitting = min(fitting, _LARGEST_GPU_BATCH) * distributed.world_size()
    else:
        fitting = min(fitting, _LARGEST_CPU_BATCH, _CPU_BATCH_PIXELS // side**2)
    batch = recipe.batch_size or max(2, min(fitting, max(4, patches)))
    # CUDA says when it is out of memory; elsewhere the process is killed.
    if device.type != "cuda" and batch * patch_bytes > 1.2 * memory:
        raise CubeError(
            f"A batch of {batch} patches of {side} px needs about {batch * patch_bytes / 1e9:.0f} "
            f"GB, and this machine has {memory / 1e9:.0f} GB. Lower --batch-size or --patch."
        )
    return batch


def _patch_bytes(side: int, pixel_bytes: float, device: torch.device) -> float:
    share = _MIXED_PRECISION_SHARE if device.type == "cuda" else 1
    return share * pixel_bytes * side**2
