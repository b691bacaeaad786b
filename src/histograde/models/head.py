"""Define the batch that every multiple-instance head takes, and the methods that it must have."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor, nn

NEVER = -30.0  # the logit of a grade that training did not see


@dataclass(frozen=True)
class Bags:
    """A Bags is a batch of bags whose tiles are concatenated, so that no work is spent on padding."""

    tiles: Tensor  # (all tiles, width)
    membership: Tensor  # (bags, all tiles), true where the tile is the bag's

    @classmethod
    def of(cls, bags: Sequence[Tensor]) -> Self:
        tiles = torch.cat(list(bags)) if len(bags) > 1 else bags[0]
        numbers = torch.arange(len(bags), device=tiles.device)
        sizes = torch.tensor([len(bag) for bag in bags], device=tiles.device)
        return cls(tiles, numbers[:, None] == numbers.repeat_interleave(sizes, output_size=len(tiles)))

    @property
    def sizes(self) -> Tensor:
        return self.membership.sum(dim=1)

    def masked(self, scores: Tensor) -> Tensor:
        """Expand (..., all tiles) to (..., bags, all tiles), with minus infinity for the tiles of other bags."""
        return torch.where(self.membership, scores[..., None, :], -torch.inf)

    def softmax(self, scores: Tensor) -> Tensor:
        """Turn (..., all tiles) scores into (..., bags, all tiles) weights that sum to 1 over each bag's tiles."""
        return self.masked(scores).softmax(dim=-1)

    def weighted_sum(self, scores: Tensor, values: Tensor) -> Tensor:
        """Pool (all tiles, columns) values to (bags, columns), by the softmax of (1 or columns, all tiles) scores."""
        return (self.softmax(scores) * values.T[:, None]).sum(dim=2).T


class Head(nn.Module, ABC):
    """A Head maps bags to the logits of the grades' probabilities. Build it as `Head(width, grade_count)`."""

    @abstractmethod
    def forward(self, bags: Bags) -> Tensor:
        """Return the logits, as (bags, grades)."""

    @abstractmethod
    def tile_logits(self, tiles: Tensor) -> Tensor:
        """Return the (tiles, grades) logits that each tile would get as a bag of its own."""

    def attention(self, tiles: Tensor) -> Tensor | None:
        """Return each tile's attention weight in this one bag, or None if the head has no attention."""
        return None

    def score_probabilities(self, bags: Bags) -> Tensor | None:
        """Return (bags, primary, secondary) probabilities over benign, 3, 4 and 5, if the head predicts patterns.

        A pair with one benign in it has no probability: that goes to the pair in which the cancer pattern fills both.
        """
        return None

    def tile_class_logits(self, tiles: Tensor) -> Tensor | None:
        """Return (tiles, tile classes) logits, or None if the head does not classify tiles."""
        return None
