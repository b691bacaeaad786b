"""Ordinal regression on statistics that are pooled over a bag's tiles."""

import torch
from torch import Tensor, nn

from histograde.models.head import NEVER, Bags, Head

COMPONENTS = 48


def root_covariance(tiles: Tensor) -> Tensor:
    """Return the matrix square root of the tiles' covariance, which generalises their standard deviations."""
    centred = (tiles - tiles.mean(dim=0)).cpu().double()
    values, vectors = torch.linalg.eigh((centred.T @ centred / len(tiles)).nan_to_num(0, 0, 0))
    return ((vectors * values.clamp(min=0).sqrt()) @ vectors.T).to(tiles)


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
    """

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
        return self._logits(torch.stack([self.score(tiles) for tiles in bags.tiles.split(bags.sizes.tolist())]))

    def score(self, tiles: Tensor) -> Tensor:
        """Return the score of one bag."""
        variation = (root_covariance(tiles @ self.components) * self.covariance_weight).sum() + self.covariance_bias
        worst = self.attention(tiles) @ (tiles @ self.tile_weight)
        return tiles.mean(dim=0) @ self.mean_weight + variation + worst + self.bias

    def tile_logits(self, tiles: Tensor) -> Tensor:
        """Return each tile's logits without the covariance term, since one tile has no covariance."""
        return self._logits(tiles @ (self.mean_weight + self.tile_weight) + self.bias)

    def attention(self, tiles: Tensor) -> Tensor:
        return (tiles @ self.attention_weight).softmax(dim=0)

    def _logits(self, scores: Tensor) -> Tensor:
        return cumulative_logits(scores, self.cuts).clamp(min=NEVER)
