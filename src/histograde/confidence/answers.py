"""Answer clinical questions, each a cut between two grades, with the two kinds of error controlled apart.

Each threshold is an order statistic of the held-out slides on one side of the cut, as in Neyman-Pearson classification
(Tong, Feng and Li 2018). So a common class cannot meet the goal by its numbers.
"""

from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np
from pydantic import BaseModel, ConfigDict

from histograde.confidence.conformal import patient_weights
from histograde.evaluation.metrics import Flags, Floats, Integers

Answer = Literal["yes", "no", "unsure"]
YES, NO, UNSURE = 1, 0, -1
ANSWER_NAMES: dict[int, Answer] = {YES: "yes", NO: "no", UNSURE: "unsure"}

_GREY_ZONE = 0.05  # the share of right answers that is given up where there are too few patients to show a limit
_TIE = 1e-9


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
) -> Integers:
    """Return YES, NO or UNSURE as (slides, questions). No answer contradicts the slide's grade, or another answer."""
    own, steps = [thresholds.get(name, AnswerThresholds()) for name in cuts], np.array(list(cuts.values()), np.intp)
    yes_from = np.array([each.yes_from for each in own], float)  # None becomes NaN, which no chance reaches
    no_up_to = np.array([each.no_up_to for each in own], float)
    chances, reaches = chances_of(probabilities, steps.tolist()), grades[:, None] >= steps
    yes = eligible[:, None] & reaches & (chances >= yes_from)
    no = eligible[:, None] & ~reaches & (chances <= no_up_to)
    # A yes needs a yes to every milder question that has one to give, and a no likewise. That only removes errors.
    milder = steps[:, None] < steps
    yes &= ~((~yes & ~np.isnan(yes_from)) @ milder)
    no &= ~((~no & ~np.isnan(no_up_to)) @ milder.T)
    return np.where(yes, YES, np.where(no, NO, UNSURE))


def errors_allowed(patients: int, limit: float, assurance: float) -> int:
    """Return the most errors that this many patients may show, for a rate within `limit` with that assurance.

    It is -1 if even no error would show it.
    """
    from scipy.stats import binom

    return int(np.count_nonzero(binom.cdf(np.arange(patients), patients, limit) <= 1 - assurance)) - 1


def highest_safe_score(scores: Floats, at_risk: Flags, patients: Sequence[str], allowed: int) -> float:
    """Return the highest score that no more than `allowed` patients' worth of the slides at risk are at or below."""
    order = np.flatnonzero(at_risk)[np.argsort(scores[at_risk], kind="stable")]
    too_many = np.cumsum(patient_weights(patients)[order]) > allowed + _TIE
    return float(scores[order[too_many.argmax()]]) - _TIE if too_many.any() else np.inf


def fit_answer_threshold(
    scores: Floats, wrong: Flags, open_to: Flags, patients: Sequence[str], limit: float, assurance: float
) -> tuple[float, bool]:
    """Return the highest score at which an answer may be given, and whether the slides sufficed to show `limit`.

    The answer would be `wrong` for some slides, and is `open_to` those whose grade and checks allow it. With too few
    patients, no error is allowed, and the least clear of the right answers are given up as well.
    """
    names = np.asarray(patients)[wrong].tolist()
    allowed = errors_allowed(len(set(names)), limit, assurance)
    threshold = highest_safe_score(scores[wrong], open_to[wrong], names, max(allowed, 0))
    if allowed < 0 and (right := open_to & ~wrong).any():
        threshold = min(threshold, float(np.quantile(scores[right], 1 - _GREY_ZONE)) + _TIE)
    return threshold, allowed >= 0
