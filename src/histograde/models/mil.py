"""Define the base class of the published MIL heads, whose raw outputs are all turned into grades in one way."""

from abc import abstractmethod
from collections.abc import Callable

import torch
from torch import Tensor

from histograde.models.head import Bags, Head
from histograde.models.outputs import GradeOutputs, PatternOutputs, Targets

SlideLoss = Callable[[Tensor], Tensor]  # of (bags, outputs), with the batch's targets already bound

HIDDEN = 128
_CHUNK_TILES = 4096


class MilHead(Head):
    """A MilHead predicts grades or Gleason patterns. Build it as `MilHead(width, grade_count, patterns=, hidden=)`."""

    instance_based = False

    def __init__(self, grade_count: int, patterns: bool, ordered: bool = True) -> None:
        super().__init__()
        self.layout = PatternOutputs(grade_count) if patterns else GradeOutputs(grade_count, ordered)

    @abstractmethod
    def outputs(self, bags: Bags) -> Tensor:
        """Return the raw (bags, outputs), in the order that `self.layout` defines."""

    @abstractmethod
    def tile_outputs(self, tiles: Tensor) -> Tensor:
        """Return the (tiles, outputs) that each tile would get as a bag of its own."""

    def losses(self, bags: Bags, targets: Targets, slide_loss: SlideLoss) -> dict[str, Tensor]:
        """Return the terms of the training loss by name, already weighted."""
        return {"slide": slide_loss(self.outputs(bags))}

    def forward(self, bags: Bags) -> Tensor:
        return self.layout.grade_logits(self.outputs(bags))

    def score_probabilities(self, bags: Bags) -> Tensor | None:
        return self.layout.score_probabilities(self.outputs(bags))

    def tile_logits(self, tiles: Tensor) -> Tensor:
        return torch.cat([self.layout.grade_logits(self.tile_outputs(part)) for part in tiles.split(_CHUNK_TILES)])

    def tile_class_logits(self, tiles: Tensor) -> Tensor | None:
        return self.layout.tile_class_logits(self.tile_outputs(tiles)) if self.instance_based else None

    def _lesion_attention(self, scores: Tensor) -> Tensor:
        """Return one weight for each tile from (1 or outputs, tiles) scores, leaving out the benign channel."""
        return (scores if len(scores) == 1 else scores[self.layout.lesions]).softmax(dim=1).mean(dim=0)
