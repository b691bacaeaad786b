"""Compare the fast pass's calls with the full pass's, and say whether it is safe and worth while."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from histograde.evaluation.metrics import confusion_matrix, kappa
from histograde.grader.grader import Call
from histograde.grader.settings import FastAgreement
from histograde.scales.scale import Scale

_MIN_SAME_GRADE = 0.98
_MAX_KAPPA_CHANGE = 0.01
_MIN_ACCEPTED_IN_PART = 50  # fewer slides cannot show 98%
_MIN_LESIONS = 20
_MAX_SHARE_IN_FULL = 0.7  # with more, the first pass costs about as much as it saves


@dataclass(frozen=True)
class Comparison:
    """A Comparison holds one slide's true grade, and its calls by both passes."""

    truth: int
    full: Call
    fast: Call
    tiles: int
    tiles_in_full: int


def agreement_of(slides: Sequence[Comparison], scale: Scale) -> FastAgreement:
    accepted = [each for each in slides if each.fast.accepted]
    truth, count = np.array([each.truth for each in slides]), len(scale.grades)
    full, fast = (
        float(kappa(confusion_matrix(truth, np.array(grades), count), "quadratic"))
        for grades in ([each.full.grade for each in slides], [each.fast.grade for each in slides])
    )

    def is_cleared(call: Call) -> bool:
        return call.accepted and call.grade < max(scale.cancer_index, 1)

    def errors(call: Call, truth: int) -> set[str | None]:
        """Return the questions that are answered wrongly, and None for a wrong grade that is accepted."""
        wrong = {name: "no" if truth >= cut else "yes" for name, cut in scale.cuts.items()}
        questions = [name for name, answer in call.answers.items() if answer == wrong[name]]
        return {*questions, *([None] if call.accepted and call.grade != truth else [])}

    return FastAgreement(
        slides=len(slides),
        accepted=len(accepted),
        accepted_in_part=sum(each.tiles_in_full < each.tiles for each in accepted),
        other_grade=sum(each.fast.grade != each.full.grade for each in accepted),
        other_decision=sum(each.fast.accepted != each.full.accepted for each in slides),
        other_answers=sum(each.fast.answers != each.full.answers for each in slides),
        cancers_cleared=sum(
            each.truth >= max(scale.cancer_index, 1) and is_cleared(each.fast) and not is_cleared(each.full)
            for each in slides
        ),
        new_errors=sum(bool(errors(each.fast, each.truth) - errors(each.full, each.truth)) for each in slides),
        lesions=int(np.count_nonzero(truth)),
        kappa_change=round(float(np.nan_to_num(fast - full)), 4),
        share_in_full=round(sum(each.tiles_in_full for each in slides) / sum(each.tiles for each in slides), 4),
    )


def describe_agreement(each: FastAgreement, why: str | None) -> str:
    """Word the counts, and `why` the fast pass is not to be relied on, if so."""
    return (
        f"On {each.slides:,} held-out slides, --fast saw {each.share_in_full:.0%} of the tiles in full. It accepted "
        f"{each.accepted:,} slides, {each.accepted_in_part:,} of them without the full pass, and {each.other_grade:,} "
        f"with another grade than the full pass gave. It changed {each.other_decision:,} decisions, the answers on "
        f"{each.other_answers:,} slides and kappa by {each.kappa_change:+.3f}, and cleared {each.cancers_cleared:,} "
        "cancers that the full pass caught. "
        + (f"Do not rely on it, since {why}." if why else "That is within the bounds set for it.")
    )


def shortcoming(agreement: FastAgreement) -> str | None:
    """Return why these counts do not show the fast pass to be safe and worth while, or None if they do."""
    if agreement.cancers_cleared:
        return "it cleared a cancer"
    if agreement.new_errors:
        return "it gave a wrong grade or answer that the full pass withheld"
    if agreement.other_grade > (1 - _MIN_SAME_GRADE) * agreement.accepted:
        return f"under {_MIN_SAME_GRADE:.0%} of the accepted slides kept their grade"
    if abs(agreement.kappa_change) > _MAX_KAPPA_CHANGE:
        return f"kappa changed by more than {_MAX_KAPPA_CHANGE:g}"
    if agreement.accepted_in_part < _MIN_ACCEPTED_IN_PART:
        return f"it takes {_MIN_ACCEPTED_IN_PART} slides accepted without the full pass to show that it is safe"
    if agreement.lesions < _MIN_LESIONS:
        return f"it takes {_MIN_LESIONS} slides that are not of the first grade to show that it misses none"
    if agreement.share_in_full > _MAX_SHARE_IN_FULL:
        return "it saved too little"
    return None
