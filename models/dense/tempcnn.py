"""TempCNN (Pelletier et al. 2019) before a U-Net, as in MAOSTFNet's section 2.9."""

from pydantic import validate_call
from torch import Tensor, nn

from .layout import InputLayout
from .network import DenseNetwork, Dropout, Outputs, Width
from .parts.convolution import RESIDUAL_HALO, Decoder, Encoder, unit
from .parts.timeline import Timeline


class TempCNN(DenseNetwork):
    halo = RESIDUAL_HALO
    temporal = False

    @validate_call
    def __init__(
        self, classes: int, layout: InputLayout, *, width: Width = 32, dropout: Dropout = 0.1
    ) -> None:
        super().__init__(classes, layout)
        self.embedding = unit(len(layout.channels), width, 1)
        self.convolutions = nn.ModuleList(TemporalUnit(width) for _ in range(2))
        self.encoder = Encoder(width, width, dropout)
        self.decoder = Decoder(width, dropout)
        self.classifier = nn.Conv2d(width, classes, 1)

    def run(self, images: Tensor, timeline: Timeline) -> Outputs:
        maps = self.embedding(images)
        for convolution in self.convolutions:
            maps = convolution(maps, timeline)
        *skips, deepest = self.encoder(timeline.mean(maps))
        return Outputs(self.classifier(self.decoder(deepest, skips)))


class TemporalUnit(nn.Module):
    """A convolution over three periods, in which hidden ones count as padding; batch norm; GELU."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.convolution = nn.Conv2d(width, width, (3, 1), padding=(1, 0), bias=False)
        self.activation = nn.Sequential(nn.BatchNorm2d(width), nn.GELU())

    def forward(self, maps: Tensor, timeline: Timeline) -> Tensor:
        # In channels-last memory, a (time, pixels) image is a view of the packed maps.
        series = timeline.unpack(maps.permute(0, 2, 3, 1))
        mixed = self.convolution(series.flatten(2, 3).permute(0, 3, 1, 2))
        series = mixed.permute(0, 2, 3, 1).reshape(series.shape)
        return self.activation(timeline.pack(series).permute(0, 3, 1, 2))
