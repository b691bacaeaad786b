"""Fitting the head that scores each grade by its strongest tiles."""

import math

import numpy as np
import torch

from histograde.models.topk import STRONGEST, TopK
from histograde.training.bags.data import BagSet
from histograde.training.bags.loop import batches
from histograde.training.folds import Indices

_BATCH_BAGS = 32
_LEAST_STEPS, _LEAST_EPOCHS = 200, 5
_WEIGHT_RATE, _BIAS_RATE = 3e-3, 0.1
_NARROWING_SHARE = 0.5


def fit_topk(bags: BagSet, truth: Indices, grade_count: int, slides: Indices, prior: float, seed: int) -> TopK:
    """A penalised fit, as of a logistic regression with this `prior` variance, so it has no checkpoint to pick.

    It starts from each bag's mean and narrows to the strongest tiles. Taken from the start, those are chance picks,
    which the fit then learns by heart.
    """
    head, rng = TopK(bags.width, grade_count).to(bags.device), np.random.default_rng(seed)
    labels, decay = torch.as_tensor(truth, device=bags.device), 1 / (prior * len(slides))
    weights = {"params": [head.scorer.weight], "lr": _WEIGHT_RATE, "weight_decay": decay}
    optimiser = torch.optim.Adam([weights, {"params": [head.scorer.bias], "lr": _BIAS_RATE}], fused=True)
    epochs = max(_LEAST_EPOCHS, math.ceil(_LEAST_STEPS / math.ceil(len(slides) / _BATCH_BAGS)))
    plan = [batch for _ in range(epochs) for batch in batches(rng.permutation(slides), bags, _BATCH_BAGS)]
    rates = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, len(plan))
    widest = max(float(np.median(bags.sizes[slides])), STRONGEST)
    for step, batch in enumerate(plan):
        narrowed = min(step / (_NARROWING_SHARE * len(plan)), 1)
        logits = head(bags.batch(batch), strongest=round(widest * (STRONGEST / widest) ** narrowed))
        optimiser.zero_grad()
        # Summed, so that a small last batch weighs no more than its slides do.
        loss = torch.nn.functional.cross_entropy(logits, labels[batch], reduction="sum")
        (loss * len(plan) / (epochs * len(slides))).backward()
        optimiser.step()
        rates.step()
    return head
