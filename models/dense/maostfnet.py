"""MAOSTFNet, from "Month-Aware Optical and SAR Temporal Fusion for Growing Season Crop
Classification", section 2.6. Its ablations and controls are options."""

from collections.abc import Mapping
from typing import Annotated, Literal, cast

import torch
import torch.nn.functional as F
from pydantic import Field, validate_call
from torch import Tensor, nn

from ...cube.common.errors import CubeError
from .layout import InputLayout, size
from .network import DenseNetwork, Dropout, Outputs, Width
from .parts.backbone import PeriodEncoder, TemporalDecoder
from .parts.convolution import RESIDUAL_HALO, Encoder, stem, unit
from .parts.timeline import Timeline
from .parts.timing import DegreeDayEmbedding, PeriodEmbedding, StageEmbedding

Fusion = Literal["gate", "channel-gate", "fixed", "concat"]
Timing = Literal["calendar", "none", "gdd", "stage"]
type MonthValues = Mapping[Annotated[int, Field(ge=1, le=12)], float | str]

_SENSORS = {"both": ("s2", "s1"), "optical": ("s2",), "sar": ("s1",)}


class MAOSTFNet(DenseNetwork):
    halo = RESIDUAL_HALO

    @validate_call
    def __init__(
        self,
        classes: int,
        layout: InputLayout,
        *,
        width: Width = 32,
        dropout: Dropout = 0.1,
        sensors: Literal["both", "optical", "sar"] = "both",
        fusion: Fusion = "gate",
        timing: Timing = "calendar",
        month_values: MonthValues | None = None,
        temporal_attention: bool = True,
        boundary_head: bool = True,
    ) -> None:
        super().__init__(classes, layout)
        if sensors != "both" and fusion != "gate":
            raise CubeError(f"fusion='{fusion}' needs both sensors. Leave out one of the options.")
        layout.require(*_SENSORS[sensors])
        self.optical = None if sensors == "sar" else stem(size(layout.optical), width, dropout)
        self.sar = None if sensors == "optical" else stem(size(layout.sar), width, dropout)
        self.fusion = _fusion(fusion, width) if sensors == "both" else None
        embedding = _timing(timing, 8 * width, month_values, layout)
        if month_values:
            self.known_months = tuple(month_values)
        self.encoder = PeriodEncoder(Encoder(width, width, dropout), embedding)
        self.decoder = TemporalDecoder(width, dropout, temporal_attention)
        self.classifier = nn.Conv2d(width, classes, 1)
        self.boundary = nn.Conv2d(width, 1, 1) if boundary_head else None

    def run(self, images: Tensor, timeline: Timeline) -> Outputs:
        streams = []
        if self.optical is not None:
            streams.append(self.optical(images[:, self.layout.optical]))
        if self.sar is not None:
            streams.append(self.sar(images[:, self.layout.sar]))
        fused = streams[0]
        gate = None
        if self.fusion is not None:
            fused, gate = self.fusion(*streams)
        decoded, attention = self.decoder(*self.encoder(fused, timeline), timeline)
        return Outputs(
            self.classifier(decoded),
            boundary=None if self.boundary is None else self.boundary(decoded),
            gate=None if gate is None else timeline.unpack(gate.mean(1)),
            attention=attention,
        )


class GatedFusion(nn.Module):
    """Equations 13 and 14, with one gate for a pixel or one for each of its channels."""

    def __init__(self, width: int, gates: int) -> None:
        super().__init__()
        self.gate = nn.Sequential(
            nn.Conv2d(2 * width, width, 3, padding=1),
            nn.GELU(),
            nn.Conv2d(width, gates, 1),
            nn.Sigmoid(),
        )

    def forward(self, optical: Tensor, sar: Tensor) -> tuple[Tensor, Tensor]:
        # The first layer in two halves: the joined maps would be the network's largest.
        first, *rest = self.gate
        of_optical, of_sar = cast(Tensor, first.weight).chunk(2, 1)
        gate = F.conv2d(optical, of_optical, cast(Tensor, first.bias), padding=1)
        gate = gate + F.conv2d(sar, of_sar, padding=1)
        for layer in rest:
            gate = layer(gate)
        return sar + (optical - sar) * gate, gate


class EqualFusion(nn.Module):
    def forward(self, optical: Tensor, sar: Tensor) -> tuple[Tensor, None]:
        return (optical + sar) / 2, None


class ConcatFusion(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.projection = unit(2 * width, width, 1)

    def forward(self, optical: Tensor, sar: Tensor) -> tuple[Tensor, None]:
        return self.projection(torch.cat([optical, sar], 1)), None


def _fusion(kind: Fusion, width: int) -> nn.Module:
    if kind == "fixed":
        return EqualFusion()
    if kind == "concat":
        return ConcatFusion(width)
    return GatedFusion(width, gates=1 if kind == "gate" else width)


def _timing(
    kind: Timing, width: int, values: MonthValues | None, layout: InputLayout
) -> nn.Module | None:
    if kind in ("calendar", "none"):
        if values:
            raise CubeError("month_values needs timing='gdd' or timing='stage'.")
        return PeriodEmbedding(layout, width) if kind == "calendar" else None
    values = values or {}
    missing = [month for month in layout.months if month not in values]
    if missing:
        raise CubeError(f"timing='{kind}' needs a value in month_values for the months {missing}.")
    if kind == "gdd":
        return DegreeDayEmbedding(layout, width, values)
    return StageEmbedding(layout, width, values)
