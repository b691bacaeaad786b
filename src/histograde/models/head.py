"""What every multiple-instance head takes and gives."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor, nn


@dataclass(frozen=True)
class Bags:
    """Several bags end to end, so that no work is spent on padding."""

    tiles: Tensor  # (all tiles, width)
    holds: Tensor  # (bags, all tiles), true where the tile is the bag's

    @classmethod
    def of(cls, bags: Sequence[Tensor]) -> Self:
        tiles = torch.cat(list(bags)) if len(bags) > 1 else bags[0]
        numbers = torch.arange(len(bags), device=tiles.device)
        sizes = torch.tensor([len(bag) for bag in bags], device=tiles.device)
        return cls(tiles, numbers[:, None] == numbers.repeat_interleave(sizes, output_size=len(tiles)))

    @property
    def sizes(self) -> Tensor:
        return self.holds.sum(dim=1)

    def own(self, scores: Tensor) -> Tensor:
        """(..., all tiles) to (..., bags, all tiles), with minus infinity for the tiles of other bags."""
        return torch.where(self.holds, scores[..., None, :], -torch.inf)

    def softmax(self, scores: Tensor) -> Tensor:
        """(..., all tiles) to (..., bags, all tiles): weights that sum to 1 over each bag's own tiles."""
        return self.own(scores).softmax(dim=-1)

    def weighted_sum(self, scores: Tensor, values: Tensor) -> Tensor:
        """(bags, columns) from (all tiles, columns), by the softmax of (1 or columns, all tiles) scores."""
        return (self.softmax(scores) * values.T[:, None]).sum(dim=2).T


class Head(nn.Module, ABC):
    """Each is built as `Head(width, grade_count)`. A softmax of its logits gives the grades' probabilities."""

    @abstractmethod
    def forward(self, bags: Bags) -> Tensor:
        """(bags, grades) logits."""

    @abstractmethod
    def tile_logits(self, tiles: Tensor) -> Tensor:
        """(tiles, grades): the logits that each tile would get as a bag of its own."""

    def attention(self, tiles: Tensor) -> Tensor | None:
        """(tiles,): each tile's weight in this one bag, where the head has such weights."""
        return None

    def score_probabilities(self, bags: Bags) -> Tensor | None:
        """(bags, primary, secondary) over benign, 3, 4 and 5, where the head predicts Gleason patterns.

        A pair with one benign in it has no probability: that goes to the pair in which the cancer pattern fills both.
        """
        return None

    def tile_class_logits(self, tiles: Tensor) -> Tensor | None:
        """(tiles, tile classes), where the head classifies tiles on its way to a grade."""
        return None
