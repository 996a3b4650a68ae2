"""The contrastive optical and SAR bridge, a control that MAOSTFNet's section 2.9 only names.

Our reading: MAOSTFNet with concatenation for its gate and no boundary head. A symmetric InfoNCE
loss (van den Oord et al. 2018) draws the two stems' embeddings of one place together.
"""

import torch
import torch.nn.functional as F
from pydantic import validate_call
from torch import Tensor, nn

from .layout import InputLayout, size
from .maostfnet import ConcatFusion
from .network import DenseNetwork, Dropout, Outputs, Width
from .parts.backbone import PeriodEncoder, TemporalDecoder
from .parts.convolution import RESIDUAL_HALO, Encoder, stem
from .parts.timeline import Timeline
from .parts.timing import PeriodEmbedding

_CELLS = 8
_TEMPERATURE = 0.1


class ContrastiveBridge(DenseNetwork):
    halo = RESIDUAL_HALO

    @validate_call
    def __init__(
        self, classes: int, layout: InputLayout, *, width: Width = 32, dropout: Dropout = 0.1
    ) -> None:
        super().__init__(classes, layout)
        layout.require("s2", "s1")
        self.optical = stem(size(layout.optical), width, dropout)
        self.sar = stem(size(layout.sar), width, dropout)
        self.projections = nn.ModuleList(nn.Linear(width, width) for _ in range(2))
        self.fusion = ConcatFusion(width)
        self.encoder = PeriodEncoder(
            Encoder(width, width, dropout), PeriodEmbedding(layout, 8 * width)
        )
        self.decoder = TemporalDecoder(width, dropout)
        self.classifier = nn.Conv2d(width, classes, 1)

    def run(self, images: Tensor, timeline: Timeline) -> Outputs:
        optical = self.optical(images[:, self.layout.optical])
        sar = self.sar(images[:, self.layout.sar])
        alignment = None
        if self.training:
            project_optical, project_sar = self.projections
            alignment = info_nce(project_optical(_cells(optical)), project_sar(_cells(sar)))
        fused, _ = self.fusion(optical, sar)
        decoded, attention = self.decoder(*self.encoder(fused, timeline), timeline)
        return Outputs(self.classifier(decoded), auxiliary=alignment, attention=attention)


def info_nce(optical: Tensor, sar: Tensor) -> Tensor:
    """How badly each cell picks out its twin in the other sensor; (images, cells, width) each."""
    with torch.autocast(optical.device.type, enabled=False):
        similarity = F.normalize(optical.float(), dim=2) @ F.normalize(sar.float(), dim=2).mT
        scores = similarity / _TEMPERATURE
        return -(scores.log_softmax(1) + scores.log_softmax(2)).diagonal(0, 1, 2).mean() / 2


def _cells(maps: Tensor) -> Tensor:
    return F.avg_pool2d(maps, (maps.shape[2] // _CELLS, maps.shape[3] // _CELLS)).flatten(2).mT
