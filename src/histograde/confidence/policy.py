"""Apply the thresholds that turn a model's scores into a grade and a decision."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Literal

import numpy as np
from pydantic import BaseModel, ConfigDict

from histograde.confidence.answers import AnswerThresholds, answer_questions
from histograde.confidence.grade_rule import GradeRule, choose_grades
from histograde.confidence.ranges import inclusion_masses, without_gaps
from histograde.confidence.temperature import margin, tempered
from histograde.evaluation.metrics import Flags, Floats, Integers


@dataclass(frozen=True)
class Scores:
    """Scores hold a model's outputs for some slides, before any calibration or threshold."""

    probabilities: Floats  # (slides, grades)
    focus: Floats  # how cancer-like the few most cancer-like tiles are, as a logit
    novelty: Floats  # how far the tiles lie from the training tiles
    flawed: Flags  # the scan is unfit or the tiles contradict the grade, however confident that is

    def __len__(self) -> int:
        return len(self.probabilities)

    def __getitem__(self, slides: Flags | Integers) -> "Scores":
        return Scores(*(getattr(self, field.name)[slides] for field in fields(self)))

    @classmethod
    def joined(cls, parts: "list[Scores]") -> "Scores":
        return cls(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(cls)))


@dataclass(frozen=True)
class SlideDecisions:
    probabilities: Floats  # calibrated
    grades: Integers
    confidence: Floats
    plausible: Flags  # (slides, grades): each slide's range of grades, or its set of unordered classes
    unsure: Flags
    focal: Flags  # called not cancer, yet with tiles that look like it
    unfamiliar: Flags
    flawed: Flags

    @property
    def lowest(self) -> Integers:
        return self.plausible.argmax(axis=1)

    @property
    def highest(self) -> Integers:
        return self.plausible.shape[1] - 1 - self.plausible[:, ::-1].argmax(axis=1)

    @property
    def eligible(self) -> Flags:
        """Return whether each slide passes every check other than the confidence threshold."""
        return ~(self.focal | self.unfamiliar | self.flawed)

    @property
    def accepted(self) -> Flags:
        return self.eligible & ~self.unsure


class Policy(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    grade_rule: GradeRule | None = None  # None gives the likeliest grade
    temperature: float = 1.0
    confidence: float | None = None  # the least that is accepted; None accepts nothing
    confidence_not_cancer: float | None = 0.0  # a second threshold, for grades below cancer; None accepts none
    focus: float | None = None  # the highest focus score that is accepted as not cancer; None if not trained
    novelty: float | None = None
    novelty_not_cancer: float | None = None  # a lower limit for grades below cancer, where few cancers were seen
    novelty_reference: tuple[float, ...] = ()  # quantiles of familiar slides' novelty, to compare a batch with
    reference_patients: int = 0
    ordered: bool = True  # False gives sets in place of ranges
    drift_limit: float | None = None  # a batch whose median novelty is within this has not drifted
    range_mass: float = 1.0
    coverage: float = 0.9
    max_error: float | None = None  # the goal that the thresholds were set for, where that was recorded
    basis: Literal["estimated", "certified"] = "estimated"
    statement: str = ""  # what the thresholds promise, in words
    questions: dict[str, AnswerThresholds] = {}  # a question that is not here is never answered

    def required_confidence(self, grades: Integers, cancer_index: int) -> Floats:
        """Return the confidence that a prediction of each of these grades needs to be accepted."""
        usual, further = (np.inf if least is None else least for least in (self.confidence, self.confidence_not_cancer))
        return np.where(grades < cancer_index, max(usual, further), usual)

    def judge(self, scores: Scores, cancer_index: int) -> SlideDecisions:
        probabilities = tempered(scores.probabilities, self.temperature)
        # The rule reads the raw probabilities, so that no calibration changes a grade.
        grades = choose_grades(scores.probabilities, self.grade_rule)
        is_likeliest = grades == scores.probabilities.argmax(axis=1)
        confidence = np.where(is_likeliest, margin(probabilities), 0.0)
        # Written so that a score that is not a number counts against the slide.
        unsure = ~(is_likeliest & (confidence >= self.required_confidence(grades, cancer_index)))
        # A slide that is too unsure to accept must not show a range of one grade. Widening can only add coverage.
        runner_up = np.where(unsure, np.argsort(-probabilities, axis=1, kind="stable")[:, 1], grades)
        runner_up = np.where(is_likeliest, runner_up, grades)
        plausible = inclusion_masses(probabilities, self.ordered) <= self.range_mass
        plausible[np.arange(len(grades)), runner_up] = True
        return SlideDecisions(
            probabilities=probabilities,
            grades=grades,
            confidence=confidence,
            plausible=without_gaps(plausible) if self.ordered else plausible,
            unsure=unsure,
            focal=(grades < cancer_index) & _exceeds(scores.focus, self.focus),
            unfamiliar=_exceeds(scores.novelty, self.novelty)
            | ((grades < cancer_index) & _exceeds(scores.novelty, self.novelty_not_cancer)),
            flawed=scores.flawed,
        )

    def answer(self, decisions: SlideDecisions, cuts: Mapping[str, int]) -> Integers:
        """Return each question's answer for each slide: 1 for yes, 0 for no and -1 for unsure."""
        slides = decisions.probabilities, decisions.grades, decisions.eligible
        return answer_questions(*slides, cuts, self.questions, certified=self.basis == "certified")


def _exceeds(values: Floats, limit: float | None) -> Flags:
    return np.zeros(len(values), dtype=bool) if limit is None else ~(values <= limit)
