"""U-Net (Ronneberger et al. 2015) on stacked months, as in MAOSTFNet's section 2.9."""

from pydantic import validate_call
from torch import Tensor, nn

from .layout import InputLayout
from .network import DenseNetwork, Dropout, Outputs, Width
from .parts.convolution import RESIDUAL_HALO, Decoder, Encoder
from .parts.timeline import Timeline


class UNet(DenseNetwork):
    halo = RESIDUAL_HALO
    temporal = False

    @validate_call
    def __init__(
        self, classes: int, layout: InputLayout, *, width: Width = 32, dropout: Dropout = 0.1
    ) -> None:
        super().__init__(classes, layout)
        self.encoder = Encoder(len(layout.channels) * len(layout.periods), width, dropout)
        self.decoder = Decoder(width, dropout)
        self.classifier = nn.Conv2d(width, classes, 1)

    def run(self, images: Tensor, timeline: Timeline) -> Outputs:
        *skips, deepest = self.encoder(timeline.stack(images))
        return Outputs(self.classifier(self.decoder(deepest, skips)))
