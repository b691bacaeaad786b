"""Training the published MIL heads on one fold."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import torch
from torch import Tensor

from histograde.execution.errors import HistogradeError
from histograde.models.catalogue import MIL_HEADS
from histograde.models.head import Bags, Head
from histograde.models.losses import one_sided_regression
from histograde.scales.gleason import Patterns
from histograde.scales.scale import Scale
from histograde.training.data import BagSet
from histograde.training.folds import Fold, Indices
from histograde.training.loop import Curve, Loss, Schedule, run_epochs

MIL_METHODS: tuple[str, ...] = tuple(MIL_HEADS)

_USUAL = Schedule(learning_rate=5e-4, weight_decay=5e-3, batch_bags=8, max_epochs=80, patience=20)
_SCHEDULES = {"transmil": replace(_USUAL, learning_rate=3e-4, max_epochs=40, patience=10)}


@dataclass(frozen=True)
class MilSettings:
    """What is left as None comes from the head's own schedule."""

    loss: Literal["ce", "cost"] = "ce"
    epochs: int | None = None
    learning_rate: float | None = None
    batch_bags: int | None = None
    weight_decay: float | None = None
    patience: int | None = None

    def __post_init__(self) -> None:
        if self.loss not in ("ce", "cost"):
            raise HistogradeError(f"'{self.loss}' is not a loss. Write ce (cross-entropy) or cost (cost-sensitive).")
        for name in ("epochs", "learning_rate", "batch_bags", "patience"):
            if (value := getattr(self, name)) is not None and not value > 0:
                raise HistogradeError(f"{name} is {value}. Give a number above 0.")
        if self.weight_decay is not None and not self.weight_decay >= 0:
            raise HistogradeError(f"weight_decay is {self.weight_decay}. Give 0 or more.")

    def schedule(self, name: str) -> Schedule:
        own = _SCHEDULES.get(name, _USUAL)
        return Schedule(
            learning_rate=self.learning_rate or own.learning_rate,
            weight_decay=own.weight_decay if self.weight_decay is None else self.weight_decay,
            batch_bags=self.batch_bags or own.batch_bags,
            max_epochs=self.epochs or own.max_epochs,
            patience=self.patience or own.patience,
        )


def head_options(name: str, scale: Scale) -> dict[str, str | int | float | bool]:
    """What a grader must store to build this head again. Empty for a head that is not one of `MIL_METHODS`."""
    return {"patterns": scale.scoring == "gleason"} if name in MIL_HEADS else {}


def fit_mil(
    name: str,
    bags: BagSet,
    truth: Indices,
    patterns: Sequence[Patterns | None],
    scale: Scale,
    fold: Fold,
    seed: int,
    settings: MilSettings,
) -> tuple[Head, Curve]:
    """The checkpoint is picked by the slide loss alone: a head's other terms are means to that end."""
    if name not in MIL_HEADS:
        raise HistogradeError(f"'{name}' is not a MIL method. Write one of: {', '.join(MIL_METHODS)}.")
    grade_loss: Loss = torch.nn.functional.cross_entropy
    if settings.loss == "cost":
        grade_loss = partial(one_sided_regression, costs=torch.tensor(scale.costs, device=bags.device))
    with torch.random.fork_rng(devices=[bags.device] if bags.device.type == "cuda" else []):
        torch.manual_seed(seed)
        head = MIL_HEADS[name](bags.width, len(scale.grades), **head_options(name, scale)).to(bags.device)
        targets = head.reading.targets(torch.as_tensor(truth, dtype=torch.long, device=bags.device), patterns)

        def learning_loss(batch: Bags, slides: list[int]) -> Tensor:
            known = targets.of(slides)
            terms = head.losses(batch, known, partial(head.reading.loss, targets=known, grade_loss=grade_loss))
            return torch.stack(list(terms.values())).sum()

        def stopping_loss(batch: Bags, slides: list[int]) -> Tensor:
            return head.reading.loss(head.outputs(batch), targets.of(slides), grade_loss)

        return head, run_epochs(head, learning_loss, stopping_loss, bags, truth, fold, settings.schedule(name), seed)
