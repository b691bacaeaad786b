"""The linear head is a logistic regression on the mean of a bag."""

from torch import Tensor, nn

from histograde.models.head import Bags, Head
from histograde.models.scorers import LinearScorer


class MeanLinear(Head):
    """Mean pooling is strong where a lesion fills the slide, and misses a small lesion, which the mean dilutes."""

    array_scorer = LinearScorer

    def __init__(self, width: int, grade_count: int) -> None:
        super().__init__()
        self.classifier = nn.Linear(width, grade_count)

    def forward(self, bags: Bags) -> Tensor:
        shares = bags.membership / bags.membership.sum(dim=1, keepdim=True)
        return shares @ self.tile_logits(bags.tiles)

    def tile_logits(self, tiles: Tensor) -> Tensor:
        return self.classifier(tiles)
