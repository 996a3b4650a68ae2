"""The visible periods of a batch, folded into the batch axis so that only they are encoded."""

import torch
from torch import Tensor


class Timeline:
    """Moves maps between "packed", (visible images, ...), and (batch, time, ...).

    `slots` holds each period's row in the tables of `timing`. `visible` is
    shaped (batch, time), or None when all are.
    """

    def __init__(self, batch: int, slots: Tensor, visible: Tensor | None) -> None:
        self.shape = (batch, slots.shape[0])
        self.slots = slots
        self.visible = None if visible is None else visible.to(slots.device)
        # Found where the mask lives: one on the CPU does not make a GPU wait.
        self._rows = None if visible is None else visible.flatten().nonzero()[:, 0].to(slots.device)

    def pack(self, series: Tensor) -> Tensor:
        """The visible images of (batch, time, ...), along one axis."""
        images = series.flatten(0, 1)
        return images if self._rows is None else images.index_select(0, self._rows)

    def unpack(self, packed: Tensor) -> Tensor:
        """(batch, time, ...), zero in hidden periods."""
        if self._rows is not None:
            slots = packed.new_zeros(self.shape[0] * self.shape[1], *packed.shape[1:])
            packed = slots.index_copy(0, self._rows, packed)
        return packed.unflatten(0, self.shape)

    def stack(self, maps: Tensor) -> Tensor:
        """Packed maps as (batch, time * channels, y, x), zero in hidden periods."""
        return self.unpack(maps).flatten(1, 2)

    def mean(self, maps: Tensor) -> Tensor:
        """Each sample's mean over its visible periods, in the memory format of the packed maps."""
        if maps.stride(1) == 1:
            return self._mean(maps.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)
        return self._mean(maps)

    def _mean(self, maps: Tensor) -> Tensor:
        if self.visible is None:
            return self.unpack(maps).mean(1)
        counts = self.visible.sum(1).view(-1, 1, 1, 1)
        return self.unpack(maps).sum(1, dtype=maps.dtype) / counts

    def tokens(self, maps: Tensor) -> Tensor:
        """Packed maps as one sequence per pixel: (batch, y, x, time, channels)."""
        return self.unpack(maps.permute(0, 2, 3, 1)).permute(0, 2, 3, 1, 4)

    def softmax(self, scores: Tensor) -> Tensor:
        """Weights over the visible periods, from scores shaped (batch, ..., time)."""
        return masked_softmax(scores, self.visible)


def masked_softmax(scores: Tensor, visible: Tensor | None) -> Tensor:
    """Over the last axis, with zero for whatever is not `visible`."""
    if visible is not None:
        hidden = ~visible.reshape(visible.shape[0], *[1] * (scores.ndim - 2), -1)
        scores = scores.masked_fill(hidden, -torch.inf)
    return scores.softmax(-1).to(scores.dtype)
