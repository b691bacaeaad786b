"""Define a small U-Net (Ronneberger et al.), which tells one kind of tissue from the rest."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional


def _layer(inputs: int, outputs: int, stride: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


def enlarged(maps: Tensor, like: Tensor) -> Tensor:
    return functional.interpolate(maps, like.shape[2:], mode="bilinear")


class UNet(nn.Module):
    """This network maps (images, 3, H, W) in 0..1, of any size, to (images, 1, H, W) logits.

    Every level halves the picture, the first included: outlines of tissue are smooth, and a level at full size would
    cost as much as all the others.
    """

    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__()
        self.down = nn.ModuleList(nn.Sequential(_layer(a, b, 2), _layer(b, b)) for a, b in pairwise([3, *widths]))
        self.up = nn.ModuleList(_layer(deep + skip, skip) for deep, skip in pairwise(widths[::-1]))
        self.logit = nn.Conv2d(widths[0], 1, 1)

    def forward(self, images: Tensor) -> Tensor:
        maps, skips = 2 * images - 1, []
        for level in self.down:
            skips.append(maps := level(maps))
        for level, skip in zip(self.up, skips[-2::-1], strict=True):
            maps = level(torch.cat([enlarged(maps, skip), skip], dim=1))
        return enlarged(self.logit(maps), images)
