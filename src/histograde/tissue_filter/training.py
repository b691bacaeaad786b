"""Train the tissue filter's U-Net on patches whose fourth channel is their mask."""

import copy
from dataclasses import dataclass
from itertools import count, islice

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from histograde.execution.progress import log, progress
from histograde.features.tissue_filter import REDUCTION, FilterSettings
from histograde.models.unet import UNet, enlarged
from histograde.optimisation.augment import as_images, jitter_stains, shift_hsv, turn_and_flip
from histograde.optimisation.rates import warm_then_cosine
from histograde.optimisation.tile_store import TileStore

Patches = NDArray[np.intp]  # numbers in a TileStore

DEFAULT_STEPS = 1500
BATCH_PATCHES = 16
_LEARNING_RATE = 5e-3
_WEIGHT_DECAY = 0.05
_CHECKPOINTS = 10


@dataclass(frozen=True)
class Overlap:
    """Agreement with the masks, over all pixels together. Dice is None where neither side marks anything."""

    patches: int
    dice: float | None
    dice_marking_everything: float


def train_unet(
    store: TileStore, learn: Patches, validate: Patches, settings: FilterSettings, steps: int, seed: int, device: str
) -> tuple[UNet, Overlap]:
    """The network at the checkpoint with the best Dice on `validate`, and that Dice."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        network = UNet(settings.widths).to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=_WEIGHT_DECAY)
    rng, generator = np.random.default_rng(seed), torch.Generator().manual_seed(seed)
    shuffled = (patch for _ in count() for patch in rng.permutation(learn))
    checkpoints = set(np.linspace(0, steps, _CHECKPOINTS + 1).round().tolist())
    best: tuple[UNet, Overlap] | None = None
    with progress("Training the filter", steps) as advance:
        for step in range(1, steps + 1):
            batch = list(islice(shuffled, BATCH_PATCHES))
            patches = turn_and_flip(functional.avg_pool2d(as_images(store.batch(batch), device), REDUCTION), generator)
            images = shift_hsv(jitter_stains(patches[:, :3], generator), generator)
            logits = network.train()(images.contiguous(memory_format=torch.channels_last))
            optimiser.zero_grad()
            _loss(logits, patches[:, 3:]).backward()
            optimiser.param_groups[0]["lr"] = _LEARNING_RATE * warm_then_cosine(step - 1, steps)
            optimiser.step()
            advance(1)
            if step in checkpoints:
                overlap = measure(network, store, validate, settings.threshold, device)
                log.debug("Step %d: validation Dice %s", step, overlap.dice)
                if best is None or (overlap.dice or 0) >= (best[1].dice or 0):
                    best = copy.deepcopy(network), overlap
    assert best is not None
    return best


@torch.no_grad()
def measure(network: UNet, store: TileStore, patches: Patches, threshold: float, device: str) -> Overlap:
    """At the masks' full size, though the network works at a reduced one."""
    both = marked = true = 0
    for start in range(0, len(patches), BATCH_PATCHES):
        images, masks = as_images(store.batch(patches[start : start + BATCH_PATCHES]), device).split(3, dim=1)
        logits = enlarged(network.eval()(functional.avg_pool2d(images, REDUCTION)), masks)
        ours, theirs = logits.sigmoid() >= threshold, masks >= 0.5
        both, marked, true = both + int((ours & theirs).sum()), marked + int(ours.sum()), true + int(theirs.sum())
    everything = len(patches) * store.side_px**2
    return Overlap(len(patches), 2 * both / (marked + true) if marked + true else None, 2 * true / (everything + true))


def _loss(logits: Tensor, masks: Tensor) -> Tensor:
    """Cross-entropy, and a soft Dice that keeps a rare tissue from being ignored."""
    marked = logits.sigmoid()
    dice = (2 * (marked * masks).sum() + 1) / (marked.sum() + masks.sum() + 1)
    return functional.binary_cross_entropy_with_logits(logits, masks) + 1 - dice
