"""In Additive MIL (Javed et al. 2022), a bag's outputs are the plain sum of what each tile contributes."""

from torch import Tensor, nn

from histograde.models.dropout import Dropout
from histograde.models.head import Bags
from histograde.models.mil import HIDDEN, MilHead

DROPOUT = 0.2


class Additive(MilHead):
    """This head computes a = softmax over tiles of m(h), and s = psi(a h). Its outputs are the sum of s.

    h = ReLU(W x) stands for the end of the paper's encoder, which is trained there and frozen here.
    """

    def __init__(self, width: int, grade_count: int, *, patterns: bool = False, hidden: int = HIDDEN) -> None:
        super().__init__(grade_count, patterns)
        self.embed = nn.Sequential(nn.Linear(width, hidden), nn.ReLU(), Dropout(DROPOUT))
        # Batch norm, as published, would make a bag depend on its company, and fails on a single tile.
        self.score = nn.Sequential(
            *(nn.Linear(hidden, hidden), nn.LayerNorm(hidden), nn.LeakyReLU(0.2)),
            *(nn.Linear(hidden, hidden), nn.LayerNorm(hidden), nn.LeakyReLU(0.2)),
            *(nn.Linear(hidden, 1, bias=False), nn.Flatten(0)),
        )
        # With biases, psi(0) is added once for each tile, and a slide's grade drifts with its size.
        self.psi = nn.Sequential(
            *(nn.Linear(hidden, hidden, bias=False), nn.ReLU()),
            *(nn.Linear(hidden, hidden, bias=False), nn.ReLU()),
            nn.Linear(hidden, self.layout.count, bias=False),
        )

    def contributions(self, bags: Bags) -> Tensor:
        """Return what each tile adds to its bag's outputs, as (all tiles, outputs)."""
        hidden = self.embed(bags.tiles)
        return self.psi(bags.softmax(self.score(hidden)).sum(dim=0)[:, None] * hidden)

    def outputs(self, bags: Bags) -> Tensor:
        return bags.membership.to(bags.tiles.dtype) @ self.contributions(bags)

    def tile_outputs(self, tiles: Tensor) -> Tensor:
        return self.psi(self.embed(tiles))

    def attention(self, tiles: Tensor) -> Tensor:
        return self.score(self.embed(tiles)).softmax(dim=0)
