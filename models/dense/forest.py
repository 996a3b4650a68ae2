"""The baseline that analysts expect: a random forest on each pixel's gap-filled series."""

from dataclasses import fields

import numpy as np
import torch
from pydantic import PositiveInt, validate_call
from torch import Tensor

from ..pixel_encoder import fill_gaps
from ..trees import Trees
from .layout import InputLayout
from .network import DenseNetwork, Outputs
from .parts.physical import PhysicalUnits

_SMALLEST_PROBABILITY = 1e-3
_ARRAYS = tuple(each.name for each in fields(Trees))


class Forest(DenseNetwork):
    """Its trees are buffers, so it is saved and loaded like a network. It runs on the CPU."""

    halo = 0
    takes_gaps = True
    exportable = False

    @validate_call
    def __init__(
        self,
        classes: int,
        layout: InputLayout,
        *,
        trees: PositiveInt = 60,
        leaf_pixels: PositiveInt = 1,
    ) -> None:
        super().__init__(classes, layout)
        self.trees = trees
        self.leaf_pixels = leaf_pixels
        self.physical = PhysicalUnits(layout)
        first = np.zeros(1, np.int64)
        undecided = np.full((1, classes), 1 / classes, np.float32)
        self.register_load_state_dict_pre_hook(_resize_for)
        self.plant(Trees(first, first, np.full(1, np.inf, np.float32), first, undecided))

    def plant(self, trees: Trees) -> None:
        """Replace the trees."""
        for name in _ARRAYS:
            self.register_buffer(name, torch.tensor(getattr(trees, name)))

    def run_series(self, series: Tensor) -> Outputs:
        return Outputs(self.image_logits(self.physical(series)))

    def image_logits(self, images: Tensor) -> Tensor:
        """Of images of any size, in physical units."""
        batch, _, _, height, width = images.shape
        trees = Trees(*(self.get_buffer(name).cpu().numpy() for name in _ARRAYS))
        probabilities = torch.from_numpy(trees.probabilities(forest_columns(images)))
        logits = (probabilities + _SMALLEST_PROBABILITY).log()
        return logits.view(batch, height, width, -1).permute(0, 3, 1, 2).to(images.device)


def forest_columns(images: Tensor) -> np.ndarray:
    """From (batch, period, channel, y, x) in physical units to (feature, pixel), with no gaps."""
    filled = fill_gaps(images.detach().cpu().float())
    return filled.flatten(1, 2).transpose(0, 1).flatten(1).numpy()


def _resize_for(forest: Forest, state: dict[str, Tensor], prefix: str, *_: object) -> None:
    """The size of a forest is known only from the arrays that are being loaded."""
    for name in _ARRAYS:
        if prefix + name in state:
            forest.register_buffer(name, torch.empty_like(state[prefix + name]))
