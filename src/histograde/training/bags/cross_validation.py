"""The ways to train a head, and the cross-validation that they share."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression

from histograde.evaluation.metrics import Floats
from histograde.execution.errors import HistogradeError
from histograde.execution.progress import Advance
from histograde.models.catalogue import MIL_HEADS
from histograde.models.head import Head
from histograde.models.linear import MeanLinear
from histograde.models.losses import one_sided_regression
from histograde.models.ordinal import OrdinalAttention
from histograde.optimisation.loop import seeded
from histograde.optimisation.state import LossCurve
from histograde.scales.gleason import Patterns
from histograde.scales.scale import Scale
from histograde.training.bags.data import BagSet
from histograde.training.bags.loop import Schedule, logits_of, train_head
from histograde.training.bags.mil import fit_mil, head_options, mil_schedule
from histograde.training.bags.topk import fit_topk
from histograde.training.folds import Fold, Indices
from histograde.training.settings import TrainingSettings

# The prior variance of a logit for a typical tile. It is shared among the features, so it suits any encoder's width.
_LINEAR_PRIOR = 8.0
_NEVER = -30.0
_TILES_WORTH_THREADS = 100
_ORDINAL = Schedule(learning_rate=2e-4, weight_decay=5e-4, batch_bags=16, max_epochs=150, patience=60)


@dataclass(frozen=True)
class BagTask:
    bags: BagSet
    truth: Indices
    costs: Floats  # [true, predicted], which also gives the number of grades
    folds: list[Fold]
    scale: Scale
    patterns: Sequence[Patterns | None]
    settings: TrainingSettings


@dataclass(frozen=True)
class FittedHeads:
    head: str  # its name in the catalogue
    options: dict[str, str | int | float | bool]
    heads: list[Head]
    curves: list[LossCurve]  # none for a method that has no epochs
    logits: Floats  # (slides, grades), each from the fold that held the slide out; NaN for validation slides

    @property
    def probabilities(self) -> Floats:
        return torch.from_numpy(self.logits).softmax(dim=1).numpy()


def _fit_linear(task: BagTask, fold: Fold, seed: int) -> tuple[Head, LossCurve | None]:
    slides = np.concatenate([fold.train, fold.validation])  # it has no checkpoint to pick
    grades, width = np.unique(task.truth[slides]), task.bags.width
    weight, bias = np.zeros((len(task.costs), width)), np.full(len(task.costs), _NEVER)
    bias[grades] = 0
    if len(grades) > 1:
        model = LogisticRegression(C=_LINEAR_PRIOR / width, max_iter=1000)
        model.fit(task.bags.means[slides], task.truth[slides])
        fitted = grades[-len(model.coef_) :]  # of two grades, scikit-learn scores only the second
        weight[fitted], bias[fitted] = model.coef_, model.intercept_
    head = MeanLinear(width, len(task.costs))
    head.classifier.load_state_dict({"weight": torch.from_numpy(weight), "bias": torch.from_numpy(bias)})
    return head.to(task.bags.device), None


def _fit_topk(task: BagTask, fold: Fold, seed: int) -> tuple[Head, LossCurve | None]:
    slides, prior = np.concatenate([fold.train, fold.validation]), _LINEAR_PRIOR / task.bags.width
    return fit_topk(task.bags, task.truth, len(task.costs), slides, prior, seed), None


def _fit_ordinal(task: BagTask, fold: Fold, seed: int) -> tuple[Head, LossCurve | None]:
    head = OrdinalAttention(task.bags.width, len(task.costs)).to(task.bags.device)
    loss = partial(one_sided_regression, costs=torch.tensor(task.costs, dtype=torch.float32, device=task.bags.device))
    return head, train_head(
        head, loss, task.bags, task.truth, fold, schedule_of("ordinal", task.settings, len(task.bags)), seed
    )


def _fit_mil(name: str, task: BagTask, fold: Fold, seed: int) -> tuple[Head, LossCurve | None]:
    return fit_mil(name, task.bags, task.truth, task.patterns, task.scale, fold, seed, task.settings)


METHODS: dict[str, Callable[[BagTask, Fold, int], tuple[Head, LossCurve | None]]] = {
    "linear": _fit_linear,
    "topk": _fit_topk,
    "ordinal": _fit_ordinal,
    **{name: partial(_fit_mil, name) for name in MIL_HEADS},
}


def schedule_of(method: str, settings: TrainingSettings, slides: int) -> Schedule:
    return _ORDINAL.under(settings, slides) if method == "ordinal" else mil_schedule(method, settings, slides)


def cross_validate(method: str, task: BagTask, advance: Advance) -> FittedHeads:
    heads, curves, logits = [], [], np.full((len(task.truth), len(task.costs)), np.nan)
    for number, fold in enumerate(task.folds):
        with seeded(task.bags.device, task.settings.seed, number) as seed, _threads_for(task.bags):
            head, curve = METHODS[method](task, fold, seed)
            logits[fold.held_out] = logits_of(head, task.bags, fold.held_out).cpu().numpy()
        if not np.isfinite(logits[fold.held_out]).all():
            raise HistogradeError(f"Training {method} diverged. Give a lower --learning-rate.")
        heads.append(head.cpu())
        curves += [curve] if curve else []
        advance(1)
    return FittedHeads(method, head_options(method, task.scale), heads, curves, logits)


@contextmanager
def _threads_for(bags: BagSet) -> Iterator[None]:
    """On small bags, threads spend more time waiting for one another than they save."""
    usual = torch.get_num_threads()
    torch.set_num_threads(1 if bags.sizes.mean() < _TILES_WORTH_THREADS else usual)
    try:
        yield
    finally:
        torch.set_num_threads(usual)
