"""The ordinal head is the attention network of Lubrano et al. 2023, which predicts each grade's risk."""

from torch import Tensor, nn

from histograde.models.dropout import Dropout
from histograde.models.head import Bags, Head

DROPOUT = 0.4


class OrdinalAttention(Head):
    """This head computes h = f(x), a = softmax of w' tanh(V h), and risk = g(sum of a h). Its logits are -risk.

    The risks are left unbounded: squashed into [0, 1], they could never give a confidence above 0.3.
    """

    def __init__(self, width: int, grade_count: int) -> None:
        super().__init__()
        self.embed = nn.Sequential(
            *(nn.Linear(width, 256), nn.Tanh(), Dropout(DROPOUT)),
            *(nn.Linear(256, 128), nn.Tanh(), Dropout(DROPOUT)),
        )
        self.score = nn.Sequential(nn.Linear(128, 128), nn.Tanh(), nn.Linear(128, 1, bias=False), nn.Flatten(0))
        self.risk = nn.Sequential(nn.Linear(128, 64), nn.ReLU(), Dropout(DROPOUT), nn.Linear(64, grade_count))

    def forward(self, bags: Bags) -> Tensor:
        hidden = self.embed(bags.tiles)
        return -self.risk(bags.softmax(self.score(hidden)) @ hidden)

    def tile_logits(self, tiles: Tensor) -> Tensor:
        return -self.risk(self.embed(tiles))

    def attention(self, tiles: Tensor) -> Tensor:
        return self.score(self.embed(tiles)).softmax(dim=0)
