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

    def has_risen(self, epochs: int) -> bool:
        """Say whether each of the last `epochs` validation losses exceeds the least by twice its usual change."""
        if len(self.validation) <= 2 * epochs:
            return False
        usual_change = np.median(np.abs(np.diff(self.validation)))
        return bool(min(self.validation[-epochs:]) > self.validation[self.best_epoch] + 2 * usual_change)


@dataclass
class TrainingState:
    model: nn.Module
    optimiser: Optimizer
    curve: LossCurve = field(default_factory=LossCurve)
    best_weights: dict[str, Tensor] = field(default_factory=dict)  # of the epoch with the least validation loss
    epoch_losses: list[Tensor] = field(default_factory=list)  # one for each step of the unfinished epoch
    steps: int = 0  # in all epochs
