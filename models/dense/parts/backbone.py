"""The path from embedded images to decoded features in MAOSTFNet, sections 2.6.2 and 2.6.3."""

from collections.abc import Sequence

from torch import Tensor, nn

from ..layout import InputLayout, size
from .attention import TransformerLayer, pool_periods
from .convolution import Decoder, Encoder, stem
from .timeline import Timeline
from .timing import PeriodEmbedding


class PeriodEncoder(nn.Module):
    """Encodes each period alone. Gives skip maps averaged over time, and bottleneck tokens."""

    def __init__(self, encoder: Encoder, timing: nn.Module | None) -> None:
        super().__init__()
        self.encoder = encoder
        self.timing = timing

    def forward(self, embedded: Tensor, timeline: Timeline) -> tuple[Tensor, list[Tensor]]:
        *skips, deepest = self.encoder(embedded)
        tokens = timeline.tokens(deepest)
        if self.timing is not None:
            tokens = tokens + self.timing(timeline.slots)
        return tokens, [timeline.mean(skip) for skip in skips]


class TemporalDecoder(nn.Module):
    """Pools each pixel's periods, by attention or else equally, and decodes the result."""

    def __init__(self, width: int, dropout: float, attention: bool = True) -> None:
        super().__init__()
        self.transformer = TransformerLayer(8 * width, dropout) if attention else None
        self.scorer = nn.Linear(8 * width, 1) if attention else None
        self.decoder = Decoder(width, dropout)

    def forward(
        self, tokens: Tensor, skips: Sequence[Tensor], timeline: Timeline
    ) -> tuple[Tensor, Tensor]:
        """Decoded features, and the weight of each period."""
        if self.transformer is None or self.scorer is None:
            scores = tokens.new_zeros(tokens.shape[:-1])
        else:
            tokens = self.transformer(tokens, timeline.visible)
            scores = self.scorer(tokens)[..., 0]
        pooled, attention = pool_periods(tokens, scores, timeline)
        return self.decoder(pooled, skips), attention


class Stream(nn.Module):
    """A stem and an encoder with period embeddings, for some of the channels."""

    def __init__(self, layout: InputLayout, channels: slice, width: int, dropout: float) -> None:
        super().__init__()
        self.channels = channels
        self.stem = stem(size(channels), width, dropout)
        self.encoder = PeriodEncoder(
            Encoder(width, width, dropout), PeriodEmbedding(layout, 8 * width)
        )

    def forward(self, images: Tensor, timeline: Timeline) -> tuple[Tensor, list[Tensor]]:
        return self.encoder(self.stem(images[:, self.channels]), timeline)
