"""SimCLR's training steps. All that is random in a step follows from its number, so a resumed run is the same run."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from histograde.encoders.networks import TileNetwork
from histograde.encoders.runtime import choose_hardware
from histograde.encoders.trainable import encode_images, vector_width
from histograde.execution.errors import HistogradeError
from histograde.execution.parallel import ordered_map
from histograde.execution.progress import log
from histograde.models.contrastive import contrastive_loss, projector
from histograde.optimisation.augment import as_images, simclr_augment
from histograde.optimisation.rates import warm_then_cosine
from histograde.optimisation.tile_store import TileStore
from histograde.pretraining.checkpoint import load_checkpoint, save_checkpoint
from histograde.pretraining.processes import Process

SECONDS_BETWEEN_CHECKPOINTS = 60.0
_PROJECTOR_RATE = 1e-3
_WEIGHT_DECAY = 0.01


@dataclass(frozen=True)
class Plan:
    epochs: int
    steps_per_epoch: int
    batch_tiles: int  # in each process
    learning_rate: float
    temperature: float
    seed: int

    @property
    def steps(self) -> int:
        return self.epochs * self.steps_per_epoch


def _computes_in_bf16(device: str) -> bool:
    """Unlike fp16 it needs no loss scaling, whose state would have to be resumed too. Older hardware trains in fp32."""
    if device.startswith("cuda"):
        return torch.cuda.get_device_capability(device)[0] >= 8
    return device == "cpu" and choose_hardware("cpu").precision == "bf16"


class _Learner(nn.Module):
    def __init__(self, network: TileNetwork, plan: Plan, process: Process) -> None:
        super().__init__()
        self.network, self.projector = network, projector(vector_width(network))
        self._plan, self._process = plan, process
        self._on_cuda = process.device.startswith("cuda")
        self._in_bf16 = _computes_in_bf16(process.device)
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
    network: TileNetwork, store: TileStore, plan: Plan, process: Process, checkpoint: Path
) -> list[float]:
    """Train `network` in place, going on from `checkpoint` if it exists. Gives each epoch's mean loss."""
    with torch.random.fork_rng(devices=[process.device] if process.device.startswith("cuda") else []):
        torch.manual_seed(plan.seed)
        learner = _Learner(network, plan, process)
        parts, peaks = (learner.network, learner.projector), (plan.learning_rate, _PROJECTOR_RATE)
        optimiser = torch.optim.AdamW([{"params": part.parameters()} for part in parts], weight_decay=_WEIGHT_DECAY)
        losses = torch.zeros(plan.steps, device=process.device)
        done = _resume(checkpoint, learner, optimiser, losses, process)
        saved_at = time.monotonic()
        with process.progress("Pre-training", plan.steps - done) as advance:
            for step, tiles in enumerate(_batches(store, plan, process, done), start=done):
                optimiser.zero_grad()
                loss = learner(tiles, step)
                loss.backward()
                process.sum_gradients(learner.parameters())
                for group, peak in zip(optimiser.param_groups, peaks, strict=True):
                    group["lr"] = peak * warm_then_cosine(step, plan.steps)
                optimiser.step()
                losses[step] = loss.detach()
                if process.leads and time.monotonic() - saved_at >= SECONDS_BETWEEN_CHECKPOINTS:
                    _check_finite(learner)
                    save_checkpoint(checkpoint, learner, optimiser, losses[: step + 1])
                    saved_at = time.monotonic()
                advance(1)
    _check_finite(learner)
    return losses.view(plan.epochs, -1).mean(dim=1).tolist()


def _resume(path: Path, learner: _Learner, optimiser: torch.optim.Optimizer, losses: Tensor, process: Process) -> int:
    earlier = load_checkpoint(path, learner, optimiser) if path.is_file() else losses[:0].clone()
    if len(set(process.gather_numbers(len(earlier)))) > 1:
        raise HistogradeError(
            "Not every process finds the checkpoint. Give an --out on a disk that all machines share."
        )
    losses[: len(earlier)] = earlier
    if len(earlier) and process.leads:
        log.info("Going on from step %d of %d.", len(earlier), len(losses))
    return len(earlier)


def _batches(store: TileStore, plan: Plan, process: Process, first_step: int) -> Iterator[Tensor]:
    """Read a little ahead, so that a GPU does not wait for the disk."""

    def draws() -> Iterator[np.ndarray]:
        for epoch in range(plan.epochs):
            order = np.random.default_rng([plan.seed, process.rank, epoch]).permutation(len(store))
            yield from order[: plan.steps_per_epoch * plan.batch_tiles].reshape(plan.steps_per_epoch, -1)

    with ThreadPoolExecutor(2, thread_name_prefix="histograde-batch") as pool:
        yield from ordered_map(pool, store.batch, islice(draws(), first_step, None), ahead=3)


def _check_finite(learner: _Learner) -> None:
    if not all(tensor.isfinite().all() for tensor in learner.state_dict().values()):
        raise HistogradeError("Pre-training diverged: the weights are no longer finite. Give a lower --learning-rate.")
