"""Vectors that tell a network when in the season an image was taken, looked up by month."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from ....cube.common.errors import CubeError

_ENTRIES = 13  # Indexed by calendar month; entry 0 is unused, as in the papers.


class MonthEmbedding(nn.Embedding):
    def __init__(self, width: int) -> None:
        super().__init__(_ENTRIES, width)
        nn.init.normal_(self.weight, std=0.02)


class StageEmbedding(MonthEmbedding):
    """One learned vector for each stage of a crop calendar, shared by the months in that stage."""

    first_month: Tensor

    def __init__(self, width: int, stages: Mapping[int, float | str]) -> None:
        super().__init__(width)
        first_month = torch.zeros(_ENTRIES, dtype=torch.int64)
        for month, stage in stages.items():
            first_month[month] = min(other for other in stages if stages[other] == stage)
        self.register_buffer("first_month", first_month, persistent=False)

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(self.first_month[input])


class DegreeDayEmbedding(nn.Module):
    """A learned function of each month's growing degree days, as a share of the largest."""

    shares: Tensor

    def __init__(self, width: int, degree_days: Mapping[int, float | str]) -> None:
        super().__init__()
        shares = torch.zeros(_ENTRIES, 1)
        for month, value in degree_days.items():
            if isinstance(value, str) or not 0 <= value < torch.inf:
                raise CubeError(
                    f"Growing degree days must be numbers from 0 up; month {month} has {value!r}."
                )
            shares[month] = value
        self.register_buffer("shares", shares / shares.max().clamp_min(1), persistent=False)
        self.layers = nn.Sequential(nn.Linear(1, width), nn.GELU(), nn.Linear(width, width))

    def forward(self, months: Tensor) -> Tensor:
        return self.layers(self.shares[months])
