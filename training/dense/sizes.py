"""Patch, batch and epoch sizes that suit the cube and the machine."""

import math
from dataclasses import dataclass

import psutil
import torch

from ...cube.common.errors import CubeError
from ...cube.sampling.index import PatchIndex
from ...cube.store.schema import TRAIN
from .. import distributed
from .recipe import Recipe

_SIDES = (256, 128, 64, 32)
_LARGEST_ON_CPU = 64
_ENOUGH_PATCHES = 64
# Below this, most of a patch's cost goes on pixels that teach nothing.
_ENOUGH_LABELLED = 0.25
_CPU_BATCH_PIXELS = 8 * 64**2
_FEWEST_STEPS, _MOST_CPU_STEPS, _MOST_CPU_VALIDATION_STEPS = 20, 200, 100
# MAOSTFNet's published training memory under mixed precision; float32 takes twice that.
_BYTES_PER_PIXEL_MONTH = 2675e6 / (4 * 4 * 256**2)


@dataclass(frozen=True)
class Sizes:
    patch: int
    batch: int
    """Over all processes."""
    steps: int
    validation_steps: int | None


def patch_side(index: PatchIndex, block: int, device: torch.device) -> int:
    largest = min(block, _LARGEST_ON_CPU) if device.type == "cpu" else block
    for side in _SIDES:
        _, labelled = index.patches(TRAIN, side)
        plenty = len(labelled) >= _ENOUGH_PATCHES and labelled.mean() >= _ENOUGH_LABELLED * side**2
        if side <= largest and plenty:
            return side
    return _SIDES[-1]


def sizes(recipe: Recipe, side: int, patches: int, months: int, device: torch.device) -> Sizes:
    on_cpu, processes = device.type == "cpu", distributed.size()
    patch_bytes = _BYTES_PER_PIXEL_MONTH * side**2 * months * (2 if on_cpu else 1)
    if on_cpu:
        memory = psutil.virtual_memory().total
        fitting = min(16, _CPU_BATCH_PIXELS // side**2, int(0.5 * memory / patch_bytes))
    else:
        memory = torch.cuda.get_device_properties(device).total_memory * processes
        fitting = min(32 * processes, int(0.5 * memory / patch_bytes))
    batch = recipe.batch_size or max(2, min(fitting, max(4, patches)))
    # A GPU says when it is out of memory; the CPU's answer is a killed process.
    if on_cpu and batch * patch_bytes > 1.2 * memory:
        raise CubeError(
            f"A batch of {batch} patches of {side} px needs about {batch * patch_bytes / 1e9:.0f} "
            f"GB, and this machine has {memory / 1e9:.0f} GB. Lower --batch-size or --patch."
        )
    batch = math.ceil(batch / processes) * processes
    steps, validation_steps = max(1, patches // batch), None
    if not recipe.whole_epochs:
        steps = max(steps, _FEWEST_STEPS)
        if on_cpu:
            steps, validation_steps = min(steps, _MOST_CPU_STEPS), _MOST_CPU_VALIDATION_STEPS
    return Sizes(
        side, batch, recipe.steps_per_epoch or steps, recipe.validation_steps or validation_steps
    )
