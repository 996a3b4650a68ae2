"""STLRNet, from "Sparse-Temporal Crop Mapping with Confidence-Weighted Multi-Source Supervision in
Jilin Province During 2019", section 2.4. Student and teacher differ only in width."""

from collections.abc import Sequence

from pydantic import validate_call
from torch import Tensor, nn

from .network import CHANNELS, DenseNetwork, Dropout, Outputs, Width
from .parts.attention import pool_months
from .parts.backbone import MonthlyEncoder
from .parts.convolution import Decoder, Encoder, Residual, unit
from .parts.timeline import Timeline
from .parts.timing import MonthEmbedding


class STLRNet(DenseNetwork):
    halo = 48

    @validate_call
    def __init__(
        self,
        classes: int,
        months: Sequence[int],
        *,
        width: Width = 24,
        dropout: Dropout = 0.1,
        month_embedding: bool = True,
        temporal_attention: bool = True,
    ) -> None:
        super().__init__(classes, months)
        self.stem = unit(CHANNELS, width)
        self.encoder = MonthlyEncoder(
            Encoder(width, width, dropout, _encoder_stage),
            MonthEmbedding(8 * width) if month_embedding else None,
        )
        self.scorer = (
            nn.Sequential(*unit(8 * width, 2 * width, 1), nn.Conv2d(2 * width, 1, 1))
            if temporal_attention
            else None
        )
        self.decoder = Decoder(width, dropout, _decoder_stage)
        self.head = nn.Sequential(*unit(width, width), nn.Conv2d(width, classes, 1))

    def run(self, images: Tensor, timeline: Timeline) -> Outputs:
        tokens, skips = self.encoder(self.stem(images), timeline)
        if self.scorer is None:
            scores = tokens.new_zeros(tokens.shape[:-1])
        else:
            # The scorer has a batch norm, so it too sees visible months only.
            maps = timeline.pack(tokens.permute(0, 3, 1, 2, 4)).permute(0, 3, 1, 2)
            scores = timeline.tokens(self.scorer(maps))[..., 0]
        bottleneck, attention = pool_months(tokens, scores, timeline)
        logits = self.head(self.decoder(bottleneck, skips))
        return Outputs(logits, bottleneck=bottleneck, attention=attention)


def _separable(inputs: int, outputs: int, stride: int = 1) -> nn.Sequential:
    depthwise = unit(inputs, inputs, stride=stride, groups=inputs)
    return nn.Sequential(*depthwise, *unit(inputs, outputs, 1))


def _encoder_stage(inputs: int, outputs: int, stride: int, dropout: float) -> nn.Sequential:
    return nn.Sequential(_separable(inputs, outputs, stride), _refinement(outputs, dropout))


def _decoder_stage(inputs: int, outputs: int, stride: int, dropout: float) -> nn.Sequential:
    return nn.Sequential(unit(inputs, outputs, stride=stride), _refinement(outputs, dropout))


def _refinement(width: int, dropout: float) -> Residual:
    return Residual(*_separable(width, width), nn.Dropout2d(dropout))
