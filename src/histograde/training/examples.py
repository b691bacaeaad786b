"""Labelled slides whose bags are on disk."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from histograde.cohort.labels import SlideRow
from histograde.confidence.policy import Scores
from histograde.evaluation.metrics import Integers
from histograde.slides.sources import SlideSource


@dataclass(frozen=True)
class Example:
    row: SlideRow
    grade: int
    source: SlideSource
    path: Path  # its bag's file
    mpp: float | None
    flawed: bool


@dataclass(frozen=True)
class Scored:
    """Examples, with the scores of a model that did not learn from them."""

    examples: Sequence[Example]
    scores: Scores

    @property
    def truth(self) -> Integers:
        return np.array([example.grade for example in self.examples])

    @property
    def patients(self) -> list[str]:
        return [example.row.patient for example in self.examples]
