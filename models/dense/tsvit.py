"""TSViT, from Tarasiou, Chavez and Zafeiriou 2023, "ViTs for SITS: Vision Transformers for
Satellite Image Time Series"."""

from typing import Annotated

import torch
import torch.nn.functional as F
from pydantic import Field, validate_call
from torch import Tensor, nn

from .layout import InputLayout
from .network import DenseNetwork, Dropout, Outputs, Width, WindowSide
from .parts.attention import TransformerLayer
from .parts.timeline import Timeline
from .parts.timing import PeriodEmbedding

_TOKEN = 2  # Pixels along the side of a token.


class TSViT(DenseNetwork):
    """An image larger than the window is cut into windows, which never see one another."""

    stride = _TOKEN

    @validate_call
    def __init__(
        self,
        classes: int,
        layout: InputLayout,
        *,
        width: Annotated[Width, Field(multiple_of=4)] = 128,
        dropout: Dropout = 0.0,
        window: Annotated[WindowSide, Field(le=64)] = 16,
        depth: Annotated[int, Field(ge=1, le=24)] = 4,
    ) -> None:
        super().__init__(classes, layout)
        self.window = window
        self.side = window // _TOKEN
        self.embedding = nn.Conv2d(len(layout.channels), width, _TOKEN, _TOKEN)
        self.timing = PeriodEmbedding(layout, width)
        self.class_tokens = nn.Parameter(torch.randn(classes, width))
        self.positions = nn.Parameter(torch.randn(self.side**2, width))
        self.in_time = Layers(width, depth, dropout)
        self.in_space = Layers(width, depth, dropout)
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, _TOKEN**2))

    def run(self, images: Tensor, timeline: Timeline) -> Outputs:
        tokens = timeline.tokens(self.embedding(images)) + self.timing(timeline.slots)
        class_tokens = self.class_tokens.expand(*tokens.shape[:3], -1, -1)
        visible = timeline.visible
        if visible is not None:
            visible = F.pad(visible, (self.classes, 0), value=True)
        tokens = self.in_time(torch.cat([class_tokens, tokens], 3), visible)
        pixels = self._by_window(tokens[:, :, :, : self.classes])
        return Outputs(F.pixel_shuffle(pixels.flatten(3).permute(0, 3, 1, 2), _TOKEN))

    def _by_window(self, tokens: Tensor) -> Tensor:
        """Logits of each token's pixels, after attention within its window and its class."""
        _, height, width, _, _ = tokens.shape
        side = self.side
        rows = (height + side - 1) // side
        columns = (width + side - 1) // side
        tokens = F.pad(tokens, (0, 0, 0, 0, 0, columns * side - width, 0, rows * side - height))
        grid = tokens.unflatten(2, (columns, side)).unflatten(1, (rows, side))
        windows = grid.permute(0, 1, 3, 5, 2, 4, 6).flatten(4, 5)
        pixels = self.head(self.in_space(windows + self.positions)).unflatten(4, (side, side))
        return pixels.permute(0, 1, 4, 2, 5, 3, 6).flatten(3, 4).flatten(1, 2)[:, :height, :width]


class Layers(nn.Module):
    def __init__(self, width: int, depth: int, dropout: float) -> None:
        super().__init__()
        self.layers = nn.ModuleList(
            TransformerLayer(width, dropout, bias=False) for _ in range(depth)
        )
        self.norm = nn.LayerNorm(width)

    def forward(self, tokens: Tensor, visible: Tensor | None = None) -> Tensor:
        for layer in self.layers:
            tokens = layer(tokens, visible)
        return self.norm(tokens)
