"""The one training loop for tile classifiers."""

import copy
import math
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from histograde.execution.progress import Advance
from histograde.training.bags.loop import LossCurve, seeded
from histograde.training.folds import Indices
from histograde.training.tiles.checkpoint import Checkpoint
from histograde.training.tiles.learners import Learner, TileClassifier, TileSchedule

_WARM_UP_SHARE = 0.1


@dataclass(frozen=True)
class LabelledTiles:
    tiles: Indices  # a learner's numbers
    classes: Indices

    def __len__(self) -> int:
        return len(self.tiles)

    def __add__(self, other: Self) -> Self:
        return type(self)(np.concatenate([self.tiles, other.tiles]), np.concatenate([self.classes, other.classes]))

    def __getitem__(self, which: np.ndarray) -> Self:
        return type(self)(self.tiles[which], self.classes[which])

    def class_weights(self, class_count: int) -> Tensor:
        """n / (K n_c), so that each class that is present weighs the same in all."""
        counts = np.bincount(self.classes, minlength=class_count)
        return torch.tensor(len(self) / (np.count_nonzero(counts) * counts.clip(1)), dtype=torch.float32)


def train_classifier(
    classifier: TileClassifier,
    learner: Learner,
    learn: LabelledTiles,
    stop: LabelledTiles,
    schedule: TileSchedule,
    seed: int,
    advance: Advance,
    checkpoint: Checkpoint | None = None,
) -> LossCurve:
    """Leave `classifier` at the epoch with the least loss on the stopping tiles. `advance` is given 1 in all."""
    class_count, epoch_tiles = classifier.layer.out_features, min(len(learn), schedule.epoch_tiles or len(learn))
    most_stopping = schedule.epoch_tiles and schedule.epoch_tiles // 4
    stop = stop[np.sort(np.random.default_rng(seed).permutation(len(stop))[:most_stopping])]
    weights = learn.class_weights(class_count).to(learner.device)
    # Even batches, since batch norm cannot learn from a last one of a single tile.
    batches = max(round(epoch_tiles / schedule.batch_size), 1)
    steps = batches * schedule.epochs
    optimiser = torch.optim.Adam(classifier.rates(schedule), weight_decay=schedule.weight_decay, fused=True)
    rates = [group["lr"] for group in optimiser.param_groups]
    best, curve = (checkpoint and checkpoint.restore(classifier, optimiser)) or (classifier.state_dict(), LossCurve())
    advance(len(curve.validation) / schedule.epochs)
    for epoch in range(len(curve.validation), schedule.epochs):
        if epoch and epoch - 1 - curve.best_epoch >= schedule.patience:
            advance(1 - epoch / schedule.epochs)
            break
        classifier.train()
        total = torch.zeros((), device=learner.device)
        with seeded(learner.device, seed, epoch) as own_seed:
            order, generator = (
                np.random.default_rng(own_seed).permutation(len(learn)),
                torch.Generator().manual_seed(own_seed),
            )
            for step, batch in enumerate(np.array_split(order[:epoch_tiles], batches), epoch * batches):
                for group, rate in zip(optimiser.param_groups, rates, strict=True):
                    group["lr"] = rate * _rate(step, steps) if schedule.anneals else rate
                logits = _logits(classifier, learner, learner.inputs(learn.tiles[batch], generator))
                loss = _weighted_loss(logits, learn.classes[batch], weights)
                optimiser.zero_grad()
                loss.backward()
                optimiser.step()
                total += loss.detach()
                advance(1 / steps)
        curve.train.append(float(total) / batches)
        logits = classify(classifier, learner, stop.tiles)
        curve.validation.append(float(_weighted_loss(logits, stop.classes, stop.class_weights(class_count))))
        if curve.best_epoch == epoch:
            best = copy.deepcopy(classifier.state_dict())
        if checkpoint:
            checkpoint.save(classifier, optimiser, best, curve)
    classifier.load_state_dict(best)
    return curve


@torch.no_grad()
def classify(classifier: TileClassifier, learner: Learner, tiles: Indices) -> Tensor:
    """(tiles, classes) logits, on the CPU."""
    classifier.eval()
    size = 4096 if classifier.network is None else learner.schedule.batch_size
    parts = [tiles[start : start + size] for start in range(0, len(tiles), size)]
    return torch.cat([_logits(classifier, learner, learner.inputs(part)).cpu() for part in parts])


def _logits(classifier: TileClassifier, learner: Learner, inputs: Tensor) -> Tensor:
    with torch.autocast(learner.device.type, learner.half, enabled=learner.half is not None):
        return classifier(inputs)


def _weighted_loss(logits: Tensor, classes: Indices, weights: Tensor) -> Tensor:
    truth = torch.as_tensor(classes, device=logits.device)
    return (nn.functional.cross_entropy(logits, truth, reduction="none") * weights[truth]).mean()


def _rate(step: int, steps: int) -> float:
    """Up in a line, and down along a cosine."""
    return min((step + 1) / max(_WARM_UP_SHARE * steps, 1), 0.5 + 0.5 * math.cos(math.pi * step / steps))
