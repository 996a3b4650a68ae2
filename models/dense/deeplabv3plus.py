"""DeepLabV3+ (Chen et al. 2018) on stacked months, as in MAOSTFNet's section 2.9."""

import torch
from pydantic import validate_call
from torch import Tensor, nn

from .layout import InputLayout
from .network import DenseNetwork, Dropout, Outputs, Width, WindowSide
from .parts.convolution import Encoder, unit, upsampled
from .parts.timeline import Timeline


class DeepLabV3Plus(DenseNetwork):
    temporal = False

    @validate_call
    def __init__(
        self,
        classes: int,
        layout: InputLayout,
        *,
        width: Width = 32,
        dropout: Dropout = 0.1,
        window: WindowSide = 256,
    ) -> None:
        super().__init__(classes, layout)
        self.window = window
        self.encoder = Encoder(len(layout.channels) * len(layout.periods), width, dropout)
        self.pyramid = AtrousPyramid(8 * width, 4 * width, dropout)
        self.skip = unit(width, width, 1)
        self.decoder = nn.Sequential(unit(5 * width, 2 * width), unit(2 * width, 2 * width))
        self.classifier = nn.Conv2d(2 * width, classes, 1)

    def run(self, images: Tensor, timeline: Timeline) -> Outputs:
        finest, *_, deepest = self.encoder(timeline.stack(images))
        context = upsampled(self.pyramid(deepest), self.stride)
        return Outputs(self.classifier(self.decoder(torch.cat([context, self.skip(finest)], 1))))


class AtrousPyramid(nn.Module):
    def __init__(self, inputs: int, outputs: int, dropout: float) -> None:
        super().__init__()
        dilated = [unit(inputs, outputs, dilation=rate) for rate in (6, 12, 18)]
        self.branches = nn.ModuleList([unit(inputs, outputs, 1), *dilated])
        # Pooling leaves one value a sample, too few for a batch norm when batches are small.
        self.pooled = nn.Sequential(
            nn.Linear(inputs, outputs, bias=False), nn.LayerNorm(outputs), nn.GELU()
        )
        self.merge = nn.Sequential(*unit(5 * outputs, outputs, 1), nn.Dropout2d(dropout))

    def forward(self, maps: Tensor) -> Tensor:
        branches = [branch(maps) for branch in self.branches]
        pooled = self.pooled(maps.mean((2, 3)))[..., None, None].expand_as(branches[0])
        return self.merge(torch.cat([*branches, pooled], 1))
