"""DSMIL (Li, Li and Eliceiri 2021) is MIL with two streams: the highest-scoring tile, and attention to it."""

import torch
from torch import Tensor, nn

from histograde.models.head import Bags
from histograde.models.mil import HIDDEN, MilHead, SlideLoss
from histograde.models.outputs import Targets


class DualStream(MilHead):
    """One stream takes each lesion's critical tile, the one that scores highest. The other pools the tiles like it.

    The outputs are the mean of the two. Benign has no critical tile and scores a constant 0 in the first stream,
    since a slide with cancer has benign tiles too.
    """

    def __init__(
        self, width: int, grade_count: int, *, patterns: bool = False, hidden: int = HIDDEN, ordered: bool = True
    ) -> None:
        super().__init__(grade_count, patterns, ordered)
        lesions = len(self.layout.lesions)
        self.scorer = nn.Linear(width, lesions)
        # From random weights, the first critical tiles would be random too, and training tends to keep them.
        nn.init.zeros_(self.scorer.weight)
        nn.init.zeros_(self.scorer.bias)
        self.query = nn.Sequential(nn.Linear(width, hidden), nn.ReLU(), nn.Linear(hidden, hidden), nn.Tanh())
        self.classifier = nn.Linear(lesions * width, self.layout.count)

    def streams(self, bags: Bags) -> tuple[Tensor, Tensor]:
        """Return the outputs of the max-pooling stream, and those of the attention stream."""
        highest, weights = self._critical(bags)
        return self._with_benign(highest.T), self.classifier((weights @ bags.tiles).transpose(0, 1).flatten(1))

    def outputs(self, bags: Bags) -> Tensor:
        critical, pooled = self.streams(bags)
        return (critical + pooled) / 2

    def losses(self, bags: Bags, targets: Targets, slide_loss: SlideLoss) -> dict[str, Tensor]:
        critical, pooled = self.streams(bags)
        return {"slide": slide_loss(pooled) / 2, "max_instance": slide_loss(critical) / 2}

    def tile_outputs(self, tiles: Tensor) -> Tensor:
        # Every pool of a lone tile is that tile, so the classifier's weights for the pools can be added up first.
        weight = self.classifier.weight.unflatten(1, (-1, tiles.shape[1])).sum(dim=1)
        return (self._with_benign(self.scorer(tiles)) + nn.functional.linear(tiles, weight, self.classifier.bias)) / 2

    def tile_class_logits(self, tiles: Tensor) -> Tensor:
        return self.layout.tile_class_logits(self._with_benign(self.scorer(tiles)))

    def attention(self, tiles: Tensor) -> Tensor:
        return self._critical(Bags.of([tiles]))[1].mean(dim=(0, 1))

    def _critical(self, bags: Bags) -> tuple[Tensor, Tensor]:
        """Return the critical tiles' (lesions, bags) scores, and (lesions, bags, all tiles) weights by similarity."""
        scores, queries = bags.masked(self.scorer(bags.tiles).T), self.query(bags.tiles)
        likeness = queries[scores.argmax(dim=2)] @ queries.T / queries.shape[1] ** 0.5
        # amax shares the gradient among tied tiles, as all are at the start.
        return scores.amax(dim=2), torch.where(bags.membership, likeness, -torch.inf).softmax(dim=2)

    def _with_benign(self, scores: Tensor) -> Tensor:
        return scores.new_zeros(len(scores), self.layout.count).index_copy(1, self.layout.lesions, scores)
