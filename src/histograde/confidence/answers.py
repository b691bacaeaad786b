"""Answer clinical questions, each a cut between two grades, by yes, no or unsure."""

from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np
from pydantic import BaseModel, ConfigDict

from histograde.evaluation.metrics import Flags, Floats, Integers

Answer = Literal["yes", "no", "unsure"]
YES, NO, UNSURE = 1, 0, -1
ANSWER_NAMES: dict[int, Answer] = {YES: "yes", NO: "no", UNSURE: "unsure"}


class AnswerThresholds(BaseModel):
    """AnswerThresholds say at which chances one question is answered. None means that that answer is never given."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    no_up_to: float | None = None
    yes_from: float | None = None
    note: str = ""  # what they promise, or why an answer is never given


def chances_of(probabilities: Floats, cuts: Sequence[int]) -> Floats:
    """Return, as (slides, questions), the probability of each cut's grade or a worse one."""
    return np.cumsum(probabilities[:, ::-1], axis=1)[:, ::-1][:, list(cuts)].clip(0, 1)


def answer_questions(
    probabilities: Floats,
    grades: Integers,
    eligible: Flags,
    cuts: Mapping[str, int],
    thresholds: Mapping[str, AnswerThresholds],
    certified: bool = False,
) -> Integers:
    """Return YES, NO or UNSURE as (slides, questions). No answer contradicts the slide's grade, or another answer."""
    own, steps = [thresholds.get(name, AnswerThresholds()) for name in cuts], np.array(list(cuts.values()), np.intp)
    yes_from = np.array([each.yes_from for each in own], float)  # None becomes NaN, which no chance reaches
    no_up_to = np.array([each.no_up_to for each in own], float)
    chances, reaches = chances_of(probabilities, steps.tolist()), grades[:, None] >= steps
    yes = eligible[:, None] & reaches & (chances >= yes_from)
    no = eligible[:, None] & ~reaches & (chances <= no_up_to)
    milder, has_yes, has_no = steps[:, None] < steps, ~np.isnan(yes_from), ~np.isnan(no_up_to)
    if certified:  # a yes needs a yes to each milder question, and a no likewise, which only removes errors
        yes &= ~((~yes & has_yes) @ milder)
        no &= ~((~no & has_no) @ milder.T)
    else:  # a yes is a yes to each milder question, and a no likewise, which their thresholds allow for
        yes |= (yes @ milder.T) & has_yes
        no |= (no @ milder) & has_no
    return np.where(yes, YES, np.where(no, NO, UNSURE))
