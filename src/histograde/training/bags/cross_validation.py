"""Fit one method's head to every fold, and collect the out-of-fold logits."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch

from histograde.cohort.labels import SlideRow
from histograde.evaluation.metrics import Floats
from histograde.execution.errors import HistogradeError
from histograde.execution.progress import Advance
from histograde.models.head import Head
from histograde.optimisation.loop import seeded
from histograde.optimisation.state import LossCurve
from histograde.scales.gleason import Patterns
from histograde.scales.scale import Scale
from histograde.training.bags.data import BagSet
from histograde.training.bags.loop import logits_of
from histograde.training.bags.mil import head_options
from histograde.training.folds import Fold, Indices
from histograde.training.methods.table import METHODS
from histograde.training.settings import TrainingSettings

_TILES_WORTH_THREADS = 100


@dataclass(frozen=True)
class BagTask:
    """A BagTask holds the bags, their labels and their folds, which is all that a method on bags is fitted to."""

    bags: BagSet
    truth: Indices
    costs: Floats  # [true, predicted], which also gives the number of grades
    folds: list[Fold]
    scale: Scale
    patterns: Sequence[Patterns | None]
    settings: TrainingSettings
    rows: Sequence[SlideRow] = ()  # for the methods that use each slide's patient and hospital


@dataclass(frozen=True)
class FittedHeads:
    """A FittedHeads holds one method's head for each fold."""

    head: str  # its name in the catalogue
    options: dict[str, str | int | float | bool]
    heads: list[Head]
    curves: list[LossCurve]  # none for a method that has no epochs
    logits: Floats  # (slides, grades), each from the fold that held the slide out; NaN for validation slides

    @property
    def probabilities(self) -> Floats:
        return torch.from_numpy(self.logits).softmax(dim=1).numpy()


def cross_validate(method: str, task: BagTask, advance: Advance) -> FittedHeads:
    """Fit `method` to each fold, and score the slides that the fold holds out."""
    heads, curves, logits = [], [], np.full((len(task.truth), len(task.costs)), np.nan)
    fit = METHODS[method].fit_function()
    together = fit(task) if METHODS[method].fits_all_folds else None
    for number, fold in enumerate(task.folds):
        with seeded(task.bags.device, task.settings.seed, number) as seed, _threads_for(task.bags):
            head, curve = (together[number], None) if together else fit(method, task, fold, seed)
            logits[fold.held_out] = logits_of(head, task.bags, fold.held_out).cpu().numpy()
        if not np.isfinite(logits[fold.held_out]).all():
            raise HistogradeError(f"Training {method} diverged. Give a lower --learning-rate.")
        heads.append(head.cpu())
        curves += [curve] if curve else []
        advance(1)
    return FittedHeads(method, head_options(method, task.scale), heads, curves, logits)


@contextmanager
def _threads_for(bags: BagSet) -> Iterator[None]:
    """Use one thread on small bags, where more spend longer waiting for one another than they save."""
    usual = torch.get_num_threads()
    torch.set_num_threads(1 if bags.sizes.mean() < _TILES_WORTH_THREADS else usual)
    try:
        yield
    finally:
        torch.set_num_threads(usual)
