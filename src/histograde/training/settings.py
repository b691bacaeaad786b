"""How one grader is to be trained."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from histograde.execution.errors import HistogradeError, Problems
from histograde.training.names import ALL_METHODS, INITS, LOSSES, RULES, TILE_METHODS


@dataclass(frozen=True)
class TrainingSettings:
    """What is left as None comes from the method's own schedule."""

    method: str = "auto"
    init: str = INITS[0]
    folds: int = 5
    seed: int = 0  # of the weights and the order of learning
    split_seed: int = 0  # of the folds, and of whatever the repeats of a study share
    loss: str = "ce"
    rule: str = "biopsy"
    bluest: bool = False  # a MIL head sees only each bag's bluest tiles
    teacher: str = "resnet50"
    teachers: int = 1  # how many are trained, of which the best teaches
    tune_teacher: bool = False  # even for a frozen student
    pseudo_labels: int = 20_000  # at most, for each class
    epochs: int | None = None
    further_epochs: int | None = None  # for the second stage of weak-finetune
    pretrain_epochs: int | None = None
    learning_rate: float | None = None
    batch_size: int | None = None  # bags or tiles
    weight_decay: float | None = None
    patience: int | None = None
    plain_schedule: bool = False  # every tile in each epoch, at a constant rate

    def __post_init__(self) -> None:
        problems = Problems()
        for name, choices in {"method": ALL_METHODS, "init": INITS, "loss": LOSSES, "rule": RULES}.items():
            with problems.collecting():
                object.__setattr__(self, name, one_of(getattr(self, name), choices, name))
        for name in ("epochs", "pretrain_epochs", "learning_rate", "batch_size", "patience", "pseudo_labels"):
            if (value := getattr(self, name)) is not None and not 0 < value < math.inf:
                problems.add(f"--{name.replace('_', '-')} is {value:g}. Give a number above 0.")
        if self.folds < 3:
            problems.add(f"--folds is {self.folds}. Give 3 or more: one to judge, one to stop by, and one to learn.")
        if self.seed < 0:
            problems.add(f"--seed is {self.seed}. Give 0 or more.")
        problems.refuse_if_any()

    @property
    def start(self) -> str:
        """Where the encoder's weights come from: pretrained, simclr or random."""
        return self.init.removesuffix("-frozen")

    @property
    def fine_tunes(self) -> bool:
        return self.init == self.start

    @property
    def classifies_tiles(self) -> bool:
        return self.method in TILE_METHODS


def one_of(text: str, choices: Sequence[str], what: str) -> str:
    if (name := text.strip().lower().replace("_", "-")) not in choices:
        raise HistogradeError(f"There is no {what} named {text!r}. Give one of: {', '.join(choices)}.")
    return name
