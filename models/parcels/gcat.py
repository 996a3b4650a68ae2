"""The gated cross-attention temporal network, its ungated ablation and its quality variants.

From "Robust Crop Classification Model Based on Asynchronous SAR and Optical Temporal Feature
Fusion", equations 1 to 3.
"""

import torch
from torch import Tensor, nn

from .blocks import (
    HEADS,
    Architecture,
    ParcelNetwork,
    Recurrent,
    SeriesEncoding,
    Shape,
    classifier,
    masked_softmax,
    modalities,
)
from .inputs import Batch, SensorSteps

_QUALITY_FEATURES = 3


class SummaryAttention(nn.Module):
    """One modality's summary reads the other's sequence; an empty sequence adds nothing."""

    def __init__(self, width: int, has_source: bool) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        if has_source:
            self.query = nn.Linear(width, width)
            self.key = nn.Linear(width, width)
            self.value = nn.Linear(width, width)
            self.out = nn.Linear(width, width, bias=False)

    def forward(self, summary: Tensor, source: SeriesEncoding | None) -> Tensor:
        if source is None:
            return self.norm(summary)
        query = _by_head(self.query(summary))
        key = _by_head(self.key(source.states))
        value = _by_head(self.value(source.states))
        weights = masked_softmax(query @ key.mT / key.shape[-1] ** 0.5, source.seen[:, None])
        return self.norm(summary + self.out((weights @ value).transpose(1, 2).flatten(2)))


class GCAT(ParcelNetwork):
    """A modality with no observation yet, or none in the table, has a summary of zeros.

    Its query is then a learned constant, which pools the other modality's sequence.
    """

    def __init__(
        self,
        shape: Shape,
        architecture: Architecture,
        *,
        gated: bool = True,
        embeds_cloud: bool = False,
        gates_on_quality: bool = False,
    ) -> None:
        super().__init__()
        self.width = architecture.width
        self.gates_on_quality = gates_on_quality
        self.optical = (
            Recurrent(shape.optical, architecture, embeds_cloud) if shape.optical else None
        )
        self.radar = Recurrent(shape.radar, architecture) if shape.radar else None
        self.optical_reads_radar = SummaryAttention(self.width, bool(shape.radar))
        self.radar_reads_optical = SummaryAttention(self.width, bool(shape.optical))
        gate_inputs = 2 * self.width + (_QUALITY_FEATURES if gates_on_quality else 0)
        self.gate = nn.Linear(gate_inputs, self.width) if gated else None
        self.classify = classifier(2 * self.width, shape.classes, architecture)

    def forward(self, batch: Batch, cutoffs: Tensor) -> Tensor:
        optical_steps, radar_steps = modalities(batch)
        optical = self.optical(optical_steps, cutoffs) if self.optical else None
        radar = self.radar(radar_steps, cutoffs) if self.radar else None
        absent = cutoffs.new_zeros(*cutoffs.shape, self.width)
        z_optical = self.optical_reads_radar(optical.summary if optical else absent, radar)
        z_radar = self.radar_reads_optical(radar.summary if radar else absent, optical)
        if self.gate is not None:
            evidence = [z_optical, z_radar]
            if self.gates_on_quality:
                evidence.append(_quality(optical_steps, radar, cutoffs))
            gate = self.gate(torch.cat(evidence, -1)).sigmoid()
            z_optical = gate * z_optical
            z_radar = (1 - gate) * z_radar
        return self.classify(torch.cat([z_optical, z_radar], -1))


def _by_head(projected: Tensor) -> Tensor:
    return projected.unflatten(-1, (HEADS, -1)).transpose(1, 2)


def _quality(optical: list[SensorSteps], radar: SeriesEncoding | None, cutoffs: Tensor) -> Tensor:
    """The prefix's mean cloud cover, and the logarithms of its observation counts."""
    cloud = count = torch.zeros_like(cutoffs)
    if optical:
        seen = optical[0].seen(cutoffs)
        count = seen.sum(-1)
        cloud = (seen * optical[0].cloud[:, None]).sum(-1) / count.clamp(min=1)
    radar_count = radar.seen.sum(-1) if radar else torch.zeros_like(count)
    return torch.stack([cloud, count.log1p(), radar_count.log1p()], -1)
