"""Define what changes as a network trains, which is also what a checkpoint stores."""

from dataclasses import dataclass, field

import numpy as np
from torch import Tensor, nn
from torch.optim import Optimizer


@dataclass
class LossCurve:
    """A LossCurve holds each finished epoch's mean training loss and, if one was measured, its validation loss."""

    train: list[float] = field(default_factory=list)
    validation: list[float] = field(default_factory=list)

    @property
    def best_epoch(self) -> int:
        # To argmin, the NaN of an epoch that diverged would be the least loss of all.
        return int(np.argmin(np.nan_to_num(self.validation, nan=np.inf)))


@dataclass
class TrainingState:
    model: nn.Module
    optimiser: Optimizer
    curve: LossCurve = field(default_factory=LossCurve)
    best_weights: dict[str, Tensor] = field(default_factory=dict)  # of the epoch with the least validation loss
    epoch_losses: list[Tensor] = field(default_factory=list)  # one for each step of the unfinished epoch
    steps: int = 0  # in all epochs
