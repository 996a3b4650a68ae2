"""Convolutional blocks, and the four-scale encoder and decoder made of them."""

from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def unit(
    inputs: int, outputs: int, kernel: int = 3, stride: int = 1, dilation: int = 1, groups: int = 1
) -> nn.Sequential:
    """Convolution, batch norm, GELU."""
    padding = dilation * (kernel // 2)
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, stride, padding, dilation, groups, bias=False),
        nn.BatchNorm2d(outputs),
        nn.GELU(),
    )


def stem(inputs: int, outputs: int, dropout: float) -> nn.Sequential:
    """A network's first layer, from input channels to its width."""
    return nn.Sequential(*unit(inputs, outputs), nn.Dropout2d(dropout))


class Residual(nn.Sequential):
    """Layers with an identity shortcut around them."""

    def forward(self, input: Tensor) -> Tensor:
        return input + super().forward(input)


def residual_stage(inputs: int, outputs: int, stride: int, dropout: float) -> nn.Sequential:
    """The `Stage` of MAOSTFNet and its baselines."""
    return nn.Sequential(
        unit(inputs, outputs, stride=stride),
        Residual(unit(outputs, outputs), nn.Dropout2d(dropout), unit(outputs, outputs)),
    )


type Stage = Callable[[int, int, int, float], nn.Module]
"""Makes the layers of one scale from their input width, output width, stride and dropout."""


class Encoder(nn.Module):
    """Maps at 1, 1/2, 1/4 and 1/8 of the resolution, with 1, 2, 4 and 8 times the width."""

    def __init__(
        self, inputs: int, width: int, dropout: float, stage: Stage = residual_stage
    ) -> None:
        super().__init__()
        deeper = [stage(scale * width, 2 * scale * width, 2, dropout) for scale in (1, 2, 4)]
        self.stages = nn.ModuleList([stage(inputs, width, 1, dropout), *deeper])

    def forward(self, maps: Tensor) -> list[Tensor]:
        scales = []
        for stage in self.stages:
            maps = stage(maps)
            scales.append(maps)
        return scales


class Decoder(nn.Module):
    """Three times: upsample, join the encoder's map of that scale, convolve."""

    def __init__(self, width: int, dropout: float, stage: Stage = residual_stage) -> None:
        super().__init__()
        self.stages = nn.ModuleList(
            stage(3 * scale * width, scale * width, 1, dropout) for scale in (4, 2, 1)
        )

    def forward(self, maps: Tensor, skips: Sequence[Tensor]) -> Tensor:
        for stage, skip in zip(self.stages, skips[::-1], strict=True):
            maps = stage(torch.cat([upsampled(maps, 2), skip], 1))
        return maps


def upsampled(maps: Tensor, factor: int) -> Tensor:
    """By bilinear interpolation."""
    # Corners are not aligned, so a pixel's value does not depend on the size of its tile.
    # CUDA's autocast would widen the largest maps of the network to float32 here.
    with torch.autocast("cuda", enabled=False):
        return F.interpolate(maps, scale_factor=factor, mode="bilinear", align_corners=False)


RESIDUAL_HALO = 72
"""The reach of the residual encoder and decoder after up to two further 3x3 convolutions."""
