"""Guarantee the error rate among accepted slides, by Learn-then-Test (Angelopoulos et al. 2021)."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.special import betainc

from histograde.confidence.goals import Goals
from histograde.confidence.policy import Policy, Scores
from histograde.confidence.ranges import fit_range_mass
from histograde.confidence.temperature import tempered
from histograde.confidence.thresholds import blocking_checks
from histograde.evaluation.metrics import Floats, Integers

DELTA = 0.1  # the chance that the guarantee fails, because the patients set aside were a lucky sample
SET_ASIDE_SHARE = 1 / 3
_QUANTILES = np.arange(40) / 40  # of the confidences, at which thresholds are tried
_COHORT_SIZES = np.outer([10, 100, 1000], [1, 1.5, 2, 3, 4, 5, 6, 8]).ravel()
_COMFORTABLE_P_VALUE = 0.02  # where DELTA itself is expected, the test fails as often as not


def patients_needed(rate: float) -> int:
    """Return how many independent slides, with no error among them, it takes to certify `rate`."""
    return math.ceil(math.log(DELTA) / math.log(1 - rate))


def one_slide_each(patients: Sequence[str], seed: int) -> Integers:
    """Pick one random slide of each patient, because the test needs independent errors."""
    shuffled = np.random.default_rng(seed).permutation(len(patients))
    return shuffled[np.unique(np.asarray(patients)[shuffled], return_index=True)[1]]


def certify_policy(
    policy: Policy,
    seen: tuple[Scores, Integers],
    set_aside: tuple[Scores, Integers],
    cancer_index: int,
    goals: Goals,
) -> Policy:
    """Replace the confidence threshold with a certified one, or with none.

    `seen` are the scores and true grades that `policy` was estimated on. They fix the tests and their order.
    `set_aside` are of slides that nothing has looked at, one to a patient.
    """
    scores, truth = set_aside
    thresholds = np.unique(np.quantile(policy.judge(seen[0], cancer_index).confidence, _QUANTILES))
    # Testing stops at the first failure, so the likeliest to pass go first. The strictest would accept too few.
    expected = _p_values(policy, thresholds, *seen, cancer_index, goals, sample=len(truth) / len(seen[1]))
    order = np.argsort(expected.sum(axis=0), kind="stable")
    # A threshold must pass every test, so the largest p-value is one for all of them together.
    observed = _p_values(policy, thresholds, scores, truth, cancer_index, goals).max(axis=0)
    passed = np.logical_and.accumulate(observed[order] <= DELTA)
    threshold = float(thresholds[order[passed]].min()) if passed.any() else None
    if threshold is None:
        likely = _patients_likely_needed(policy, thresholds, *seen, cancer_index, goals, tried=len(truth))
        statement = _refusal(len(truth), int((truth >= cancer_index).sum()), likely, goals)
        if blocked := blocking_checks(policy.judge(scores, cancer_index), patients_needed(goals.max_error)):
            statement = f"{statement} {blocked}"
    else:
        statement = _guarantee(len(truth), cancer_index, goals)
    patients = [str(number) for number in range(len(truth))]
    probabilities = tempered(scores.probabilities, policy.temperature)
    mass = fit_range_mass(probabilities, truth, patients, goals.coverage, policy.ordered)
    return policy.model_copy(
        update={"confidence": threshold, "range_mass": mass, "basis": "certified", "statement": statement}
    )


def _p_values(
    policy: Policy, cuts: Floats, scores: Scores, truth: Integers, cancer_index: int, goals: Goals, sample: float = 1.0
) -> Floats:
    """Return binomial p-values for each goal at each confidence threshold in `cuts`. `sample` scales the counts."""
    decisions = policy.model_copy(update={"confidence": 0.0}).judge(scores, cancer_index)
    accepted = decisions.accepted & (decisions.confidence >= cuts[:, None])
    is_cancer = truth >= cancer_index
    tests = [((accepted & (decisions.grades != truth)).sum(axis=1), accepted.sum(axis=1), goals.max_error)]
    if goals.max_missed is not None:
        missed = accepted & is_cancer & (decisions.grades < cancer_index)
        tests.append((missed.sum(axis=1), is_cancer.sum(), goals.max_missed))
    # The binomial distribution function, in the form that takes the fractions of slides which scaling leaves.
    return np.array(
        [np.where(bad < n, betainc(sample * (n - bad), sample * bad + 1, 1 - rate), 1.0) for bad, n, rate in tests]
    )


def _patients_likely_needed(
    policy: Policy, thresholds: Floats, scores: Scores, truth: Integers, cancer_index: int, goals: Goals, tried: int
) -> int | None:
    """Estimate how many patients must be set aside to pass at these error rates, or None if no number would."""
    for patients in _COHORT_SIZES[tried < _COHORT_SIZES]:
        p_values = _p_values(policy, thresholds, scores, truth, cancer_index, goals, sample=patients / len(truth))
        if p_values.max(axis=0).min() <= _COMFORTABLE_P_VALUE:
            return int(patients)
    return None


def _guarantee(patients: int, cancer_index: int, goals: Goals) -> str:
    misses = (
        f" and at most {100 * goals.max_missed:g}% of cancers are accepted as not cancer" if goals.max_missed else ""
    )
    unasked = " Missed cancers are not certified: that takes --max-missed." if cancer_index and not misses else ""
    return (
        f"With {1 - DELTA:.0%} confidence, at most {100 * goals.max_error:g}% of accepted slides are wrong{misses}, "
        f"provided that new patients, their slides and their labels are like those of the {patients:,} patients set "
        f"aside for this test, and counting one slide to a patient.{unasked}"
    )


def _refusal(patients: int, cancers: int, likely: int | None, goals: Goals) -> str:
    causes = []
    if patients < (needed := patients_needed(goals.max_error)):
        causes.append(
            f"{100 * goals.max_error:g}% error needs at least {needed:,} patients set aside, all accepted and right, "
            f"which is {_whole_cohort(needed)} in all, and {patients:,} were set aside"
        )
    if goals.max_missed is not None and cancers < (needed := patients_needed(goals.max_missed)):
        causes.append(
            f"{100 * goals.max_missed:g}% missed cancers needs at least {needed:,} patients with cancer set aside, "
            f"which is {_whole_cohort(needed)} in all, and {cancers:,} were set aside"
        )
    cause = "; ".join(causes) or (
        f"among the {patients:,} patients set aside, too few slides were sure, or too many of those were wrong"
    )
    cure = (
        "At the error rates of the other slides, more patients alone would not do: allow more error."
        if likely is None
        else f"At the error rates of the other slides it would take about {_whole_cohort(likely)} patients in all. "
        "Add patients, or allow more error."
    )
    return f"Nothing is certified, so every slide goes to review: {cause}. {cure}"


def _whole_cohort(set_aside: int) -> str:
    return f"{round(set_aside / SET_ASIDE_SHARE):,}"
