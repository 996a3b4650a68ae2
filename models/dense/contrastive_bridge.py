"""The contrastive optical and SAR bridge, a control that MAOSTFNet's section 2.9 only names.

Our reading: MAOSTFNet with concatenation for its gate and no boundary head. A symmetric InfoNCE
loss (van den Oord et al. 2018) draws the two stems' embeddings of one place together.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from pydantic import validate_call
from torch import Tensor, nn

from .maostfnet import ConcatFusion
from .network import OPTICAL, SAR, DenseNetwork, Dropout, Outputs, Width
from .parts.backbone import MonthlyEncoder, TemporalDecoder
from .parts.convolution import RESIDUAL_HALO, Encoder, stem
from .parts.timeline import Timeline
from .parts.timing import MonthEmbedding

_CELLS = 8
_TEMPERATURE = 0.1


class ContrastiveBridge(DenseNetwork):
    halo = RESIDUAL_HALO

    @validate_call
    def __init__(
        self, classes: int, months: Sequence[int], *, width: Width = 32, dropout: Dropout = 0.1
    ) -> None:
        super().__init__(classes, months)
        self.optical = stem(12, width, dropout)
        self.sar = stem(4, width, dropout)
        self.projections = nn.ModuleList(nn.Linear(width, width) for _ in range(2))
        self.fusion = ConcatFusion(width)
        self.encoder = MonthlyEncoder(Encoder(width, width, dropout), MonthEmbedding(8 * width))
        self.decoder = TemporalDecoder(width, dropout)
        self.classifier = nn.Conv2d(width, classes, 1)

    def run(self, images: Tensor, timeline: Timeline) -> Outputs:
        streams = self.optical(images[:, OPTICAL]), self.sar(images[:, SAR])
        alignment = None
        if self.training:
            pairs = zip(self.projections, streams, strict=True)
            alignment = info_nce(*(project(_cells(maps)) for project, maps in pairs))
        fused, _ = self.fusion(*streams)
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
