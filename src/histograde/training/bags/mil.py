"""Train one of the published MIL heads on one fold."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from histograde.models.catalogue import MIL_HEADS
from histograde.models.head import Bags, Head
from histograde.models.losses import one_sided_regression
from histograde.optimisation.state import LossCurve
from histograde.scales.gleason import Patterns
from histograde.scales.scale import Scale
from histograde.training.bags.data import BagSet
from histograde.training.bags.loop import Loss, Schedule, train_on_bags
from histograde.training.folds import Fold, Indices
from histograde.training.settings import TrainingSettings

_USUAL = Schedule(learning_rate=5e-4, weight_decay=5e-3, batch_bags=8, max_epochs=80, patience=20, rising_patience=8)
_SCHEDULES = {"transmil": replace(_USUAL, learning_rate=3e-4, max_epochs=40, patience=10)}


def mil_schedule(name: str, settings: TrainingSettings, slides: int) -> Schedule:
    return _SCHEDULES.get(name, _USUAL).under(settings, slides)


def head_options(name: str, scale: Scale) -> dict[str, str | int | float | bool]:
    """Return what a grader must store to build this head again, which is nothing unless it is a MIL head."""
    if scale.unordered and name in MIL_HEADS and MIL_HEADS[name].singles_out_benign:
        return {"ordered": False}
    return {"patterns": scale.scoring == "gleason"} if name in MIL_HEADS else {}


def fit_mil(
    name: str,
    bags: BagSet,
    truth: Indices,
    patterns: Sequence[Patterns | None],
    scale: Scale,
    fold: Fold,
    seed: int,
    settings: TrainingSettings,
) -> tuple[Head, LossCurve]:
    """Train the head. Its best epoch is chosen by the slide loss alone, without the head's auxiliary losses."""
    grade_loss: Loss = torch.nn.functional.cross_entropy
    if settings.loss == "cost":
        grade_loss = partial(one_sided_regression, costs=torch.tensor(scale.costs, device=bags.device))
    with torch.random.fork_rng(devices=[bags.device] if bags.device.type == "cuda" else []):
        torch.manual_seed(seed)
        head = MIL_HEADS[name](bags.width, len(scale.grades), **head_options(name, scale)).to(bags.device)
        targets = head.layout.targets(torch.as_tensor(truth, dtype=torch.long, device=bags.device), patterns)

        def train_loss(batch: Bags, slides: list[int]) -> Tensor:
            known = targets.of(slides)
            terms = head.losses(batch, known, partial(head.layout.loss, targets=known, grade_loss=grade_loss))
            return torch.stack(list(terms.values())).sum()

        def validation_loss(batch: Bags, slides: list[int]) -> Tensor:
            return head.layout.loss(head.outputs(batch), targets.of(slides), grade_loss)

        return head, train_on_bags(
            head, train_loss, validation_loss, bags, truth, fold, mil_schedule(name, settings, len(bags)), seed
        )
