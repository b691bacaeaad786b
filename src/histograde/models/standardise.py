"""Bring every feature to zero mean and unit spread, so that one learning rate suits any encoder."""

import torch
from torch import Tensor, nn


class Standardiser(nn.Module):
    mean: Tensor
    spread: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("spread", torch.ones(width))

    def set_from_moments(self, mean: Tensor, mean_square: Tensor) -> None:
        spread = (mean_square - mean**2).clamp(min=0).sqrt()
        self.mean.copy_(mean)
        # A feature that is almost always zero, as many are after a ReLU, must not be blown up when it does fire.
        self.spread.copy_(spread.clamp(min=max(0.25 * float(spread.mean()), 1e-6)))

    def forward(self, tiles: Tensor) -> Tensor:
        return (tiles - self.mean) / self.spread
