"""The interface that every dense network shares."""

from collections.abc import Collection, Sequence
from typing import Annotated, NamedTuple

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from ...cube.common.errors import CubeError
from .parts.timeline import Timeline

CHANNELS = 16
OPTICAL = slice(0, 12)
SAR = slice(12, CHANNELS)
CALENDAR = range(1, 13)

Width = Annotated[int, Field(ge=1, le=512)]
Window = Annotated[int, Field(ge=8, le=1024, multiple_of=8)]
Dropout = Annotated[float, Field(ge=0, lt=1)]
Months = Sequence[int] | Tensor
Visible = Sequence[bool] | Tensor


class Outputs(NamedTuple):
    """What a network makes of a batch. A field is None where the network has no such part."""

    logits: Tensor
    """(batch, classes, y, x)"""
    boundary: Tensor | None = None
    """Logits of a class boundary, (batch, 1, y, x)."""
    bottleneck: Tensor | None = None
    """Features to distil and to draw to prototypes, (batch, channels, y / stride, x / stride)."""
    auxiliary: Tensor | None = None
    """A scalar loss of the network's own, in training mode."""
    gate: Tensor | None = None
    """The share of optical features, (batch, time, y, x); zero in hidden months."""
    attention: Tensor | None = None
    """The weight of each month, (batch, time, y / stride, x / stride); zero in hidden months."""


class DenseNetwork(nn.Module):
    """Maps standardised features, (batch, time, 16, y, x), to logits, (batch, classes, y, x)."""

    stride: int = 8
    """Tiles must start on multiples of this."""
    halo: int | None = None
    """With this margin around each tile, a tiled pass equals one whole pass."""
    window: int | None = None
    """Where no halo is enough: the size of the windows to predict on and blend."""
    temporal: bool = True
    """Whether the network can serve a subset of its months."""

    calendar: Tensor

    def __init__(self, classes: int, months: Sequence[int]) -> None:
        super().__init__()
        self.classes = classes
        self.months = tuple(months)
        self.known_months: Collection[int] = CALENDAR
        self.register_buffer("calendar", torch.tensor(self.months), persistent=False)

    def run(self, images: Tensor, timeline: Timeline) -> Outputs:
        """The network proper, on packed images whose sides are multiples of the stride."""
        raise NotImplementedError

    def forward(
        self, features: Tensor, months: Months | None = None, visible: Visible | None = None
    ) -> Tensor:
        return self.outputs(features, months, visible).logits

    def outputs(
        self, features: Tensor, months: Months | None = None, visible: Visible | None = None
    ) -> Outputs:
        """Logits, with what the losses and figures need beside them.

        `months` are the calendar months of the time axis, by default the network's own. `visible`
        is shaped (time,) or (batch, time); hidden months are never encoded.
        """
        calendar = self._calendar(features, months)
        batch, time, _, height, width = features.shape
        mask = None if visible is None else _mask(visible, batch, time)
        kept = None
        if mask is not None and mask.ndim == 1 and self.temporal:
            kept = mask.nonzero()[:, 0].to(features.device)
            features, calendar, mask = features[:, kept], calendar[kept], None
        timeline = Timeline(batch, calendar, None if mask is None else mask.expand(batch, time))

        images = timeline.pack(features)
        if height % self.stride or width % self.stride:
            images = F.pad(images, (0, -width % self.stride, 0, -height % self.stride))
        result = self.run(images, timeline)

        def cropped(maps: Tensor | None) -> Tensor | None:
            return None if maps is None else maps[..., :height, :width]

        def in_all_months(maps: Tensor | None) -> Tensor | None:
            if maps is None or kept is None:
                return maps
            return maps.new_zeros(batch, time, *maps.shape[2:]).index_copy(1, kept, maps)

        return Outputs(
            logits=result.logits[..., :height, :width],
            boundary=cropped(result.boundary),
            bottleneck=result.bottleneck,
            auxiliary=result.auxiliary,
            gate=in_all_months(cropped(result.gate)),
            attention=in_all_months(result.attention),
        )

    def _calendar(self, features: Tensor, months: Months | None) -> Tensor:
        time = len(self.months if months is None else months)
        if features.ndim != 5 or features.shape[1] != time or features.shape[2] != CHANNELS:
            raise CubeError(
                f"Features for {time} months must be shaped (batch, {time}, {CHANNELS}, y, x), "
                f"not {tuple(features.shape)}. Name other months with `months`."
            )
        if months is None:
            return self.calendar
        if not isinstance(months, Tensor):
            self._check_months(tuple(months))
        elif _free_to_read(months):
            self._check_months(tuple(months.tolist()))
        return torch.as_tensor(months, dtype=torch.int64, device=features.device)

    def _check_months(self, months: tuple[int, ...]) -> None:
        if not self.temporal and months != self.months:
            raise CubeError(
                f"This network takes exactly the months {self.months}, not {months}. "
                "Give it those, or train one for these."
            )
        if any(month not in self.known_months for month in months):
            raise CubeError(f"Months must be among {tuple(self.known_months)}, not {months}.")


def _mask(visible: Visible, batch: int, time: int) -> Tensor:
    mask = torch.as_tensor(visible, dtype=torch.bool)
    if mask.shape not in [(time,), (batch, time)]:
        raise CubeError(
            f"`visible` must be shaped ({time},) or ({batch}, {time}), not {tuple(mask.shape)}."
        )
    if not torch.compiler.is_compiling() and not mask.any(-1).all():
        raise CubeError("`visible` hides every month of a sample. Leave at least one visible.")
    return mask


def _free_to_read(tensor: Tensor) -> bool:
    """Reading values would stall a GPU and break a compiled graph."""
    return tensor.device.type == "cpu" and not torch.compiler.is_compiling()
