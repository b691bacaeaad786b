from contextlib import nullcontext

import pytest
import torch
from torch import nn
from torch.optim.lr_scheduler import CosineAnnealingLR

from histograde.optimisation.checkpoint import Checkpoint
from histograde.optimisation.loop import train_epochs


class EveryStep(Checkpoint):
    def is_due(self, end_of_epoch):
        return True


def run(checkpoint, stop_at=None):
    """Four epochs of three steps, of which the second has the least validation loss."""
    torch.manual_seed(0)
    model, inputs, epochs = nn.Linear(3, 1), torch.randn(4, 3, 3), []

    def batch_losses(epoch, first_batch):
        epochs.append(epoch)
        for batch in range(first_batch, 3):
            if (epoch, batch) == stop_at:
                raise KeyboardInterrupt
            yield model(inputs[epoch, batch]).square().sum()

    optimiser = torch.optim.Adam(model.parameters(), lr=0.1, fused=True)
    options = {"scheduler": CosineAnnealingLR(optimiser, 12), "validation_loss": lambda: abs(epochs[-1] - 1)}
    with pytest.raises(KeyboardInterrupt) if stop_at else nullcontext():
        curve = train_epochs(model, optimiser, batch_losses, 4, checkpoint=checkpoint, **options)
        return curve, model.weight.tolist(), epochs[0]


@pytest.mark.parametrize("kind", [Checkpoint, EveryStep])
@pytest.mark.parametrize("stop_at", [(1, 2), (3, 0)])
def test_a_resumed_run_ends_as_one_that_never_stopped(kind, stop_at, tmp_path):
    run(kind(tmp_path / "state"), stop_at)
    assert run(kind(tmp_path / "state")) == (*run(None)[:2], stop_at[0])


def test_a_damaged_checkpoint_starts_the_run_again(tmp_path):
    (tmp_path / "state").write_bytes(b"cut short")
    assert run(Checkpoint(tmp_path / "state")) == run(None)
