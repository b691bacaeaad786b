"""These heads are attention MIL (Ilse et al. 2018), in the four forms that Dominguez-Morales et al. compare."""

from torch import Tensor, nn

from histograde.models.dropout import Dropout
from histograde.models.head import Bags
from histograde.models.mil import HIDDEN, MilHead

DROPOUT = 0.2


class AttentionScores(nn.Module):
    """Score (tiles, width) as (channels, tiles): w' tanh(V h), or when gated, w' (tanh(V h) * sigmoid(U h))."""

    def __init__(self, width: int, channels: int, gated: bool, dropout: float = 0.0) -> None:
        super().__init__()
        inner = max(width // 2, 1)
        self.content = nn.Sequential(nn.Linear(width, inner), nn.Tanh(), Dropout(dropout))
        self.gate = nn.Sequential(nn.Linear(width, inner), nn.Sigmoid(), Dropout(dropout)) if gated else None
        self.score = nn.Linear(inner, channels, bias=False)

    def forward(self, hidden: Tensor) -> Tensor:
        content = self.content(hidden)
        return self.score(content if self.gate is None else content * self.gate(hidden)).T


class _Attention(MilHead):
    """Both heads embed h = ReLU(W x) and take a = softmax of its scores, in one channel or one for each output."""

    def __init__(self, width: int, grade_count: int, patterns: bool, hidden: int, per_class: bool, gated: bool) -> None:
        super().__init__(grade_count, patterns)
        self.channels = self.layout.count if per_class else 1
        self.embed = nn.Sequential(nn.Linear(width, hidden), nn.ReLU(), Dropout(DROPOUT))
        self.scores = AttentionScores(hidden, self.channels, gated)

    def attention(self, tiles: Tensor) -> Tensor:
        return self._lesion_attention(self.scores(self.embed(tiles)))


class EmbeddingAttention(_Attention):
    """This head pools, then classifies: each channel's sum of a h is concatenated and goes through two layers."""

    def __init__(
        self,
        width: int,
        grade_count: int,
        *,
        patterns: bool = False,
        hidden: int = HIDDEN,
        per_class: bool = False,
        gated: bool = False,
    ) -> None:
        super().__init__(width, grade_count, patterns, hidden, per_class, gated)
        self.classifier = nn.Sequential(
            nn.Linear(self.channels * hidden, hidden), nn.ReLU(), nn.Linear(hidden, self.layout.count)
        )

    def outputs(self, bags: Bags) -> Tensor:
        hidden = self.embed(bags.tiles)
        pools = bags.softmax(self.scores(hidden)) @ hidden
        return self.classifier(pools.transpose(0, 1).flatten(1))

    def tile_outputs(self, tiles: Tensor) -> Tensor:
        return self.classifier(self.embed(tiles).repeat(1, self.channels))


class InstanceAttention(_Attention):
    """This head classifies, then pools: output c is the sum of a_c l_c, where l = W' h is a tile's own logits."""

    def __init__(
        self,
        width: int,
        grade_count: int,
        *,
        patterns: bool = False,
        hidden: int = HIDDEN,
        per_class: bool = False,
        gated: bool = False,
    ) -> None:
        super().__init__(width, grade_count, patterns, hidden, per_class, gated)
        self.classifier = nn.Linear(hidden, self.layout.count)

    def outputs(self, bags: Bags) -> Tensor:
        hidden = self.embed(bags.tiles)
        return bags.weighted_sum(self.scores(hidden), self.classifier(hidden))

    def tile_outputs(self, tiles: Tensor) -> Tensor:
        return self.classifier(self.embed(tiles))
