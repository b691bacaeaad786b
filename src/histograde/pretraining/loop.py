"""Train a network by SimCLR. Each step is seeded by its number, so a resumed run gives the same weights."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from histograde.encoders.networks import TileNetwork
from histograde.encoders.runtime import has_bf16
from histograde.encoders.trainable import encode_images, vector_width
from histograde.execution.parallel import ordered_map
from histograde.models.contrastive import contrastive_loss, projector
from histograde.optimisation.augment import as_images, simclr_augment
from histograde.optimisation.loop import deterministic, train_epochs
from histograde.optimisation.schedules import warm_up_times_cosine
from histograde.optimisation.tile_store import TileStore
from histograde.pretraining.checkpoint import TimedCheckpoint, check_finite
from histograde.pretraining.processes import Process

_PROJECTOR_RATE = 1e-3
_WEIGHT_DECAY = 0.01


@dataclass(frozen=True)
class SimclrPlan:
    epochs: int
    steps_per_epoch: int
    batch_tiles: int  # in each process
    learning_rate: float
    temperature: float
    seed: int


class _SimclrModel(nn.Module):
    """This model returns the contrastive loss of a batch of tiles, among the views of all processes."""

    def __init__(self, network: TileNetwork, plan: SimclrPlan, process: Process) -> None:
        super().__init__()
        self.network, self.projector = network, projector(vector_width(network))
        self._plan, self._process = plan, process
        self._on_cuda, self._in_bf16 = process.device.startswith("cuda"), has_bf16(process.device)
        if self._on_cuda and process.count > 1:
            from timm.layers import convert_sync_batchnorm

            # A process's own batch statistics would tell its views from the other processes' views.
            convert_sync_batchnorm(self)
        self.to(process.device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, tiles: Tensor, step: int) -> Tensor:
        seed = int(np.random.SeedSequence([self._plan.seed, self._process.rank, step]).generate_state(1)[0])
        torch.manual_seed(seed)  # for dropout
        images, generator = as_images(tiles, self._process.device), torch.Generator().manual_seed(seed)
        pair = [simclr_augment(images, self.network.recipe.input_px, generator) for _ in range(2)]
        with torch.autocast("cuda" if self._on_cuda else "cpu", torch.bfloat16, self._in_bf16):
            vectors = encode_images(self.network, torch.stack(pair, dim=1).flatten(0, 1))
        return contrastive_loss(self._process.gather(self.projector(vectors.float())), self._plan.temperature)


def train_contrastively(
    network: TileNetwork, store: TileStore, plan: SimclrPlan, process: Process, checkpoint: Path
) -> list[float]:
    """Train `network` in place, resuming from `checkpoint` if it exists, and return each epoch's mean loss."""
    steps = plan.epochs * plan.steps_per_epoch
    with (
        torch.random.fork_rng(devices=[process.device] if process.device.startswith("cuda") else []),
        deterministic(torch.device(process.device)),
        ThreadPoolExecutor(2, thread_name_prefix="histograde-batch") as pool,
        process.progress("Pre-training", steps) as advance,
    ):
        torch.manual_seed(plan.seed)
        model = _SimclrModel(network, plan, process)
        # A transformer may have a pooler or a mask token that no loss reaches.
        synced = DistributedDataParallel(model, find_unused_parameters=True) if process.count > 1 else model

        def batch_losses(epoch: int, first_batch: int) -> Iterator[Tensor]:
            order = np.random.default_rng([plan.seed, process.rank, epoch]).permutation(len(store))
            batches = order[: plan.steps_per_epoch * plan.batch_tiles].reshape(plan.steps_per_epoch, -1)
            read_ahead = ordered_map(pool, store.batch, batches[first_batch:], ahead=3)
            for step, tiles in enumerate(read_ahead, start=epoch * plan.steps_per_epoch + first_batch):
                yield synced(tiles, step)

        optimiser = torch.optim.AdamW(network.parameters(), lr=plan.learning_rate, weight_decay=_WEIGHT_DECAY)
        optimiser.add_param_group({"params": model.projector.parameters(), "lr": _PROJECTOR_RATE})
        scheduler, saver = warm_up_times_cosine(optimiser, steps), TimedCheckpoint(checkpoint, process, steps)
        curve = train_epochs(
            model, optimiser, batch_losses, plan.epochs, scheduler=scheduler, checkpoint=saver, advance=advance
        )
    check_finite(model)
    return curve.train
