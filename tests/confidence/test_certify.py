import re
from dataclasses import replace

import numpy as np
import pytest
from confidence.simulated import CANCER, cohort
from scipy.stats import binom

from histograde.confidence.certify import DELTA, certify_policy, one_slide_each, patients_needed
from histograde.confidence.goals import Goals
from histograde.confidence.policy import Scores
from histograde.confidence.thresholds import estimate_policy


def sure(count, wrong=0):
    """Slides that are all called the top grade, with the same confidence."""
    scores = Scores(
        np.tile([0.01, 0.01, 0.01, 0.97], (count, 1)), np.ones(count), np.ones(count), np.zeros(count, bool)
    )
    return scores, np.where(np.arange(count) < wrong, 2, 3)


def certified(seen, aside, **goals):
    goals = Goals(certify=True, **goals)
    policy = estimate_policy(*seen[:2], [str(n) for n in range(len(seen[1]))], CANCER, goals)
    return certify_policy(policy, seen[:2], aside[:2], CANCER, goals)


def test_forty_five_faultless_patients_certify_five_percent():
    assert (patients_needed(0.05), patients_needed(0.01)) == (45, 230)
    policy = certified(sure(90), sure(45))
    assert policy.judge(sure(1)[0], CANCER).accepted.all()
    assert policy.statement.startswith("With 90% confidence, at most 5% of accepted slides are wrong, provided")
    assert "Missed cancers are not certified" in policy.statement


def test_a_refusal_names_the_check_that_stopped_the_slides_set_aside():
    scores, truth = sure(60)
    assert "60 were unfamiliar" in certified(sure(90), (replace(scores, novelty=np.full(60, 9.0)), truth)).statement


@pytest.mark.parametrize("patients", [0, 1, 44])
def test_fewer_accept_nothing_and_say_how_many_are_needed(patients):
    policy = certified(sure(90), sure(patients))
    assert not policy.judge(sure(1)[0], CANCER).accepted.any()
    assert "at least 45 patients set aside" in policy.statement
    assert f"135 in all, and {patients} were set aside" in policy.statement


def test_too_few_cancers_accept_nothing_and_say_how_many_are_needed():
    policy = certified(sure(90), sure(229), max_missed=0.01)
    assert policy.confidence is None
    assert "at least 230 patients with cancer set aside, which is 690 in all" in policy.statement
    assert "1% of cancers" in certified(sure(90), sure(230), max_missed=0.01).statement


@pytest.mark.parametrize("wrong", range(3, 9))
def test_the_test_is_the_exact_binomial_one(wrong):
    assert (certified(sure(90), sure(200, wrong)).confidence is not None) == (binom.cdf(wrong, 200, 0.05) <= DELTA)


def test_the_number_of_patients_that_a_refusal_suggests_mostly_passes():
    rng = np.random.default_rng(0)
    seen = cohort(rng, 2000, slides=(1, 2))
    refusal = certified(seen, cohort(rng, 30, slides=(1, 2))).statement
    in_all = int(re.search(r"about ([\d,]+) patients in all", refusal)[1].replace(",", ""))
    passed = [certified(seen, cohort(rng, in_all // 3, slides=(1, 2))).confidence is not None for _ in range(12)]
    assert 135 < in_all < 3000
    assert np.mean(passed) > 0.6
    assert "more patients alone would not do" in certified(sure(90, wrong=9), sure(90, wrong=9)).statement


def test_one_slide_of_each_patient_is_drawn_at_random():
    patients = ["b", "a", "b", "c", "b"]
    draws = np.array([one_slide_each(patients, seed) for seed in range(30)])
    assert [set(column) for column in draws.T] == [{1}, {0, 2, 4}, {3}]
