"""The top-k head scores each grade by its few highest-scoring tiles."""

import torch
from torch import Tensor, nn

from histograde.models.head import Bags, Head
from histograde.models.scorers import STRONGEST, TopKScorer


class TopK(Head):
    """This head gives the mildest grade a constant score of 0, so no amount of benign tissue outweighs a lesion."""

    array_scorer = TopKScorer

    def __init__(self, width: int, grade_count: int) -> None:
        super().__init__()
        self.scorer = nn.Linear(width, grade_count - 1)
        # From random weights, the first tiles to be picked would be random too, and training tends to keep them.
        nn.init.zeros_(self.scorer.weight)
        nn.init.zeros_(self.scorer.bias)

    def forward(self, bags: Bags, strongest: int = STRONGEST) -> Tensor:
        scores, sizes = self.scorer(bags.tiles), bags.sizes
        with torch.no_grad():  # the choice of tiles has no gradient
            places, starts = torch.arange(int(sizes.max()), device=scores.device), sizes.cumsum(dim=0) - sizes
            own = scores[(starts[:, None] + places).clamp(max=len(scores) - 1)]
            own.masked_fill_((places >= sizes[:, None])[..., None], -torch.inf)
            top, chosen = own.topk(min(strongest, len(places)), dim=1)
            absent = top.isneginf()  # a small bag has fewer tiles than are asked for
            chosen = (starts[:, None, None] + chosen).masked_fill_(absent, 0)
        total = scores.gather(0, chosen.flatten(0, 1)).view_as(top).masked_fill(absent, 0).sum(dim=1)
        return nn.functional.pad(total / (~absent).sum(dim=1), (1, 0))

    def tile_logits(self, tiles: Tensor) -> Tensor:
        return nn.functional.pad(self.scorer(tiles), (1, 0))
