"""Attention over short sequences, such as the periods of each pixel."""

from torch import Tensor, nn

from .timeline import Timeline, masked_softmax


class Attention(nn.Module):
    """Multi-head attention on tokens shaped (batch, ..., length, width).

    Written out because CUDA's fused kernels take at most 65,535 sequences, fewer than the pixels
    of a batch, and gain nothing on a handful of tokens.
    """

    def __init__(self, width: int, heads: int, dropout: float, bias: bool = True) -> None:
        super().__init__()
        self.heads = heads
        self.query = nn.Linear(width, width, bias)
        self.key = nn.Linear(width, width, bias)
        self.value = nn.Linear(width, width, bias)
        self.merge = nn.Linear(width, width)
        self.dropout = nn.Dropout(dropout)

    def forward(self, tokens: Tensor, context: Tensor, visible: Tensor | None) -> Tensor:
        query, key, value = (
            projected.flatten(1, -3).unflatten(-1, (self.heads, -1)).transpose(-2, -3)
            for projected in (self.query(tokens), self.key(context), self.value(context))
        )
        scores = query @ key.transpose(-1, -2) * query.shape[-1] ** -0.5
        mixed = self.dropout(masked_softmax(scores, visible)) @ value
        return self.merge(mixed.transpose(-2, -3).reshape(tokens.shape))


class TransformerLayer(nn.Module):
    """A pre-normalised encoder layer (Vaswani et al. 2017; Xiong et al. 2020)."""

    def __init__(self, width: int, dropout: float, heads: int = 4, bias: bool = True) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.attention = Attention(width, heads, dropout, bias)
        self.dropout = nn.Dropout(dropout)
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(width),
            nn.Linear(width, 4 * width),
            nn.GELU(),
            nn.Dropout(dropout),
            nn.Linear(4 * width, width),
            nn.Dropout(dropout),
        )

    def forward(
        self, tokens: Tensor, visible: Tensor | None = None, context: Tensor | None = None
    ) -> Tensor:
        """Tokens attend to the visible tokens of `context`, by default to one another."""
        normed = self.norm(tokens)
        context = normed if context is None else self.norm(context)
        tokens = tokens + self.dropout(self.attention(normed, context, visible))
        return tokens + self.feed_forward(tokens)


def pool_periods(tokens: Tensor, scores: Tensor, timeline: Timeline) -> tuple[Tensor, Tensor]:
    """The softmax-weighted sum of (batch, y, x, time, width) tokens, and its weights, as maps."""
    weights = timeline.softmax(scores)
    pooled = (weights[..., None] * tokens).sum(-2)
    return pooled.permute(0, 3, 1, 2), weights.permute(0, 3, 1, 2)
