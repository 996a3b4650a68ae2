"""The interface that every dense network shares."""

from collections.abc import Collection, Sequence
from typing import Annotated, NamedTuple

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from ...cube.common.errors import CubeError
from .layout import CALENDAR, InputLayout
from .parts.timeline import Timeline

Width = Annotated[int, Field(ge=1, le=512)]
WindowSide = Annotated[int, Field(ge=8, le=1024, multiple_of=8)]
Dropout = Annotated[float, Field(ge=0, lt=1)]
type Numbers = Sequence[int] | Tensor
type Visible = Sequence[bool] | Tensor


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
    """The share of optical features, (batch, time, y, x); zero in hidden periods."""
    attention: Tensor | None = None
    """The weight of each period, (batch, time, y / stride, x / stride); zero in hidden periods."""


class DenseNetwork(nn.Module):
    """Maps standardised features, (batch, time, channel, y, x), to logits, (batch, classes, y, x).

    A subclass implements `run`, or `run_series` if it sets `whole_series`.
    """

    stride: int = 8
    """Tiles must start on multiples of this."""
    halo: int | None = None
    """With this margin around each tile, a tiled pass equals one whole pass."""
    window: int | None = None
    """Where no halo is enough: the size of the windows to predict on and blend."""
    temporal: bool = True
    """Whether the network can serve a subset of its periods."""
    takes_gaps: bool = False
    """Whether unobserved values reach it as NaN, not filled. Implies `whole_series`."""
    whole_series: bool = False
    """Whether it takes all its periods at once, with hidden ones as gaps."""
    exportable: bool = True
    """Whether OpenVINO can run it."""

    slots: Tensor

    def __init__(self, classes: int, layout: InputLayout) -> None:
        super().__init__()
        self.classes = classes
        self.layout = layout
        self.months = layout.months
        self.known_months: Collection[int] = CALENDAR
        self.register_buffer("slots", torch.tensor(layout.slots), persistent=False)

    def run(self, images: Tensor, timeline: Timeline) -> Outputs:
        """The network proper, on packed images whose sides are multiples of the stride."""
        raise NotImplementedError

    def run_series(self, series: Tensor) -> Outputs:
        """The network proper, on all its periods. The sides are multiples of the stride."""
        raise NotImplementedError

    def forward(
        self,
        features: Tensor,
        months: Numbers | None = None,
        visible: Visible | None = None,
        times: Numbers | None = None,
    ) -> Tensor:
        return self.outputs(features, months, visible, times).logits

    def outputs(
        self,
        features: Tensor,
        months: Numbers | None = None,
        visible: Visible | None = None,
        times: Numbers | None = None,
    ) -> Outputs:
        """Logits, with what the losses and figures need beside them.

        The time axis holds all the network's periods, unless `months` names their calendar months
        or `times` their positions among the network's own. `visible` is shaped (time,) or
        (batch, time); hidden periods are never encoded.
        """
        whole_series = self.whole_series or self.takes_gaps
        if months is not None and (whole_series or not self.layout.by_calendar):
            times = self.layout.times(months.tolist() if isinstance(months, Tensor) else months)
            months = None
        self._check_time_axis(features, months, times)
        mask = None if visible is None else _mask(visible, *features.shape[:2])
        if whole_series:
            result = self.run_series(self._padded(self._all_periods(features, mask, times)))
        else:
            result = self._run_visible(features, mask, self._slots(months, times))
        height, width = features.shape[-2:]

        def cropped(maps: Tensor | None) -> Tensor | None:
            return None if maps is None else maps[..., :height, :width]

        return result._replace(
            logits=result.logits[..., :height, :width],
            boundary=cropped(result.boundary),
            gate=cropped(result.gate),
        )

    def _run_visible(self, features: Tensor, mask: Tensor | None, slots: Tensor) -> Outputs:
        batch, time = features.shape[:2]
        if mask is None or mask.ndim == 2 or not self.temporal:
            timeline = Timeline(batch, slots, None if mask is None else mask.expand(batch, time))
            return self.run(self._padded(timeline.pack(features)), timeline)

        # With one mask for the whole batch, hidden periods can simply be left out.
        kept = mask.nonzero()[:, 0].to(features.device)
        result = self._run_visible(features[:, kept], None, slots[kept])

        def in_all_periods(maps: Tensor | None) -> Tensor | None:
            if maps is None:
                return None
            return maps.new_zeros(batch, time, *maps.shape[2:]).index_copy(1, kept, maps)

        return result._replace(
            gate=in_all_periods(result.gate), attention=in_all_periods(result.attention)
        )

    def _all_periods(self, features: Tensor, mask: Tensor | None, times: Numbers | None) -> Tensor:
        gap = torch.nan if self.takes_gaps else 0
        if mask is not None:
            features = features.masked_fill(~mask.to(features.device)[..., None, None, None], gap)
        if times is None or self._is_every_time(times):
            return features
        shape = features.shape[0], len(self.layout.periods), *features.shape[2:]
        positions = torch.as_tensor(times, device=features.device)
        return features.new_full(shape, gap).index_copy(1, positions, features)

    def _padded(self, images: Tensor) -> Tensor:
        height, width = images.shape[-2:]
        if not (height % self.stride or width % self.stride):
            return images
        margins = 0, -width % self.stride, 0, -height % self.stride
        return F.pad(images, margins, value=torch.nan if self.takes_gaps else 0)

    def _slots(self, months: Numbers | None, times: Numbers | None) -> Tensor:
        if isinstance(times, Tensor):
            return self.slots[times]
        if times is not None:
            return torch.tensor([self.layout.slots[at] for at in times], device=self.slots.device)
        if months is not None:
            return torch.as_tensor(months, dtype=torch.int64, device=self.slots.device)
        return self.slots

    def _is_every_time(self, times: Numbers) -> bool:
        every_time = tuple(range(len(self.layout.periods)))
        return not isinstance(times, Tensor) and tuple(times) == every_time

    def _check_time_axis(
        self, features: Tensor, months: Numbers | None, times: Numbers | None
    ) -> None:
        named = months if times is None else times
        time = len(self.layout.periods if named is None else named)
        channels = len(self.layout.channels)
        if features.ndim != 5 or features.shape[1] != time or features.shape[2] != channels:
            raise CubeError(
                f"Features for {time} periods must be shaped (batch, {time}, {channels}, y, x), "
                f"not {tuple(features.shape)}. Name other months with `months`."
            )
        months = _values(months)
        times = _values(times)
        other_months = months is not None and months != self.months
        other_times = times is not None and not self._is_every_time(times)
        if not self.temporal and (other_months or other_times):
            raise CubeError(
                f"This network takes exactly the months {self.months}. "
                "Give it those, or train one for the months that you have."
            )
        if any(month not in self.known_months for month in months or ()):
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


def _values(numbers: Numbers | None) -> tuple[int, ...] | None:
    """None also where reading them would stall a GPU or break a compiled graph."""
    if not isinstance(numbers, Tensor):
        return None if numbers is None else tuple(numbers)
    if numbers.device.type == "cpu" and not torch.compiler.is_compiling():
        return tuple(numbers.tolist())
    return None
