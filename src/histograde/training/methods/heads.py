"""How each method on bags fits the head of one fold. The table of methods names these functions."""

from functools import partial

import numpy as np
import torch

from histograde.models.head import Head
from histograde.models.linear import MeanLinear
from histograde.models.losses import one_sided_regression
from histograde.models.ordinal import OrdinalAttention
from histograde.models.scorers import NEVER
from histograde.optimisation.state import LossCurve
from histograde.training.bags.cross_validation import BagTask
from histograde.training.bags.loop import Schedule, train_head
from histograde.training.bags.mil import fit_mil, mil_schedule
from histograde.training.bags.topk import fit_topk
from histograde.training.folds import Fold
from histograde.training.settings import TrainingSettings

# The prior variance of a logit for a typical tile. It is shared among the features, so it suits any encoder's width.
_LINEAR_PRIOR = 8.0
_ORDINAL = Schedule(learning_rate=2e-4, weight_decay=5e-4, batch_bags=16, max_epochs=150, patience=60, upsample=True)


def fit_linear(name: str, task: BagTask, fold: Fold, seed: int) -> tuple[Head, LossCurve | None]:
    """Fit a logistic regression to the bags' means."""
    from sklearn.linear_model import LogisticRegression  # here, so that a worker that fits other heads starts sooner

    slides = fold.train_without_checkpoint
    grades, width = np.unique(task.truth[slides]), task.bags.width
    weight, bias = np.zeros((len(task.costs), width)), np.full(len(task.costs), NEVER)
    bias[grades] = 0
    if len(grades) > 1:
        model = LogisticRegression(C=_LINEAR_PRIOR / width, max_iter=1000)
        model.fit(task.bags.means[slides], task.truth[slides])
        fitted = grades[-len(model.coef_) :]  # of two grades, scikit-learn scores only the second
        weight[fitted], bias[fitted] = model.coef_, model.intercept_
    head = MeanLinear(width, len(task.costs))
    head.classifier.load_state_dict({"weight": torch.from_numpy(weight), "bias": torch.from_numpy(bias)})
    return head.to(task.bags.device), None


def fit_top_k(name: str, task: BagTask, fold: Fold, seed: int) -> tuple[Head, LossCurve | None]:
    """Fit a linear scorer of each bag's highest-scoring tiles."""
    slides, prior = fold.train_without_checkpoint, _LINEAR_PRIOR / task.bags.width
    return fit_topk(task.bags, task.truth, len(task.costs), slides, prior, seed), None


def fit_ordinal(name: str, task: BagTask, fold: Fold, seed: int) -> tuple[Head, LossCurve | None]:
    """Train the attention head of Lubrano et al. with their cost-sensitive loss."""
    head = OrdinalAttention(task.bags.width, len(task.costs)).to(task.bags.device)
    loss = partial(one_sided_regression, costs=torch.tensor(task.costs, dtype=torch.float32, device=task.bags.device))
    return head, train_head(
        head, loss, task.bags, task.truth, fold, schedule_of("ordinal", task.settings, len(task.bags)), seed
    )


def fit_mil_head(name: str, task: BagTask, fold: Fold, seed: int) -> tuple[Head, LossCurve | None]:
    return fit_mil(name, task.bags, task.truth, task.patterns, task.scale, fold, seed, task.settings)


def schedule_of(method: str, settings: TrainingSettings, slides: int) -> Schedule:
    """Return the learning rate, batch size and epochs of a method that has epochs."""
    return _ORDINAL.under(settings, slides) if method == "ordinal" else mil_schedule(method, settings, slides)
