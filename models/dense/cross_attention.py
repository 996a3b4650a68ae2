"""Cross-modal attention fusion, a control that MAOSTFNet's section 2.9 only names.

Our reading: each sensor has its own encoder. At the bottleneck, each pixel's months in one sensor
attend to its months in the other. The mean of both goes through MAOSTFNet's decoder.
"""

from pydantic import validate_call
from torch import Tensor, nn

from .layout import InputLayout
from .network import DenseNetwork, Dropout, Outputs, Width
from .parts.attention import TransformerLayer
from .parts.backbone import Stream, TemporalDecoder
from .parts.convolution import RESIDUAL_HALO
from .parts.timeline import Timeline


class CrossAttention(DenseNetwork):
    halo = RESIDUAL_HALO

    @validate_call
    def __init__(
        self, classes: int, layout: InputLayout, *, width: Width = 32, dropout: Dropout = 0.1
    ) -> None:
        super().__init__(classes, layout)
        layout.require("s2", "s1")
        self.optical = Stream(layout, layout.optical, width, dropout)
        self.sar = Stream(layout, layout.sar, width, dropout)
        self.optical_from_sar = TransformerLayer(8 * width, dropout)
        self.sar_from_optical = TransformerLayer(8 * width, dropout)
        self.decoder = TemporalDecoder(width, dropout)
        self.classifier = nn.Conv2d(width, classes, 1)

    def run(self, images: Tensor, timeline: Timeline) -> Outputs:
        optical, optical_skips = self.optical(images, timeline)
        sar, sar_skips = self.sar(images, timeline)
        tokens = (
            self.optical_from_sar(optical, timeline.visible, context=sar)
            + self.sar_from_optical(sar, timeline.visible, context=optical)
        ) / 2
        skips = [(a + b) / 2 for a, b in zip(optical_skips, sar_skips, strict=True)]
        decoded, attention = self.decoder(tokens, skips, timeline)
        return Outputs(self.classifier(decoded), attention=attention)
