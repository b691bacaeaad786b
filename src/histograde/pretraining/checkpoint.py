"""Checkpoint SimCLR by the clock, since one of its epochs may take hours."""

import time
from pathlib import Path

from torch import nn

from histograde.execution.errors import HistogradeError
from histograde.execution.progress import log
from histograde.optimisation.checkpoint import Checkpoint
from histograde.optimisation.state import TrainingState
from histograde.pretraining.processes import Process

SECONDS_BETWEEN_CHECKPOINTS = 60.0


class TimedCheckpoint(Checkpoint):
    """The main process saves this checkpoint every minute, and every process must restore the same step."""

    def __init__(self, path: Path, process: Process, total_steps: int) -> None:
        self.path, self._process, self._total_steps, self._saved_at = path, process, total_steps, time.monotonic()

    def is_due(self, end_of_epoch: bool) -> bool:
        return self._process.is_main and time.monotonic() - self._saved_at >= SECONDS_BETWEEN_CHECKPOINTS

    def save(self, state: TrainingState) -> None:
        check_finite(state.model)
        super().save(state)
        self._saved_at = time.monotonic()

    def restore(self, state: TrainingState) -> None:
        super().restore(state)
        if self.path.is_file() and not state.steps:
            raise HistogradeError(f"The checkpoint {self.path} is damaged. Delete it to start again.")
        if len(set(self._process.gather_numbers(state.steps))) > 1:
            raise HistogradeError(
                "Not every process finds the checkpoint. Give an --out on a disk that all machines share."
            )
        if state.steps and self._process.is_main:
            log.info("Going on from step %d of %d.", state.steps, self._total_steps)


def check_finite(model: nn.Module) -> None:
    if not all(tensor.isfinite().all() for tensor in model.state_dict().values()):
        raise HistogradeError("Pre-training diverged: the weights are no longer finite. Give a lower --learning-rate.")
