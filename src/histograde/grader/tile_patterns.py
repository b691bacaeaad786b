"""Classify a slide's tiles for its measurements, in a grader whose own heads only grade whole slides."""

import torch
from torch import Tensor, nn

from histograde.features.bag import Bag
from histograde.grader.measurements import ClassifiedTiles
from histograde.grader.predictor import classify_patterns


class TilePatternModel(nn.Module):
    """This linear classifier of standardised tiles serves the measurements. It has no part in the grade."""

    weight: Tensor
    bias: Tensor

    def __init__(self, width: int, class_count: int) -> None:
        super().__init__()
        self.register_buffer("weight", torch.zeros(class_count, width))
        self.register_buffer("bias", torch.zeros(class_count))

    def classify(self, features: Tensor, bag: Bag) -> ClassifiedTiles:
        return classify_patterns(self.weight.numpy(), self.bias.numpy(), features.numpy(), bag)
