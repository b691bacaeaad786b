"""Set the thresholds of each clinical question on held-out slides, and say what they promise.

Each threshold is an order statistic of the held-out slides on one side of the cut, as in Neyman-Pearson classification
(Tong, Feng and Li 2018). So a common class cannot meet the goal by its numbers.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from histograde.confidence.answers import AnswerThresholds, chances_of
from histograde.confidence.certify import DELTA, patients_needed
from histograde.confidence.conformal import patient_weights
from histograde.confidence.goals import DEFAULT_MAX_MISSED, Goals
from histograde.confidence.policy import SlideDecisions
from histograde.evaluation.metrics import Flags, Floats, Integers
from histograde.scales.scale import Scale

MIN_PATIENTS_A_SIDE = 5
# The chance that an estimated limit holds for new patients, were they like the held-out ones. The ensemble is better
# than the single folds that set it, which leaves a further margin.
ASSURANCE = 0.6
# No answer goes against its own chance. The limits alone allow that for a rare side, where it is mostly wrong.
_EVEN = 0.5
_GREY_ZONE = 0.05  # the share of right answers that is given up where there are too few patients to show a limit
_TIE = 1e-9


@dataclass(frozen=True)
class _Side:
    """A _Side describes one of a question's two answers on the held-out slides."""

    answer: str
    doubt: Floats  # each slide's chance that the answer is wrong
    open_to: Flags  # the slides whose grade and checks allow it
    wrong: Flags
    patients: list[str]  # of the slides for which it is wrong
    described: str  # those slides, in words
    limit: float
    flag: str
    certify: bool

    @property
    def count(self) -> int:
        return len(set(self.patients))

    @property
    def allowed(self) -> int:
        """Return the most errors that still show the limit, or -1 if even none would not."""
        from scipy.stats import binom

        risk = DELTA if self.certify else 1 - ASSURANCE
        return int(np.count_nonzero(binom.cdf(np.arange(self.count), self.count, self.limit) <= risk)) - 1

    def highest_safe_score(self, scores: Floats, at_risk: Flags) -> float:
        """Return the highest score up to which the slides at risk can get this answer, within the errors allowed."""
        scores, at_risk = scores[self.wrong], at_risk[self.wrong]
        order = np.flatnonzero(at_risk)[np.argsort(scores[at_risk], kind="stable")]
        too_many = np.cumsum(patient_weights(self.patients)[order]) > max(self.allowed, 0) + _TIE
        return float(scores[order[too_many.argmax()]]) - _TIE if too_many.any() else np.inf

    @property
    def promise(self) -> str:
        claim = f"at most {100 * self.limit:g}% of slides that are {self.described} are answered {self.answer}"
        if self.allowed >= 0:
            return f"With {1 - DELTA:.0%} confidence, {claim}." if self.certify else f"It is estimated that {claim}."
        if self.certify:
            return (
                f"Never answered {self.answer}: certifying that {claim} takes {patients_needed(self.limit):,} such "
                f"patients set aside, and there were {self.count:,}. Add patients, or raise {self.flag}."
            )
        return (
            f"None of the {self.count:,} patients whose slides are {self.described} is answered {self.answer}. So few "
            f"cannot show {100 * self.limit:g}%: the true share may be up to {1 - DELTA ** (1 / self.count):.0%}."
        )


def fit_questions(
    decisions: SlideDecisions, truth: Integers, patients: Sequence[str], scale: Scale, goals: Goals
) -> dict[str, AnswerThresholds]:
    """Return each question's thresholds. To be certified, the slides must be unused so far, and one to a patient."""
    fitted, noes, yeses = {}, {}, {}
    for name, cut in scale.cuts.items():
        no, yes = _sides(decisions, truth, np.asarray(patients), scale, cut, goals)
        if (fewest := min(no, yes, key=lambda side: side.count)).count >= MIN_PATIENTS_A_SIDE:
            noes[name], yeses[name] = no, yes
            continue
        found = f"only {fewest.count} of the patients" if fewest.count else "none of the patients"
        note = f"Always unsure: {found} that set the thresholds had a slide that is {fewest.described}."
        fitted[name] = AnswerThresholds(note=note)
    most_doubts = _fit_in_turn([*noes.values()]), _fit_in_turn([*reversed(yeses.values())])[::-1]
    for name, of_no, of_yes in zip(noes, *most_doubts, strict=True):
        note = f"{noes[name].promise} {yeses[name].promise}"
        fitted[name] = AnswerThresholds(no_up_to=of_no, yes_from=None if of_yes is None else 1 - of_yes, note=note)
    return {name: fitted[name] for name in scale.cuts}


def _sides(
    decisions: SlideDecisions, truth: Integers, patients: np.ndarray, scale: Scale, cut: int, goals: Goals
) -> tuple[_Side, _Side]:
    chances, reaches, is_yes = chances_of(decisions.probabilities, [cut])[:, 0], decisions.grades >= cut, truth >= cut
    of_no = goals.max_false_no, "--max-false-no"
    if cut == scale.cancer_index:
        of_no = goals.max_missed or DEFAULT_MAX_MISSED, "--max-missed"
    of_yes, grade, eligible = (goals.max_false_yes, "--max-false-yes"), scale.grades[cut], decisions.eligible
    no = "no", chances, eligible & ~reaches, is_yes, patients[is_yes].tolist(), f"{grade} or worse"
    yes = "yes", 1 - chances, eligible & reaches, ~is_yes, patients[~is_yes].tolist(), f"milder than {grade}"
    return _Side(*no, *of_no, goals.certify), _Side(*yes, *of_yes, goals.certify)


def _fit_in_turn(sides: Sequence[_Side]) -> list[float | None]:
    """Return the most doubt at which each answer is given. It implies the later ones, so counts in their errors.

    Certified answers imply nothing, since a certificate is exact only for one threshold.
    """
    thresholds: list[float | None] = []
    given: Flags | bool = False
    for place, side in enumerate(sides):
        if side.certify:
            shown = side.allowed >= 0
            thresholds.append(min(side.highest_safe_score(side.doubt, side.open_to), _EVEN) if shown else None)
            continue
        scores, at_risk = np.where(given, -np.inf, side.doubt), side.open_to | given
        threshold = min(_EVEN, *(each.highest_safe_score(scores, at_risk) for each in sides[place:]))
        if side.allowed < 0 and (right := side.open_to & ~side.wrong).any():
            threshold = min(threshold, float(np.quantile(side.doubt[right], 1 - _GREY_ZONE)) + _TIE)
        thresholds.append(threshold)
        given = at_risk & (scores <= threshold)
    return thresholds
