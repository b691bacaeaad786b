"""Each promise against its true rate, over many simulated studies. `pytest -s` prints the rates."""

import numpy as np
import pandas as pd
import pytest
from confidence.simulated import CANCER, cohort, population, rates

from histograde.confidence.certify import DELTA, certify_policy, one_slide_each
from histograde.confidence.drift import has_drifted
from histograde.confidence.goals import Goals
from histograde.confidence.policy import Scores
from histograde.confidence.ranges import fit_range_mass, inclusion_masses
from histograde.confidence.thresholds import UNFAMILIAR_SHARE, estimate_policy


def shown(label, value):
    print(f"\n{label}: {value:.4f}")
    return value


def certified_studies(goals, patients, pick, studies=200, **changes):
    """The true rates of each study's policy. Every twenty studies share their training slides."""
    rng, everyone, rows, known = np.random.default_rng(0), population(), [], {}
    for study in range(studies):
        if study % 20 == 0:
            seen = cohort(rng, 2 * patients)
            estimated = estimate_policy(*seen, CANCER, goals).model_copy(update=changes)
        aside = cohort(rng, patients, slides=(4, 13))
        picked = pick(aside.patients, study)
        policy = certify_policy(estimated, seen[:2], (aside.scores[picked], aside.truth[picked]), CANCER, goals)
        if (key := (study // 20, policy.confidence)) not in known:
            known[key] = rates(policy, everyone)
        rows.append(known[key])
    return pd.DataFrame(rows)


def every_slide(patients, seed):
    return np.arange(len(patients))


def test_a_certified_error_rate_holds_and_would_not_if_slides_were_counted():
    goals = Goals(max_error=0.08, certify=True)
    studies = certified_studies(goals, 200, one_slide_each)
    assert shown("certified error broken", (studies.error > 0.08).mean()) <= DELTA
    assert shown("studies certified", (studies.accepted > 0).mean()) > 0.6
    assert shown("... counting slides", (certified_studies(goals, 200, every_slide).error > 0.08).mean()) > DELTA


def test_a_certified_rate_of_missed_cancers_holds_with_no_help_from_the_other_checks():
    goals = Goals(max_error=0.5, max_missed=0.03, certify=True)
    unguarded = {"focus": None, "confidence_not_cancer": 0.0}
    studies = certified_studies(goals, 400, one_slide_each, **unguarded)
    assert shown("certified misses broken", (studies.missed > 0.03).mean()) <= DELTA
    assert shown("studies certified", (studies.accepted > 0).mean()) > 0.6
    unasked = certified_studies(Goals(max_error=0.5, certify=True), 400, one_slide_each, studies=20, **unguarded)
    assert (unasked.missed > 0.03).all()


@pytest.fixture(scope="module")
def estimated_studies():
    rng, everyone = np.random.default_rng(1), population()
    policies = [estimate_policy(*cohort(rng, 150), CANCER, Goals()) for _ in range(100)]
    return pd.DataFrame([rates(policy, everyone) for policy in policies])


def test_estimated_rates_are_right_on_average_and_are_no_guarantee(estimated_studies):
    assert shown("estimated error", estimated_studies.error.mean()) == pytest.approx(0.05, abs=0.005)
    assert shown("estimated error above 5%", (estimated_studies.error > 0.05).mean()) > DELTA
    assert shown("estimated misses", estimated_studies.missed.mean()) <= 0.01
    assert shown("range shown", estimated_studies.covered.mean()) >= 0.9


def test_familiar_slides_are_called_unfamiliar_at_the_stated_rate(estimated_studies):
    assert 0.01 < shown("unfamiliar", estimated_studies.unfamiliar.mean()) <= UNFAMILIAR_SHARE


@pytest.mark.parametrize("patients", [12, 100])
@pytest.mark.parametrize("ordered", [True, False])
def test_ranges_and_sets_hold_the_true_grade_before_any_widening(patients, ordered):
    rng, covered = np.random.default_rng(2), []
    for _ in range(300):
        seen, new = cohort(rng, patients, noise=0.7), cohort(rng, 100, noise=0.7)
        mass = fit_range_mass(seen.scores.probabilities, seen.truth, seen.patients, 0.9, ordered)
        included = inclusion_masses(new.scores.probabilities, ordered) <= mass
        covered.append(included[np.arange(len(new.truth)), new.truth].mean())
    assert 0.9 <= shown(f"coverage from {patients} patients", np.mean(covered)) <= 0.9 + 2 / (patients + 1)


def drift_alarms(known, batch, strangeness, studies):
    rng, alarms = np.random.default_rng(3), []
    for _ in range(studies):
        policy = estimate_policy(*cohort(rng, known), CANCER, Goals(calibrate=False))
        for _ in range(5):
            scores, _, patients = cohort(rng, batch, strangeness=strangeness)
            alarms.append(has_drifted(scores.novelty, patients, policy.novelty_reference, policy.reference_patients))
    return shown(f"drift alarms, {known} and {batch} patients, shift {strangeness}", np.mean(alarms))


@pytest.mark.parametrize(("known", "batch"), [(100, 8), (25, 25), (15, 100)])
def test_a_batch_like_the_training_slides_seldom_raises_the_drift_alarm(known, batch):
    assert drift_alarms(known, batch, strangeness=0, studies=200) <= 0.01


def test_a_shifted_batch_raises_it():
    assert drift_alarms(100, 20, strangeness=1.5, studies=40) > 0.95


def test_certified_sets_of_unordered_classes_hold_the_true_class_at_the_stated_rate():
    rng, count = np.random.default_rng(0), 4000
    # The two likeliest classes are the first and the last, so a range of neighbours would be another set.
    probabilities = rng.dirichlet([8, 0.3, 0.3, 8], count)
    truth = (rng.random((count, 1)) > probabilities.cumsum(axis=1)).sum(axis=1)
    scores = Scores(probabilities, np.zeros(count), np.ones(count), np.zeros(count, bool))
    goals = Goals(certify=True)
    policy = estimate_policy(scores, truth, list(map(str, range(count))), 0, goals, ordered=False)
    certified = certify_policy(policy, (scores, truth), (scores, truth), 0, goals)
    assert certified.range_mass == pytest.approx(policy.range_mass)
