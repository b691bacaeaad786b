"""Define the batch that every multiple-instance head takes, and the methods that it must have."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn

from histograde.models.scorers import Array, ArrayScorer, Scorer


@dataclass(frozen=True)
class Bags:
    """A Bags is a batch of bags whose tiles are concatenated, so that no work is spent on padding."""

    tiles: Tensor  # (all tiles, width)
    membership: Tensor  # (bags, all tiles), true where the tile is the bag's
    sizes: Tensor  # (bags,)

    @classmethod
    def of(cls, bags: Sequence[Tensor]) -> Self:
        tiles = torch.cat(list(bags)) if len(bags) > 1 else bags[0]
        numbers = torch.arange(len(bags), device=tiles.device)
        sizes = torch.tensor([len(bag) for bag in bags], device=tiles.device)
        return cls(tiles, numbers[:, None] == numbers.repeat_interleave(sizes, output_size=len(tiles)), sizes)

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

    array_scorer: ClassVar[type[ArrayScorer] | None] = None  # if it can be scored from its weights alone

    def as_scorer(self) -> Scorer:
        """Return the head as a grader runs it, on one bag. Unless it has an `array_scorer`, it must be on the CPU."""
        if self.array_scorer is None:
            return _TorchScorer(self.eval())
        return self.array_scorer({name: each.numpy(force=True) for name, each in self.named_parameters()})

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


@dataclass(frozen=True)
class _TorchScorer(Scorer):
    head: Head

    def bag_logits(self, tiles: Array) -> Array:
        return _on_array(lambda own: self.head(Bags.of([own])), tiles)[0]

    def tile_logits(self, tiles: Array) -> Array:
        return _on_array(self.head.tile_logits, tiles)

    def attention(self, tiles: Array) -> Array | None:
        return _on_array(self.head.attention, tiles)

    def score_probabilities(self, tiles: Array) -> Array | None:
        pairs = _on_array(lambda own: self.head.score_probabilities(Bags.of([own])), tiles)
        return None if pairs is None else pairs[0]

    def tile_class_logits(self, tiles: Array) -> Array | None:
        return _on_array(self.head.tile_class_logits, tiles)


@torch.no_grad()
def _on_array(function: Callable[[Tensor], Tensor | None], tiles: Array) -> Any:
    result = function(torch.from_numpy(tiles))
    return None if result is None else result.detach().double().numpy()
