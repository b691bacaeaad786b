"""Define a dropout that is cheap on a CPU, where torch's own takes up to a third of a head's training time."""

import torch
from torch import Tensor, nn

_LEVELS = 1 << 16


class Dropout(nn.Dropout):
    """This dropout draws one 64-bit random number for every four elements."""

    def forward(self, input: Tensor) -> Tensor:
        if not self.training or not self.p or input.device.type != "cpu":
            return super().forward(input)
        draws = torch.empty(-(-input.numel() // 4), dtype=torch.int64).random_(torch.iinfo(torch.int64).min, None)
        kept = draws.view(torch.int16)[: input.numel()] >= round(self.p * _LEVELS) - _LEVELS // 2
        return input * kept.view(input.shape).to(input.dtype).div_(1 - self.p)
