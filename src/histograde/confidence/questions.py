"""Set the thresholds of each clinical question on held-out slides, and say what they promise."""

from collections.abc import Sequence

import numpy as np

from histograde.confidence.answers import AnswerThresholds, chances_of, fit_answer_threshold
from histograde.confidence.certify import DELTA, patients_needed
from histograde.confidence.goals import DEFAULT_MAX_MISSED, Goals
from histograde.confidence.policy import SlideDecisions
from histograde.evaluation.metrics import Integers
from histograde.scales.scale import Scale

MIN_PATIENTS_A_SIDE = 3
# The chance that an estimated limit holds for new patients, were they like the held-out ones. The ensemble is better
# than the single folds that set it, which leaves a further margin.
ASSURANCE = 0.6
# No answer goes against its own chance. The limits alone allow that for a rare side, where it is mostly wrong.
_EVEN = 0.5


def fit_questions(
    decisions: SlideDecisions, truth: Integers, patients: Sequence[str], scale: Scale, goals: Goals
) -> dict[str, AnswerThresholds]:
    """Return each question's thresholds. To be certified, the slides must be unused so far, and one to a patient."""
    assurance = 1 - DELTA if goals.certify else ASSURANCE
    return {name: _fit(decisions, truth, patients, scale, cut, goals, assurance) for name, cut in scale.cuts.items()}


def _fit(
    decisions: SlideDecisions,
    truth: Integers,
    patients: Sequence[str],
    scale: Scale,
    cut: int,
    goals: Goals,
    assurance: float,
) -> AnswerThresholds:
    is_yes, names = truth >= cut, np.asarray(patients)
    sides = f"{scale.grades[cut]} or worse", f"milder than {scale.grades[cut]}"
    counts = len(set(names[is_yes])), len(set(names[~is_yes]))
    if (fewest := min(counts)) < MIN_PATIENTS_A_SIDE:
        found = f"only {fewest} of the patients" if fewest else "none of the patients"
        side = sides[counts.index(fewest)]
        return AnswerThresholds(note=f"Always unsure: {found} that set the thresholds had a slide that is {side}.")
    chances, reaches = chances_of(decisions.probabilities, [cut])[:, 0], decisions.grades >= cut
    is_cancer = cut == scale.cancer_index
    limits = (goals.max_missed or DEFAULT_MAX_MISSED) if is_cancer else goals.max_false_no, goals.max_false_yes
    no, no_shown = fit_answer_threshold(chances, is_yes, decisions.eligible & ~reaches, patients, limits[0], assurance)
    yes, yes_shown = fit_answer_threshold(
        -chances, ~is_yes, decisions.eligible & reaches, patients, limits[1], assurance
    )
    flags = "--max-missed" if is_cancer else "--max-false-no", "--max-false-yes"
    parts = zip(("no", "yes"), sides, counts, limits, flags, (no_shown, yes_shown), [goals.certify] * 2, strict=True)
    return AnswerThresholds(
        no_up_to=min(no, _EVEN) if no_shown or not goals.certify else None,
        yes_from=max(-yes, _EVEN) if yes_shown or not goals.certify else None,
        note=" ".join(_promise(*part) for part in parts),
    )


def _promise(answer: str, side: str, patients: int, limit: float, flag: str, shown: bool, certify: bool) -> str:
    claim = f"at most {100 * limit:g}% of slides that are {side} are answered {answer}"
    if shown:
        return f"With {1 - DELTA:.0%} confidence, {claim}." if certify else f"It is estimated that {claim}."
    if certify:
        return (
            f"Never answered {answer}: certifying that {claim} takes {patients_needed(limit):,} such patients set "
            f"aside, and there were {patients:,}. Add patients, or raise {flag}."
        )
    return (
        f"None of the {patients:,} patients whose slides are {side} is answered {answer}. So few cannot show "
        f"{100 * limit:g}%: the true share may be up to {1 - DELTA ** (1 / patients):.0%}."
    )
