"""The Transformer (Vaswani et al. 2017) baseline of MAOSTFNet's section 2.9: one stem for both
sensors, then MAOSTFNet's own encoder, temporal attention and decoder."""

from pydantic import validate_call
from torch import Tensor, nn

from .layout import InputLayout
from .network import DenseNetwork, Dropout, Outputs, Width
from .parts.backbone import Stream, TemporalDecoder
from .parts.convolution import RESIDUAL_HALO
from .parts.timeline import Timeline


class Transformer(DenseNetwork):
    halo = RESIDUAL_HALO

    @validate_call
    def __init__(
        self, classes: int, layout: InputLayout, *, width: Width = 32, dropout: Dropout = 0.1
    ) -> None:
        super().__init__(classes, layout)
        self.branch = Branch(layout, slice(0, len(layout.channels)), classes, width, dropout)

    def run(self, images: Tensor, timeline: Timeline) -> Outputs:
        logits, attention = self.branch(images, timeline)
        return Outputs(logits, attention=attention)


class Branch(nn.Module):
    """From some of the channels to logits and the weight of each period."""

    def __init__(
        self, layout: InputLayout, channels: slice, classes: int, width: int, dropout: float
    ) -> None:
        super().__init__()
        self.stream = Stream(layout, channels, width, dropout)
        self.decoder = TemporalDecoder(width, dropout)
        self.classifier = nn.Conv2d(width, classes, 1)

    def forward(self, images: Tensor, timeline: Timeline) -> tuple[Tensor, Tensor]:
        decoded, attention = self.decoder(*self.stream(images, timeline), timeline)
        return self.classifier(decoded), attention
