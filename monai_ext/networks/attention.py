"""Global reasoning attention (GRA): across a patch's positions, then across a batch's patches."""

from torch import Tensor, nn
from torch.nn import functional


class TransformerBlock(nn.Module):
    """Attention, then a feed-forward layer, each as x + LayerNorm(f(x)), on ``(N, T, C)``."""

    def __init__(self, channels: int, *, heads: int, expansion: int, dropout: float) -> None:
        super().__init__()
        self.heads = heads
        self.query_key_value = nn.Linear(channels, 3 * channels)
        self.after_attention = nn.Sequential(
            nn.Linear(channels, channels), nn.Dropout(dropout), _closed_norm(channels)
        )
        self.feed_forward = nn.Sequential(
            nn.Linear(channels, expansion * channels),
            nn.ReLU(),
            nn.Dropout(dropout),
            nn.Linear(expansion * channels, channels),
            nn.Dropout(dropout),
            _closed_norm(channels),
        )

    def forward(self, tokens: Tensor) -> Tensor:
        count, length, _ = tokens.shape
        projected = self.query_key_value(tokens).reshape(count, length, 3, self.heads, -1)
        query, key, value = projected.permute(2, 0, 3, 1, 4).unbind()
        # A lone token gives all its attention to itself.
        if length > 1:
            value = functional.scaled_dot_product_attention(query, key, value)
        tokens = tokens + self.after_attention(value.transpose(1, 2).flatten(2))
        return tokens + self.feed_forward(tokens)


def _closed_norm(channels: int) -> nn.LayerNorm:
    """A norm whose gain starts at zero; at one, each untrained sublayer drowns the features."""
    norm = nn.LayerNorm(channels)
    nn.init.zeros_(norm.weight)
    return norm


class GlobalReasoningAttention(nn.Module):
    """Self-attention, then inter-sample attention, on features ``(N, C, D, H, W)``.

    In training, each position attends to the same position of the other patches in the batch. In
    evaluation it attends to itself alone, as in a batch of copies, so that scans never mix.

    Args:
        expansion: The feed-forward layers' width, in multiples of `channels`.
        bypass_in_evaluation: Skip both blocks outside training, as CAML does.
    """

    def __init__(
        self,
        channels: int,
        *,
        heads: int = 4,
        expansion: int = 4,
        dropout: float = 0.0,
        bypass_in_evaluation: bool = False,
    ) -> None:
        super().__init__()
        self.bypass_in_evaluation = bypass_in_evaluation
        self.within_sample, self.between_samples = (
            TransformerBlock(channels, heads=heads, expansion=expansion, dropout=dropout)
            for _ in range(2)
        )

    def forward(self, features: Tensor) -> Tensor:
        if self.bypass_in_evaluation and not self.training:
            return features
        channels_last = features.permute(0, 2, 3, 4, 1)
        tokens = self.within_sample(channels_last.flatten(1, 3))
        if self.training:
            tokens = self.between_samples(tokens.transpose(0, 1)).transpose(0, 1)
        else:
            tokens = self.between_samples(tokens.flatten(0, 1).unsqueeze(1))
        return tokens.contiguous().view_as(channels_last).permute(0, 4, 1, 2, 3).to(features.dtype)
