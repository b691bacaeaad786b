"""Learning-rate schedules that warm up linearly over a tenth of the steps, and decay along a cosine."""

import math

from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR

WARM_UP_SHARE = 0.1


def warm_up_times_cosine(optimiser: Optimizer, steps: int) -> LambdaLR:
    """Return the schedule of SimCLR and the U-Net, which is the product of the warm-up and the cosine."""
    return LambdaLR(optimiser, lambda step: min((step + 1) / (WARM_UP_SHARE * steps), 1) * _cosine(step / steps))


def warm_up_then_cosine(optimiser: Optimizer, steps: int) -> LambdaLR:
    """Return the tile classifiers' schedule, which follows the warm-up until that meets the cosine."""
    return LambdaLR(optimiser, lambda step: min((step + 1) / max(WARM_UP_SHARE * steps, 1), _cosine(step / steps)))


def _cosine(share_done: float) -> float:
    return (1 + math.cos(math.pi * share_done)) / 2
