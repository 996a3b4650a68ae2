"""Two-stream late fusion, a control that MAOSTFNet's section 2.9 only names.

Our reading: a whole Transformer baseline for each sensor, trained together on the mean logits.
"""

from pydantic import validate_call
from torch import Tensor

from .layout import InputLayout
from .network import DenseNetwork, Dropout, Outputs, Width
from .parts.convolution import RESIDUAL_HALO
from .parts.timeline import Timeline
from .transformer import Branch


class LateFusion(DenseNetwork):
    halo = RESIDUAL_HALO

    @validate_call
    def __init__(
        self, classes: int, layout: InputLayout, *, width: Width = 32, dropout: Dropout = 0.1
    ) -> None:
        super().__init__(classes, layout)
        layout.require("s2", "s1")
        self.optical = Branch(layout, layout.optical, classes, width, dropout)
        self.sar = Branch(layout, layout.sar, classes, width, dropout)

    def run(self, images: Tensor, timeline: Timeline) -> Outputs:
        optical_logits, optical_attention = self.optical(images, timeline)
        sar_logits, sar_attention = self.sar(images, timeline)
        logits = (optical_logits + sar_logits) / 2
        return Outputs(logits, attention=(optical_attention + sar_attention) / 2)
