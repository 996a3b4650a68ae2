"""Two-stream late fusion, a control that MAOSTFNet's section 2.9 only names.

Our reading: a whole Transformer baseline for each sensor, trained together on the mean logits.
"""

from collections.abc import Sequence

from pydantic import validate_call
from torch import Tensor

from .network import OPTICAL, SAR, DenseNetwork, Dropout, Outputs, Width
from .parts.convolution import RESIDUAL_HALO
from .parts.timeline import Timeline
from .transformer import Branch


class LateFusion(DenseNetwork):
    halo = RESIDUAL_HALO

    @validate_call
    def __init__(
        self, classes: int, months: Sequence[int], *, width: Width = 32, dropout: Dropout = 0.1
    ) -> None:
        super().__init__(classes, months)
        self.optical = Branch(OPTICAL, classes, width, dropout)
        self.sar = Branch(SAR, classes, width, dropout)

    def run(self, images: Tensor, timeline: Timeline) -> Outputs:
        streams = zip(self.optical(images, timeline), self.sar(images, timeline), strict=True)
        logits, attention = ((optical + sar) / 2 for optical, sar in streams)
        return Outputs(logits, attention=attention)
