"""The default network: a temporal encoder for each pixel, and a light spatial stage."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext

import torch
import torch.nn.functional as F
from pydantic import validate_call
from torch import Tensor, nn

from ..pixel_encoder import PixelEncoder, is_observed, pixelwise
from .layout import InputLayout
from .network import DenseNetwork, Dropout, Outputs, Width
from .parts.physical import PhysicalUnits

_CONTEXT_CHANNELS = 16
_SMALLEST_PROBABILITY = 1e-6


class Compact(DenseNetwork):
    """With `context` off, its only spatial step is fixed smoothing, so points can train it."""

    halo = 8
    takes_gaps = True

    smoothing: Tensor

    @validate_call
    def __init__(
        self,
        classes: int,
        layout: InputLayout,
        *,
        width: Width = 24,
        hidden: Width = 96,
        dropout: Dropout = 0.1,
        context: bool = True,
    ) -> None:
        super().__init__(classes, layout)
        self.physical = PhysicalUnits(layout)
        periods = len(layout.periods)
        self.encoder = PixelEncoder(
            layout.channels, periods, width=width, hidden=hidden, dropout=dropout
        )
        self.classifier = nn.Linear(width, classes)
        self.context = FieldContext(width, classes) if context else None
        taps = torch.tensor([1.0, 2.0, 1.0])
        smoothing = torch.outer(taps, taps).repeat(classes, 1, 1, 1)
        self.register_buffer("smoothing", smoothing, persistent=False)

    def run_series(self, series: Tensor) -> Outputs:
        return Outputs(self.image_logits(self.physical(series)))

    def pixel_logits(self, series: Tensor) -> Tensor:
        """Of pixels on their own, shaped (pixel, period, channel) in physical units."""
        with _in_float32(series):
            return self.classifier(self.encoder(series))

    def image_logits(self, images: Tensor) -> Tensor:
        """Of images of any size, in physical units."""
        with _in_float32(images):
            return self.spatial_stage(self._pixel_maps(images))

    def pixel_stage(self, features: Tensor, times: Sequence[int]) -> Tensor:
        """The part of `forward` that sees each pixel alone. `spatial_stage` is the rest."""
        return self._pixel_maps(self.physical(self._all_periods(features, None, times)))

    def spatial_stage(self, maps: Tensor) -> Tensor:
        """Logits, from what `pixel_stage` made of each pixel."""
        observed = maps[:, :1]
        logits = maps[:, 1 : 1 + self.classes]
        if self.context is not None:
            logits = logits + self.context(maps[:, 1 + self.classes :])
        # Probabilities, since one overconfident pixel would swamp a mean of logits.
        votes = logits.softmax(1) * observed
        votes = F.conv2d(votes, self.smoothing, padding=1, groups=self.classes) / 16
        return (votes + _SMALLEST_PROBABILITY).log()

    def _pixel_maps(self, images: Tensor) -> Tensor:
        """One where a pixel was observed, its own logits, and what its neighbours see of it."""
        firsts = [images[:, :, group[0]] for group in self.encoder.normaliser.groups]
        observed = torch.where(is_observed(torch.cat(firsts, 1)), 1.0, 0.0).amax(1, True)
        features = self.encoder.encode_images(images)
        logits = _at_each_pixel(self.classifier, features)
        maps = [observed, logits]
        if self.context is not None:
            maps.append(self.context.embedded(features, logits.softmax(1)) * observed)
        return torch.cat(maps, 1)


class FieldContext(nn.Module):
    """Corrects each pixel's logits from those within 7 pixels. Untrained, it changes nothing."""

    def __init__(self, width: int, classes: int) -> None:
        super().__init__()
        size = _CONTEXT_CHANNELS
        self.from_features = nn.Conv2d(width, size, 1)
        self.from_classes = nn.Conv2d(classes, size, 1, bias=False)
        self.blocks = nn.ModuleList(
            nn.Conv2d(size, size, 3, padding=dilation, dilation=dilation) for dilation in (1, 2, 4)
        )
        self.correction = nn.Conv2d(size, classes, 1, bias=False)
        nn.init.zeros_(self.correction.weight)

    def embedded(self, features: Tensor, probabilities: Tensor) -> Tensor:
        """The maps that `forward` takes."""
        from_features = _at_each_pixel(self.from_features, features)
        return from_features + _at_each_pixel(self.from_classes, probabilities)

    def forward(self, maps: Tensor) -> Tensor:
        for block in self.blocks:
            maps = maps + block(maps).relu()
        return self.correction(maps)


def _at_each_pixel(layer: nn.Linear | nn.Conv2d, maps: Tensor) -> Tensor:
    return pixelwise(layer, maps.flatten(2)).unflatten(2, maps.shape[2:])


def _in_float32(values: Tensor) -> AbstractContextManager[object]:
    """Whitening would amplify the rounding of 16 bits. An export must hold no autocast block."""
    if torch.is_autocast_enabled(values.device.type):
        return torch.autocast(values.device.type, enabled=False)
    return nullcontext()
