"""The one training loop for heads on frozen features."""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from histograde.models.head import Bags, Head
from histograde.training.bags.data import BagSet
from histograde.training.folds import Fold, Indices
from histograde.training.settings import TrainingSettings

Loss = Callable[[Tensor, Tensor], Tensor]
BatchLoss = Callable[[Bags, list[int]], Tensor]  # the mean over some bags, given their slides' indices

UPSAMPLING = 1.5
_MAX_BATCH_TILES = 65_536
_MAX_BATCH_BAGS = 32  # more gain nothing on a CPU, where they outgrow its cache
_LEAST_STEPS = 100  # in an epoch, before batches grow
_SLIDES_FOR_ALL_EPOCHS = 2500
_SCORING_BATCH_BAGS = 32


@dataclass(frozen=True)
class Schedule:
    learning_rate: float
    weight_decay: float
    batch_bags: int
    max_epochs: int
    patience: int

    def under(self, settings: TrainingSettings, slides: int) -> "Schedule":
        """Where `settings` are silent, a large cohort takes larger batches, and fewer of its longer epochs."""
        shorter = min(_SLIDES_FOR_ALL_EPOCHS / slides, 1)
        return Schedule(
            learning_rate=settings.learning_rate or self.learning_rate,
            weight_decay=self.weight_decay if settings.weight_decay is None else settings.weight_decay,
            batch_bags=settings.batch_size or min(max(self.batch_bags, slides // _LEAST_STEPS), _MAX_BATCH_BAGS),
            max_epochs=settings.epochs or max(round(self.max_epochs * shorter), 10),
            patience=settings.patience or max(round(self.patience * shorter), 3),
        )


@dataclass
class LossCurve:
    """Mean loss by epoch."""

    train: list[float] = field(default_factory=list)
    validation: list[float] = field(default_factory=list)

    @property
    def best_epoch(self) -> int:
        # To argmin, the NaN of an epoch that diverged would be the least loss of all.
        return int(np.argmin(np.nan_to_num(self.validation, nan=np.inf)))


@contextmanager
def seeded(device: torch.device, *numbers: int) -> Iterator[int]:
    """Seed torch from `numbers`, and leave the caller's random state as it was. Gives that seed."""
    seed = int(np.random.SeedSequence(numbers).generate_state(1)[0])
    with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
        torch.manual_seed(seed)
        yield seed


def train_head(
    head: Head, loss: Loss, bags: BagSet, truth: Indices, fold: Fold, schedule: Schedule, seed: int
) -> LossCurve:
    """`run_epochs`, for a head whose loss needs only its logits and the true grades."""
    labels = torch.as_tensor(truth, device=bags.device)

    def batch_loss(batch: Bags, slides: list[int]) -> Tensor:
        return loss(head(batch), labels[slides])

    return run_epochs(head, batch_loss, batch_loss, bags, truth, fold, schedule, seed)


def run_epochs(
    head: Head,
    learning_loss: BatchLoss,
    stopping_loss: BatchLoss,
    bags: BagSet,
    truth: Indices,
    fold: Fold,
    schedule: Schedule,
    seed: int,
) -> LossCurve:
    """Leave `head` at the epoch with the least loss on the fold's stopping slides."""
    rng = np.random.default_rng(seed)
    optimiser = torch.optim.Adam(
        head.parameters(), lr=schedule.learning_rate, weight_decay=schedule.weight_decay, fused=True
    )
    curve, best = LossCurve(), head.state_dict()
    for epoch in range(schedule.max_epochs):
        head.train()
        order, total = rng.permutation(upsampled(fold.train, truth, rng)), torch.zeros((), device=bags.device)
        for batch in batches(order, bags, schedule.batch_bags):
            optimiser.zero_grad()
            value = learning_loss(bags.batch(batch), batch)
            value.backward()
            optimiser.step()
            total += value.detach() * len(batch)
        curve.train.append(float(total) / len(order))
        curve.validation.append(_mean_loss(head, stopping_loss, bags, fold.validation))
        if curve.best_epoch == epoch:
            best = copy.deepcopy(head.state_dict())
        elif epoch - curve.best_epoch >= schedule.patience:
            break
    head.load_state_dict(best)
    return curve


@torch.no_grad()
def logits_of(head: Head, bags: BagSet, slides: Indices) -> Tensor:
    head.eval()
    return torch.cat([head(bags.batch(batch)) for batch in batches(slides, bags, _SCORING_BATCH_BAGS)])


@torch.no_grad()
def _mean_loss(head: Head, loss: BatchLoss, bags: BagSet, slides: Indices) -> float:
    head.eval()
    parts = batches(slides, bags, _SCORING_BATCH_BAGS)
    return sum(float(loss(bags.batch(batch), batch)) * len(batch) for batch in parts) / len(slides)


def upsampled(slides: Indices, truth: Indices, rng: np.random.Generator) -> Indices:
    """`slides`, with those of a rare grade (under half an even share) shown 1.5 times, as in Lubrano et al."""
    grades, counts = np.unique(truth[slides], return_counts=True)
    repeats = [
        rng.choice(slides[truth[slides] == grade], round((UPSAMPLING - 1) * count), replace=False)
        for grade, count in zip(grades, counts, strict=True)
        if count < 0.5 * counts.mean()
    ]
    return np.concatenate([slides, *repeats])


def batches(slides: Indices, bags: BagSet, batch_bags: int) -> Iterator[list[int]]:
    batch: list[int] = []
    tiles = 0
    for slide in slides.tolist():
        if batch and (len(batch) == batch_bags or tiles + bags.sizes[slide] > _MAX_BATCH_TILES):
            yield batch
            batch, tiles = [], 0
        batch.append(slide)
        tiles += bags.sizes[slide]
    yield batch
