"""From a run's standardised input back to physical units."""

import torch
from torch import Tensor, nn

from ..layout import InputLayout


class PhysicalUnits(nn.Module):
    """Undoes the standardisation of each period, since gaps can be filled only on one scale."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, layout: InputLayout) -> None:
        super().__init__()
        shape = len(layout.periods), len(layout.channels), 1, 1
        self.register_buffer("mean", torch.zeros(shape))
        self.register_buffer("deviation", torch.ones(shape))

    def adopt(self, mean: list[list[float]], deviation: list[list[float]]) -> None:
        """Take the statistics of a run's card."""
        self.mean.copy_(torch.tensor(mean).view_as(self.mean))
        self.deviation.copy_(torch.tensor(deviation).view_as(self.deviation))

    def forward(self, series: Tensor) -> Tensor:
        return series * self.deviation + self.mean
