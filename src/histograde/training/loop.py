"""The one training loop for heads on frozen features."""

import copy
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from histograde.models.head import Head
from histograde.training.data import BagSet
from histograde.training.folds import Fold, Indices

Loss = Callable[[Tensor, Tensor], Tensor]

UPSAMPLING = 1.5
_MAX_BATCH_TILES = 65_536
_SCORING_BATCH_BAGS = 32


@dataclass(frozen=True)
class Schedule:
    learning_rate: float
    weight_decay: float
    batch_bags: int
    max_epochs: int
    patience: int


@dataclass
class Curve:
    """Mean loss by epoch."""

    learning: list[float] = field(default_factory=list)
    stopping: list[float] = field(default_factory=list)

    @property
    def best_epoch(self) -> int:
        return int(np.argmin(self.stopping))


def train_head(
    head: Head, loss: Loss, bags: BagSet, truth: Indices, fold: Fold, schedule: Schedule, seed: int
) -> Curve:
    """Leave `head` at the epoch with the least loss on the fold's stopping slides."""
    rng, labels = np.random.default_rng(seed), torch.as_tensor(truth, device=bags.device)
    optimiser = torch.optim.Adam(
        head.parameters(), lr=schedule.learning_rate, weight_decay=schedule.weight_decay, fused=True
    )
    curve, best = Curve(), head.state_dict()
    for epoch in range(schedule.max_epochs):
        head.train()
        order, total = rng.permutation(upsampled(fold.learn, truth, rng)), torch.zeros((), device=bags.device)
        for batch in _batches(order, bags, schedule.batch_bags):
            optimiser.zero_grad()
            value = loss(head(bags.batch(batch)), labels[batch])
            value.backward()
            optimiser.step()
            total += value.detach() * len(batch)
        curve.learning.append(float(total) / len(order))
        curve.stopping.append(float(loss(logits_of(head, bags, fold.stop), labels[fold.stop])))
        if curve.best_epoch == epoch:
            best = copy.deepcopy(head.state_dict())
        elif epoch - curve.best_epoch >= schedule.patience:
            break
    head.load_state_dict(best)
    return curve


@torch.no_grad()
def logits_of(head: Head, bags: BagSet, slides: Indices) -> Tensor:
    head.eval()
    return torch.cat([head(bags.batch(batch)) for batch in _batches(slides, bags, _SCORING_BATCH_BAGS)])


def upsampled(slides: Indices, truth: Indices, rng: np.random.Generator) -> Indices:
    """`slides`, with those of a rare grade (under half an even share) shown 1.5 times, as in Lubrano et al."""
    grades, counts = np.unique(truth[slides], return_counts=True)
    repeats = [
        rng.choice(slides[truth[slides] == grade], round((UPSAMPLING - 1) * count), replace=False)
        for grade, count in zip(grades, counts, strict=True)
        if count < 0.5 * counts.mean()
    ]
    return np.concatenate([slides, *repeats])


def _batches(slides: Indices, bags: BagSet, batch_bags: int) -> Iterator[list[int]]:
    batch: list[int] = []
    tiles = 0
    for slide in slides.tolist():
        if batch and (len(batch) == batch_bags or tiles + bags.sizes[slide] > _MAX_BATCH_TILES):
            yield batch
            batch, tiles = [], 0
        batch.append(slide)
        tiles += bags.sizes[slide]
    yield batch
