"""L-TAE (Sainte Fare Garnot and Landrieu, 2020) on parcel statistics, one encoder a modality."""

import torch
from torch import Tensor, nn

from .blocks import Architecture, Embedding, SeriesEncoding, masked_softmax
from .gru import GRUClassifier
from .inputs import SensorSteps

_HEADS = 16
_KEY_WIDTH = 8


class LTAEEncoder(nn.Module):
    """Each head pools its own share of the channels over time, with one learned query."""

    def __init__(self, features: int, architecture: Architecture) -> None:
        super().__init__()
        width = architecture.width
        self.embed = nn.Sequential(Embedding(features, architecture), nn.Linear(width, 2 * width))
        self.key = nn.Linear(2 * width, _HEADS * _KEY_WIDTH)
        self.query = nn.Parameter(torch.randn(_HEADS, _KEY_WIDTH) * (2 / _KEY_WIDTH) ** 0.5)
        self.mix = nn.Sequential(nn.Linear(2 * width, width), nn.LayerNorm(width), nn.ReLU())

    def forward(self, streams: list[SensorSteps], cutoffs: Tensor) -> SeriesEncoding:
        states = torch.cat([self.embed(steps) for steps in streams], 1)
        seen = torch.cat([steps.seen(cutoffs) for steps in streams], -1)
        keys = self.key(states).unflatten(-1, (_HEADS, -1))
        scores = torch.einsum("bthk,hk->bht", keys, self.query) / _KEY_WIDTH**0.5
        weights = masked_softmax(scores[:, :, None], seen[:, None])
        pooled = torch.einsum("bhct,bthd->bchd", weights, states.unflatten(-1, (_HEADS, -1)))
        return SeriesEncoding(self.mix(pooled.flatten(2)), states, seen)


class LTAE(GRUClassifier):
    encoder = LTAEEncoder
