"""The ways to train a head, and the cross-validation that they share."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression

from histograde.evaluation.metrics import Floats
from histograde.execution.progress import Advance
from histograde.models.head import Head
from histograde.models.linear import MeanLinear
from histograde.models.losses import one_sided_regression
from histograde.models.ordinal import OrdinalAttention
from histograde.models.topk import TopK
from histograde.training.data import BagSet
from histograde.training.folds import Fold, Indices
from histograde.training.loop import Curve, Schedule, logits_of, train_head

# The prior variance of a logit for a typical tile. It is shared among the features, so it suits any encoder's width.
_LINEAR_PRIOR = 8.0
_NEVER = -30.0
_TOPK = Schedule(learning_rate=1e-3, weight_decay=0.1, batch_bags=16, max_epochs=150, patience=20)
_ORDINAL = Schedule(learning_rate=2e-4, weight_decay=5e-4, batch_bags=16, max_epochs=150, patience=60)


@dataclass(frozen=True)
class Task:
    bags: BagSet
    truth: Indices
    costs: Floats  # [true, predicted], which also gives the number of grades
    folds: list[Fold]
    seed: int


@dataclass(frozen=True)
class Fitted:
    heads: list[Head]
    curves: list[Curve]  # none for a method that has no epochs
    logits: Floats  # (slides, grades), each from the fold that held the slide out; NaN for validation slides

    @property
    def probabilities(self) -> Floats:
        return torch.from_numpy(self.logits).softmax(dim=1).numpy()


def _fit_linear(task: Task, fold: Fold, seed: int) -> tuple[Head, Curve | None]:
    slides = np.concatenate([fold.learn, fold.stop])  # it has no checkpoint to pick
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


def _fit_topk(task: Task, fold: Fold, seed: int) -> tuple[Head, Curve | None]:
    head = TopK(task.bags.width, len(task.costs)).to(task.bags.device)
    return head, train_head(head, torch.nn.functional.cross_entropy, task.bags, task.truth, fold, _TOPK, seed)


def _fit_ordinal(task: Task, fold: Fold, seed: int) -> tuple[Head, Curve | None]:
    head = OrdinalAttention(task.bags.width, len(task.costs)).to(task.bags.device)
    loss = partial(one_sided_regression, costs=torch.tensor(task.costs, dtype=torch.float32, device=task.bags.device))
    return head, train_head(head, loss, task.bags, task.truth, fold, _ORDINAL, seed)


METHODS: dict[str, Callable[[Task, Fold, int], tuple[Head, Curve | None]]] = {
    "linear": _fit_linear,
    "topk": _fit_topk,
    "ordinal": _fit_ordinal,
}


def cross_validate(method: str, task: Task, advance: Advance) -> Fitted:
    heads, curves, logits = [], [], np.full((len(task.truth), len(task.costs)), np.nan)
    device = task.bags.device
    for number, fold in enumerate(task.folds):
        seed = int(np.random.SeedSequence([task.seed, number]).generate_state(1)[0])
        with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
            torch.manual_seed(seed)
            head, curve = METHODS[method](task, fold, seed)
        logits[fold.held_out] = logits_of(head, task.bags, fold.held_out).cpu().numpy()
        heads.append(head.cpu())
        curves += [curve] if curve else []
        advance(1)
    return Fitted(heads, curves, logits)
