"""Estimate the decision thresholds from the scores of held-out slides."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.special import betaincinv

from histograde.confidence.conformal import conformal_limit, patient_weights
from histograde.confidence.goals import DEFAULT_MAX_MISSED, Goals
from histograde.confidence.grade_rule import GradeRule
from histograde.confidence.policy import Policy, Scores, SlideDecisions
from histograde.confidence.ranges import fit_range_mass
from histograde.confidence.temperature import fit_temperature
from histograde.evaluation.metrics import Flags, Floats, Integers, macro_auc

UNFAMILIAR_SHARE = 0.02
_REFERENCE_QUANTILES = 200
_MIN_SLIDES_FOR_AUC = 20
FEW_CANCERS = 30  # slides; with fewer, no miss among them still leaves 8% of cancers or more in doubt
_USUAL_SHARE, _TYPICAL_SHARE = 0.95, 0.85  # of the other slides that pass a check: as a rule, and with few cancers
_OTHER_GOALS = (0.1, 0.15, 0.2, 0.25, 0.3, 0.4, 0.5)
_WORTH_ACCEPTING = 0.1  # of the slides


def estimate_policy(
    scores: Scores,
    truth: Integers,
    patients: Sequence[str],
    cancer_index: int,
    goals: Goals,
    usual_focus: float | None = None,
    grade_rule: GradeRule | None = None,
    ordered: bool = True,
) -> Policy:
    """Set the limits of the focus and novelty checks, then the confidence thresholds on the slides that pass them.

    `usual_focus` is used where these slides cannot set the focus limit, as when none of them has cancer.
    """
    is_cancer = truth >= cancer_index
    is_strict = bool(cancer_index) and is_cancer.sum() < FEW_CANCERS and not is_cancer.all()
    focus = focus_limit(scores.focus, is_cancer, _TYPICAL_SHARE if is_strict else _USUAL_SHARE)
    policy = Policy(
        grade_rule=grade_rule,
        ordered=ordered,
        temperature=fit_temperature(scores.probabilities, truth) if goals.calibrate else 1.0,
        focus=usual_focus if focus is None else focus,
        # With too few patients for that share, more false alarms are better than no check.
        novelty=min(conformal_limit(scores.novelty, patients, 1 - UNFAMILIAR_SHARE), float(scores.novelty.max())),
        novelty_not_cancer=float(np.quantile(scores.novelty[~is_cancer], _TYPICAL_SHARE)) if is_strict else None,
        novelty_reference=_quantiles(scores.novelty, patients),
        reference_patients=len(set(patients)),
        coverage=goals.coverage,
        max_error=goals.max_error if goals.target_auc is None else None,
    )
    decisions = policy.judge(scores, cancer_index)
    missed = decisions.eligible & is_cancer & (decisions.grades < cancer_index)
    # A certificate needs room between what is seen and what is promised.
    max_missed = (goals.max_missed or DEFAULT_MAX_MISSED) / (2 if goals.certify else 1)
    # One miss fewer is allowed, because a threshold fitted to these misses lets slightly more new ones through.
    allowed = max(math.floor(max_missed * (is_cancer.sum() + 1) + 1e-9) - 1, 0)
    further = threshold_for_misses(decisions.confidence[missed], allowed)
    if cancer_index and (is_cancer.all() or not is_cancer.any()):
        further = None  # slides on one side of cancer cannot show that a call below it is safe
    policy = policy.model_copy(update={"confidence": 0.0, "confidence_not_cancer": further})

    candidates, wrong = policy.judge(scores, cancer_index).accepted, decisions.grades != truth
    if goals.target_auc is None:
        threshold = threshold_for_error(decisions.confidence[candidates], wrong[candidates], goals.max_error)
    else:
        threshold = threshold_for_auc(decisions, truth, candidates, goals.target_auc)
    if missing := missing_slides(truth, cancer_index):
        threshold = None
    mass = fit_range_mass(decisions.probabilities, truth, patients, goals.coverage, ordered)
    policy = policy.model_copy(update={"confidence": threshold, "range_mass": mass})
    statement = _statement(policy.judge(scores, cancer_index), candidates, truth, patients, cancer_index, goals)
    return policy.model_copy(update={"statement": missing or statement})


def missing_slides(truth: Integers, cancer_index: int) -> str:
    """Say why slides of these grades can set no threshold for any goal, or return an empty string if they can."""
    if len(np.unique(truth)) < 2:
        return "The held-out slides all have one grade, so every slide goes to review. Add slides of other grades."
    if truth.max() < cancer_index:
        return (
            "No held-out slide has cancer, so nothing shows that one would be caught, and every slide goes to review. "
            "Add slides with cancer, or train on a scale of only the grades that you have."
        )
    return ""


def focus_limit(focus: Floats, is_cancer: Flags, share: float = _USUAL_SHARE) -> float | None:
    """Return the focus score above which a slide may not be accepted as free of cancer."""
    known = np.isfinite(focus)
    cancers, others = focus[known & is_cancer], focus[known & ~is_cancer]
    if not len(cancers) or not len(others):
        return None
    # Low enough for even odds, for nearly every known cancer, and for whatever is rare among the others, since the
    # known cancers may all be large. But not so low that most of the others go to review.
    return float(np.max([np.min([0.0, np.quantile(cancers, 0.02), np.quantile(others, share)]), np.median(others)]))


def threshold_for_error(confidence: Floats, wrong: Flags, max_error: float) -> float | None:
    """Return the lowest threshold at which (errors + 1) / (accepted slides + 1) is within `max_error`."""
    lowered, level_of = np.unique(-confidence, return_inverse=True)
    slides, errors = np.bincount(level_of), np.bincount(level_of, wrong)
    rates = (np.cumsum(errors) + 1) / (np.cumsum(slides) + 1)
    # Past the last right slide lie only wrong ones, which are not worth accepting just because there is room.
    passing = np.flatnonzero((rates <= max_error) & (errors < slides))
    return float(-lowered[passing[-1]]) if len(passing) else None


def threshold_for_misses(confidence: Floats, allowed: int) -> float | None:
    """Return the lowest threshold that no more than `allowed` of these missed cancers reach."""
    if len(confidence) <= allowed:
        return 0.0
    threshold = float(np.sort(confidence)[::-1][allowed]) + 1e-6
    return threshold if threshold <= 1 else None


def threshold_for_auc(decisions: SlideDecisions, truth: Integers, candidates: Flags, target: float) -> float | None:
    """Return the lowest threshold, in hundredths, above which the macro AUC passes `target`."""
    for threshold in np.arange(100) / 100:
        kept = candidates & (decisions.confidence >= threshold)
        if kept.sum() >= _MIN_SLIDES_FOR_AUC and macro_auc(truth[kept], decisions.probabilities[kept]) > target:
            return float(threshold)
    return None


def _quantiles(values: Floats, patients: Sequence[str]) -> tuple[float, ...]:
    """Return quantiles in which each patient counts once, as in the batches that the drift test compares."""
    count = min(len(values), _REFERENCE_QUANTILES)
    shares = (np.arange(count) + 0.5) / count
    return tuple(
        np.quantile(values, shares, weights=patient_weights(patients), method="inverted_cdf").round(4).tolist()
    )


def _statement(
    decisions: SlideDecisions,
    candidates: Flags,
    truth: Integers,
    patients: Sequence[str],
    cancer_index: int,
    goals: Goals,
) -> str:
    accepted = decisions.accepted
    if goals.target_auc is not None:
        aim, needed = f"a macro AUC above {goals.target_auc:g} among accepted slides", _MIN_SLIDES_FOR_AUC
        cure = "Lower --target-auc."
    else:
        aim, needed = f"at most {100 * goals.max_error:g}% of accepted slides wrong", math.ceil(1 / goals.max_error) - 1
        cure = _other_goal(decisions, candidates, truth, goals.max_error)
    if len(truth) < 2 * needed:
        cure = f"That takes {needed} or more sure slides, and there are {len(truth)} in all: add slides. {cure}"
    if not accepted.any():
        return f"No threshold gave {aim}, so every slide goes to review. {blocking_checks(decisions, needed) or cure}"
    is_cancer = truth >= cancer_index
    missed = accepted & is_cancer & (decisions.grades < cancer_index)
    misses = f"Of {is_cancer.sum():,} cancers, {missed.sum():,} were accepted as not cancer. " if cancer_index else ""
    if cancer_index and not is_cancer.all():  # with only cancers, no call below cancer is accepted
        misses += _what_misses_show(np.asarray(patients), is_cancer, missed, goals)
    return (
        f"The threshold is set for {aim}: of {len(truth):,} slides that their model had not learned from, "
        f"{accepted.sum():,} were accepted and {(decisions.grades != truth)[accepted].sum():,} of those were wrong. "
        f"{misses}This is an estimate, not a guarantee, since those slides also set the threshold."
    )


def _other_goal(decisions: SlideDecisions, candidates: Flags, truth: Integers, tried: float) -> str:
    """Name the least --max-error at which a useful share of the slides would be accepted."""
    confidence, wrong = decisions.confidence[candidates], (decisions.grades != truth)[candidates]
    for goal in (each for each in _OTHER_GOALS if each > tried):
        threshold = threshold_for_error(confidence, wrong, goal)
        share = 0 if threshold is None else np.count_nonzero(confidence >= threshold) / len(truth)
        if share >= _WORTH_ACCEPTING:
            return f"With --max-error {goal:g}, {share:.0%} of the held-out slides would be accepted."
    return f"No --max-error up to {_OTHER_GOALS[-1]:g} would accept a tenth of the held-out slides."


def _what_misses_show(patients: np.ndarray, is_cancer: Flags, missed: Flags, goals: Goals) -> str:
    """Say which rate of missed cancers these few patients cannot rule out, if it is above the goal."""
    count, misses, goal = (
        len(set(patients[is_cancer])),
        len(set(patients[missed])),
        goals.max_missed or DEFAULT_MAX_MISSED,
    )
    if (bound := betaincinv(misses + 1, count - misses, 0.9) if misses < count else 1.0) <= goal:
        return ""
    strict = " So a call below cancer is accepted only on a typical slide." if is_cancer.sum() < FEW_CANCERS else ""
    return (
        f"With 90% confidence, {count:,} patients with cancer show that at most {bound:.0%} of cancers are missed; "
        f"they cannot show {100 * goal:g}%.{strict} "
    )


def blocking_checks(decisions: SlideDecisions, needed: int) -> str | None:
    """Explain which checks other than confidence stopped most slides or left fewer than `needed`, if any did."""
    slides, left = len(decisions.grades), int(decisions.eligible.sum())
    if not (left < slides / 2 or left < needed <= slides):
        return None
    checks = {
        "had a faulty scan or tiles at odds with the grade (`grade` says which)": decisions.flawed,
        "were unfamiliar (train on slides like them)": decisions.unfamiliar,
        "were called not cancer but had tiles like it (check their labels, and add benign slides)": decisions.focal,
    }
    causes = [f"{stopped.sum():,} {words}" for words, stopped in checks.items() if stopped.any()]
    return f"Of {slides:,} slides, {left:,} got past the checks that come before confidence: {'; '.join(causes)}."
