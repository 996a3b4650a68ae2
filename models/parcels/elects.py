"""ELECTS (Russwurm et al., 2023) on parcel statistics: an LSTM that learns when to stop.

It reads one stream: the optical, or in a table without it the first radar orbit.
The stopping head shapes training alone. Acceptance goes through calibration, as for every model.
"""

from torch import Tensor, nn
from torch.nn import functional

from .blocks import Architecture, Embedding, ParcelNetwork, Shape, classifier, last_seen
from .inputs import NEVER, Batch

_ACCURACY_WEIGHT = 0.5
_SMOOTHING = 10.0


class ELECTS(ParcelNetwork):
    def __init__(self, shape: Shape, architecture: Architecture) -> None:
        super().__init__()
        width = architecture.width
        self.embed = Embedding(shape.optical or shape.radar, architecture)
        self.lstm = nn.LSTM(width, width, num_layers=2, batch_first=True)
        self.classify = classifier(width, shape.classes, architecture)
        self.stop = nn.Linear(width, 1)
        nn.init.constant_(self.stop.bias, -5.0)  # It starts by waiting until the end.

    def forward(self, batch: Batch, cutoffs: Tensor) -> Tensor:
        (steps,) = batch.values()
        return self.classify(last_seen(self.lstm(self.embed(steps))[0], steps.seen(cutoffs)))

    def loss(self, batch: Batch, cutoffs: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
        """Cross-entropy less a reward for being right early, weighed by the chance of stopping."""
        (steps,) = batch.values()
        states, _ = self.lstm(self.embed(steps))
        real = steps.days < NEVER
        position = real.cumsum(1)
        length = real.sum(1, keepdim=True).clamp(min=1)
        stop = self.stop(states)[..., 0].float().sigmoid().masked_fill(position == length, 1)
        still_going = functional.pad((1 - stop[:, :-1]).cumprod(1), (1, 0), value=1)
        chance = (stop * still_going + _SMOOTHING / length) * real
        logits = self.classify(states).transpose(1, 2)
        error = functional.cross_entropy(logits, labels[:, None].expand_as(real), reduction="none")
        reward = (-error).exp() * (1 - (position - 1) / length)
        each = (chance * (_ACCURACY_WEIGHT * error - (1 - _ACCURACY_WEIGHT) * reward)).sum(1)
        return (each * weights[labels]).sum() / weights[labels].sum()
