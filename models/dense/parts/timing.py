"""Vectors that tell a network when in the season an image was taken, looked up by its slot."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from ....cube.common.errors import CubeError
from ..layout import InputLayout

type MonthValues = Mapping[int, float | str]


class PeriodEmbedding(nn.Embedding):
    def __init__(self, layout: InputLayout, width: int) -> None:
        super().__init__(len(layout.slot_months), width)
        nn.init.normal_(self.weight, std=0.02)


class StageEmbedding(PeriodEmbedding):
    """One learned vector for each stage of a crop calendar, shared by the periods in that stage."""

    first_slots: Tensor

    def __init__(self, layout: InputLayout, width: int, stages: MonthValues) -> None:
        super().__init__(layout, width)
        slot_stages = [stages.get(month) for month in layout.slot_months]
        first_slots = torch.tensor([slot_stages.index(stage) for stage in slot_stages])
        self.register_buffer("first_slots", first_slots, persistent=False)

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(self.first_slots[input])


class DegreeDayEmbedding(nn.Module):
    """A learned function of each month's growing degree days, as a share of the largest."""

    shares: Tensor

    def __init__(self, layout: InputLayout, width: int, degree_days: MonthValues) -> None:
        super().__init__()
        for month, value in degree_days.items():
            if isinstance(value, str) or not 0 <= value < torch.inf:
                raise CubeError(
                    f"Growing degree days must be numbers from 0 up; month {month} has {value!r}."
                )
        values = torch.tensor([[float(degree_days.get(month, 0))] for month in layout.slot_months])
        largest = max(1.0, *map(float, degree_days.values()))
        self.register_buffer("shares", values / largest, persistent=False)
        self.layers = nn.Sequential(nn.Linear(1, width), nn.GELU(), nn.Linear(width, width))

    def forward(self, slots: Tensor) -> Tensor:
        return self.layers(self.shares[slots])
