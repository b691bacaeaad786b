"""Train a network for some epochs. Every network that is trained by gradient descent goes through this loop."""

import copy
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from histograde.execution.progress import Advance
from histograde.optimisation.checkpoint import Checkpoint
from histograde.optimisation.state import LossCurve, TrainingState


def train_epochs(
    model: nn.Module,
    optimiser: Optimizer,
    batch_losses: Callable[[int, int], Iterable[Tensor]],
    epochs: int,
    *,
    scheduler: LRScheduler | None = None,
    validation_loss: Callable[[], float] | None = None,
    patience: int | None = None,
    rising_patience: int | None = None,
    checkpoint: Checkpoint | None = None,
    advance: Advance = lambda steps: None,
) -> LossCurve:
    """Take an optimiser step, and a scheduler step, for each loss that `batch_losses(epoch, first_batch)` yields.

    `first_batch` is 0 unless `checkpoint` was saved within that epoch. With `validation_loss`, `model` is left at its
    best epoch, and training stops once `patience` epochs have not improved on that, or `rising_patience` in a row have
    been clearly worse. `advance` counts the steps.
    """
    state = TrainingState(model, optimiser)
    if checkpoint:
        checkpoint.restore(state)
        advance(state.steps)
    if scheduler and state.steps:
        with warnings.catch_warnings(action="ignore"):  # of scheduler steps that no optimiser step came before
            for _ in range(state.steps):
                scheduler.step()
    curve = state.curve
    for epoch in range(len(curve.train), epochs):
        if patience and curve.validation and epoch - 1 - curve.best_epoch >= patience:
            break
        if rising_patience and curve.has_risen(rising_patience):
            break
        model.train()
        for loss in batch_losses(epoch, len(state.epoch_losses)):
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            if scheduler:
                scheduler.step()
            state.steps += 1
            state.epoch_losses.append(loss.detach())
            if checkpoint and checkpoint.is_due(end_of_epoch=False):
                checkpoint.save(state)
            advance(1)
        curve.train.append(float(torch.stack(state.epoch_losses).mean()))
        state.epoch_losses.clear()
        if validation_loss:
            curve.validation.append(validation_loss())
            if curve.best_epoch == epoch:
                state.best_weights = copy.deepcopy(model.state_dict())
        if checkpoint and checkpoint.is_due(end_of_epoch=True):
            checkpoint.save(state)
    if state.best_weights:
        model.load_state_dict(state.best_weights)
    return curve


@contextmanager
def seeded(device: torch.device, *numbers: int) -> Iterator[int]:
    """Seed torch from `numbers` and yield that seed. The caller's random state is restored afterwards."""
    seed = int(np.random.SeedSequence(numbers).generate_state(1)[0])
    with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []), deterministic(device):
        torch.manual_seed(seed)
        yield seed


@contextmanager
def deterministic(device: torch.device) -> Iterator[None]:
    """On CUDA, use kernels that add in a fixed order. PyTorch warns of an operation that has no such kernel."""
    with ExitStack() as stack:
        if device.type == "cuda" and not torch.are_deterministic_algorithms_enabled():
            torch.use_deterministic_algorithms(True, warn_only=True)
            stack.callback(torch.use_deterministic_algorithms, False)
            # The fused attention kernels are deterministic only where the other operations would raise, not warn.
            stack.enter_context(sdpa_kernel(SDPBackend.MATH))
        yield
