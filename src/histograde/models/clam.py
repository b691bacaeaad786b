"""CLAM (Lu et al. 2021) is clustering-constrained attention MIL, with one attention branch or one for each output."""

import torch
from torch import Tensor, nn

from histograde.models.abmil import AttentionScores
from histograde.models.dropout import Dropout
from histograde.models.head import Bags
from histograde.models.mil import HIDDEN, MilHead, SlideLoss
from histograde.models.outputs import Targets

DROPOUT = 0.25
SLIDE_WEIGHT = 0.7
SAMPLED_TILES = 8


class Clam(MilHead):
    """This head computes h = ReLU(W x), a = softmax of gated scores, and output c = w_c' (sum of a_c h) + b_c."""

    def __init__(
        self,
        width: int,
        grade_count: int,
        *,
        patterns: bool = False,
        hidden: int = HIDDEN,
        per_class: bool = True,
        ordered: bool = True,
    ) -> None:
        super().__init__(grade_count, patterns, ordered)
        self.embed = nn.Sequential(nn.Linear(width, hidden), nn.ReLU(), Dropout(DROPOUT))
        self.scores = AttentionScores(hidden, self.layout.count if per_class else 1, gated=True, dropout=DROPOUT)
        self.classifier = nn.Linear(hidden, self.layout.count)
        # The two-class SVM sees only the difference of its two scores, so each lesion needs one.
        self.clusters = nn.Linear(hidden, len(self.layout.lesions))

    def outputs(self, bags: Bags) -> Tensor:
        hidden = self.embed(bags.tiles)
        return bags.weighted_sum(self.scores(hidden), self.classifier(hidden))

    def losses(self, bags: Bags, targets: Targets, slide_loss: SlideLoss) -> dict[str, Tensor]:
        hidden, lesions = self.embed(bags.tiles), self.layout.lesions
        scores = self.scores(hidden)
        instance = instance_loss(
            bags,
            attention=scores.detach().expand(self.layout.count, -1)[lesions],
            margins=self.clusters(hidden).T,
            present=targets.true_outputs[:, lesions].T,
            benign=(targets.grades == 0) & self.layout.ordered,
        )
        slide = slide_loss(bags.weighted_sum(scores, self.classifier(hidden)))
        return {"slide": SLIDE_WEIGHT * slide, "instance": (1 - SLIDE_WEIGHT) * instance}

    def tile_outputs(self, tiles: Tensor) -> Tensor:
        return self.classifier(self.embed(tiles))

    def attention(self, tiles: Tensor) -> Tensor:
        return self._lesion_attention(self.scores(self.embed(tiles)))


def instance_loss(bags: Bags, attention: Tensor, margins: Tensor, present: Tensor, benign: Tensor) -> Tensor:
    """Return the smooth SVM loss, ln(1 + exp(1 - label * margin)), of the tiles that attention labels, by bag.

    `attention` and `margins` are (lesions, all tiles), `present` is (lesions, bags) and `benign` is (bags,).
    For a lesion that is present, the most attended tiles are in and the least are out. On a benign slide, every
    lesion's most attended tiles are out. Other lesions are left alone, since a slide may hold more than is named.
    """
    count = min(SAMPLED_TILES, len(bags.tiles))
    # At most half a bag from each end, so that no tile gets both labels.
    sampled = torch.arange(count, device=margins.device) < (bags.sizes // 2)[:, None]

    def margins_of_highest(scores: Tensor) -> Tensor:
        tiles = bags.masked(scores).topk(count, dim=2).indices
        return margins.gather(1, tiles.flatten(1)).view_as(tiles)

    most = torch.where(benign[:, None], -1, 1) * margins_of_highest(attention)
    signed = torch.cat([most, -margins_of_highest(-attention)], dim=2)
    counted = torch.cat([(present | benign)[..., None] & sampled, present[..., None] & sampled], dim=2)
    totals = (nn.functional.softplus(1 - signed) * counted).sum(dim=(0, 2))
    return (totals / counted.sum(dim=(0, 2)).clamp(min=1)).mean()
