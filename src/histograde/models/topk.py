"""The top-k head scores each grade by its few highest-scoring tiles."""

import torch
from torch import Tensor, nn

from histograde.models.head import Bags, Head

STRONGEST = 3


class TopK(Head):
    """This head gives the mildest grade a constant score of 0, so no amount of benign tissue outweighs a lesion."""

    def __init__(self, width: int, grade_count: int) -> None:
        super().__init__()
        self.scorer = nn.Linear(width, grade_count - 1)
        # From random weights, the first tiles to be picked would be random too, and training tends to keep them.
        nn.init.zeros_(self.scorer.weight)
        nn.init.zeros_(self.scorer.bias)

    def forward(self, bags: Bags, strongest: int = STRONGEST) -> Tensor:
        own = self.tile_logits(bags.tiles).split(bags.sizes.tolist())
        scores = nn.utils.rnn.pad_sequence(list(own), batch_first=True, padding_value=-torch.inf)
        top = scores.topk(min(strongest, scores.shape[1]), dim=1).values
        present = top > -torch.inf  # a small bag has fewer tiles than are asked for
        return torch.where(top.isneginf(), 0, top).sum(dim=1) / present.sum(dim=1)

    def tile_logits(self, tiles: Tensor) -> Tensor:
        return nn.functional.pad(self.scorer(tiles), (1, 0))
