"""Classify a slide's tiles for its measurements, in a grader whose own heads only grade whole slides."""

import torch
from torch import Tensor, nn

from histograde.features.bag import Bag
from histograde.grader.evidence import classified_tiles
from histograde.grader.measurements import ClassifiedTiles


class TilePatternModel(nn.Module):
    """This linear classifier of standardised tiles serves the measurements. It has no part in the grade."""

    weight: Tensor
    bias: Tensor

    def __init__(self, width: int, class_count: int) -> None:
        super().__init__()
        self.register_buffer("weight", torch.zeros(class_count, width))
        self.register_buffer("bias", torch.zeros(class_count))

    def classify(self, features: Tensor, bag: Bag) -> ClassifiedTiles:
        """Classify a bag that has coordinates. Half of each tile's probabilities come from its neighbourhood."""
        from histograde.grader.cores import neighbour_means

        own = nn.functional.linear(features, self.weight, self.bias).double().softmax(dim=1).numpy()
        return classified_tiles(bag, (own + neighbour_means(bag.corners / bag.side_level0, own)) / 2)
