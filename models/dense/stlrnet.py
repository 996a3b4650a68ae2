"""STLRNet, from "Sparse-Temporal Crop Mapping with Confidence-Weighted Multi-Source Supervision in
Jilin Province During 2019", section 2.4. Student and teacher differ only in width."""

from pydantic import validate_call
from torch import Tensor, nn

from .layout import InputLayout
from .network import DenseNetwork, Dropout, Outputs, Width
from .parts.attention import pool_periods
from .parts.backbone import PeriodEncoder
from .parts.convolution import Decoder, Encoder, Residual, unit
from .parts.timeline import Timeline
from .parts.timing import PeriodEmbedding


class STLRNet(DenseNetwork):
    halo = 48

    @validate_call
    def __init__(
        self,
        classes: int,
        layout: InputLayout,
        *,
        width: Width = 24,
        dropout: Dropout = 0.1,
        month_embedding: bool = True,
        temporal_attention: bool = True,
    ) -> None:
        super().__init__(classes, layout)
        self.stem = unit(len(layout.channels), width)
        self.encoder = PeriodEncoder(
            Encoder(width, width, dropout, _encoder_stage),
            PeriodEmbedding(layout, 8 * width) if month_embedding else None,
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
            # The scorer has a batch norm, so it too sees visible periods only.
            maps = timeline.pack(tokens.permute(0, 3, 1, 2, 4)).permute(0, 3, 1, 2)
            scores = timeline.tokens(self.scorer(maps))[..., 0]
        bottleneck, attention = pool_periods(tokens, scores, timeline)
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
