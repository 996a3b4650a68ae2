"""Hiding observations at random, so that cloud and missing scenes are never new to a network."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ...cube.sensors import NODATA

_CLOUDED_SHARE = 0.5
_RUN_SHARE = 0.3
_MOST_CLOUD = 0.6
_RADAR_LOSS = 0.1
_CLOUD_CELLS = 3


def hide_observations(optical: Tensor, sar: Tensor) -> tuple[Tensor, Tensor]:
    """Counts shaped (batch, time, band, y, x), with more of them unobserved.

    Half the patches get clouds, and some of those a run of periods with no optical view. Radar
    loses a period now and then. Each patch keeps one period as it is.
    """
    batch, time, _, height, width = optical.shape

    def uniform(*shape: int) -> Tensor:
        return torch.rand(batch, *shape, device=optical.device)

    # An image's own level decides most: it is clear, covered, or crossed by the edge of a cloud.
    texture = F.interpolate(
        uniform(time, _CLOUD_CELLS, _CLOUD_CELLS), (height, width), mode="bilinear"
    )
    level = uniform(time, 1, 1) + (texture - 0.5) / 3
    hidden = level < _MOST_CLOUD * uniform(1, 1, 1)
    times = torch.arange(time, device=optical.device)
    first = (uniform(1) * time).floor()
    length = (uniform(1) * time / 2).ceil()
    in_run = (times >= first) & (times < first + length) & (uniform(1) < _RUN_SHARE)
    hidden |= in_run[..., None, None]
    exposed = (times != (uniform(1) * time).floor()) & (uniform(1) < _CLOUDED_SHARE)
    hidden &= exposed[..., None, None]
    radar_hidden = exposed & (uniform(time) < _RADAR_LOSS)
    return (
        optical.masked_fill(hidden[:, :, None], NODATA),
        sar.masked_fill(radar_hidden[..., None, None, None], NODATA),
    )
