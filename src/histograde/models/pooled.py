"""Ordinal regression on statistics that are pooled over a bag's tiles."""

import torch
from torch import Tensor, nn

from histograde.models.head import Bags, Head
from histograde.models.scorers import PooledScorer

COMPONENTS = 48


def cumulative_logits(scores: Tensor, cuts: Tensor) -> Tensor:
    """Return (scores, grades) log probabilities under proportional odds: P(grade > k) = sigmoid(score - cuts[k])."""
    above = scores[:, None] - cuts
    # This form of a difference of two sigmoids stays exact far out in their tails.
    gaps = torch.log(-torch.expm1(-cuts.diff().clamp(min=1e-20)))
    pad, log_sigmoid = nn.functional.pad, nn.functional.logsigmoid
    return pad(log_sigmoid(above), (1, 0)) + pad(log_sigmoid(-above), (0, 1)) + pad(gaps, (1, 1))


class PooledOrdinal(Head):
    """This head gives a bag one score, which cut points turn into the probabilities of the ordered grades.

    score = u' mean(x) + <W, sqrt(cov(P' x))> + sum of softmax(a' x) v' x.  The first two terms describe all the tissue
    and how it varies. In the third, `a` is a multiple of `v`, so the tiles that look worst count most.
    It is fitted with no gradients, so its scorer is its only implementation.
    """

    array_scorer = PooledScorer

    def __init__(self, width: int, grade_count: int) -> None:
        super().__init__()
        rank = min(COMPONENTS, width)
        self.components = nn.Parameter(torch.zeros(width, rank))
        self.mean_weight = nn.Parameter(torch.zeros(width))
        self.covariance_weight = nn.Parameter(torch.zeros(rank, rank))
        self.covariance_bias = nn.Parameter(torch.zeros(()))  # makes that term 0 for the average training bag
        self.tile_weight = nn.Parameter(torch.zeros(width))
        self.attention_weight = nn.Parameter(torch.zeros(width))
        self.bias = nn.Parameter(torch.zeros(()))
        self.cuts = nn.Parameter(torch.arange(grade_count - 1.0))

    def forward(self, bags: Bags) -> Tensor:
        scorer, each_bag = self.as_scorer(), bags.tiles.cpu().split(bags.sizes.tolist())
        return torch.stack([torch.from_numpy(scorer.bag_logits(tiles.numpy())) for tiles in each_bag]).to(bags.tiles)

    def tile_logits(self, tiles: Tensor) -> Tensor:
        return torch.from_numpy(self.as_scorer().tile_logits(tiles.numpy(force=True))).to(tiles)

    def attention(self, tiles: Tensor) -> Tensor:
        return torch.as_tensor(self.as_scorer().attention(tiles.numpy(force=True))).to(tiles)
