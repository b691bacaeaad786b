"""The rule that turns a model's scores into a grade and a decision."""

from dataclasses import dataclass, fields
from typing import Literal

import numpy as np
from pydantic import BaseModel, ConfigDict

from histograde.confidence.ranges import grade_ranges
from histograde.confidence.temperature import margin, tempered
from histograde.evaluation.metrics import Flags, Floats, Integers


@dataclass(frozen=True)
class Scores:
    """What a model says of some slides, before any calibration or threshold."""

    probabilities: Floats  # (slides, grades)
    focus: Floats  # how cancer-like the few most cancer-like tiles are, as a logit
    novelty: Floats  # how far the tiles lie from the training tiles
    flawed: Flags  # the scan itself is unfit, whatever the model says

    def __len__(self) -> int:
        return len(self.probabilities)

    def __getitem__(self, slides: Flags | Integers) -> "Scores":
        return Scores(*(getattr(self, field.name)[slides] for field in fields(self)))

    @classmethod
    def joined(cls, parts: "list[Scores]") -> "Scores":
        return cls(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(cls)))


@dataclass(frozen=True)
class Verdicts:
    probabilities: Floats  # calibrated
    grades: Integers
    confidence: Floats
    lowest: Integers
    highest: Integers
    unsure: Flags
    focal: Flags  # called not cancer, yet with tiles that look like it
    unfamiliar: Flags
    flawed: Flags

    @property
    def eligible(self) -> Flags:
        """Whether enough confidence would have the slide accepted."""
        return ~(self.focal | self.unfamiliar | self.flawed)

    @property
    def accepted(self) -> Flags:
        return self.eligible & ~self.unsure


class Policy(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    temperature: float = 1.0
    confidence: float | None = None  # the least that is accepted; None accepts nothing
    confidence_not_cancer: float | None = 0.0  # a further bar for a grade below cancer; None accepts none of those
    focus: float | None = None  # None where the training slides could not teach what cancer looks like
    novelty: float | None = None
    novelty_reference: tuple[float, ...] = ()  # quantiles of familiar slides' novelty, to compare a batch with
    reference_patients: int = 0
    range_mass: float = 1.0
    coverage: float = 0.9
    basis: Literal["estimated", "certified"] = "estimated"
    statement: str = ""  # what the thresholds promise, in words

    def bars(self, grades: Integers, cancer_index: int) -> Floats:
        """The confidence that a call of each of these grades needs."""
        usual, further = (np.inf if bar is None else bar for bar in (self.confidence, self.confidence_not_cancer))
        return np.where(grades < cancer_index, max(usual, further), usual)

    def judge(self, scores: Scores, cancer_index: int) -> Verdicts:
        probabilities = tempered(scores.probabilities, self.temperature)
        grades, confidence = probabilities.argmax(axis=1), margin(probabilities)
        lowest, highest = grade_ranges(probabilities, self.range_mass)
        # Written so that a score that is not a number counts against the slide.
        unsure = ~(confidence >= self.bars(grades, cancer_index))
        # A slide that is too unsure to accept must not show a range of one grade. Widening can only add coverage.
        rival = np.where(unsure, np.argsort(-probabilities, axis=1, kind="stable")[:, 1], grades)
        return Verdicts(
            probabilities=probabilities,
            grades=grades,
            confidence=confidence,
            lowest=np.minimum(lowest, rival),
            highest=np.maximum(highest, rival),
            unsure=unsure,
            focal=(grades < cancer_index) & _exceeds(scores.focus, self.focus),
            unfamiliar=_exceeds(scores.novelty, self.novelty),
            flawed=scores.flawed,
        )


def _exceeds(values: Floats, limit: float | None) -> Flags:
    return np.zeros(len(values), dtype=bool) if limit is None else ~(values <= limit)
