from dataclasses import replace

import numpy as np
import pytest
from confidence.simulated import CANCER, cohort

from histograde.confidence.goals import Goals
from histograde.confidence.policy import Policy
from histograde.confidence.thresholds import estimate_policy, focus_limit, threshold_for_error, threshold_for_misses
from histograde.evaluation.metrics import macro_auc
from histograde.execution.errors import HistogradeError


def test_the_bar_leaves_room_for_one_more_error():
    confidence = np.linspace(1, 0.61, 40)
    assert threshold_for_error(confidence[:18], np.zeros(18, bool), 0.05) is None
    assert threshold_for_error(confidence[:19], np.zeros(19, bool), 0.05) == confidence[18]
    assert threshold_for_error(confidence, np.isin(np.arange(40), [25, 30]), 0.05) == confidence[24]
    assert threshold_for_error(confidence, np.arange(40) == 25, 0.05) == confidence[39]
    assert threshold_for_error(confidence, np.arange(40) == 39, 0.05) == confidence[38]
    assert threshold_for_error(confidence[:0], np.zeros(0, bool), 0.05) is None


@pytest.mark.parametrize("position", [0, 50, 99])
def test_equally_sure_slides_stand_together_in_any_order(position):
    assert threshold_for_error(np.ones(100), np.arange(100) == position, 0.05) == 1
    assert threshold_for_error(np.ones(100), np.roll(np.arange(100) < 10, position), 0.05) is None


def test_the_bar_for_misses_lies_just_above_the_first_that_is_not_allowed():
    missed = np.array([0.3, 0.9, 0.6])
    assert [threshold_for_misses(missed, allowed) for allowed in range(4)] == pytest.approx(
        [0.9, 0.6, 0.3, 0], abs=1e-5
    )
    assert threshold_for_misses(missed, 0) > 0.9
    assert threshold_for_misses(np.array([1.0]), 0) is None


def test_the_focus_limit_catches_cancers_and_spares_half_of_the_rest():
    is_cancer = np.arange(200) >= 100
    others = np.linspace(-9, -5, 100)
    assert focus_limit(np.r_[others, others + 14], is_cancer) == pytest.approx(-5.2)
    assert focus_limit(np.r_[others, others - 1], is_cancer) == pytest.approx(-7)
    assert focus_limit(np.full(200, np.nan), is_cancer) is None


def test_a_policy_meets_its_goals_on_its_own_slides_and_survives_being_stored():
    scores, truth, patients = cohort(np.random.default_rng(0), 200)
    policy = estimate_policy(scores, truth, patients, CANCER, Goals(max_error=0.1, max_missed=0.002))
    verdicts = Policy.model_validate_json(policy.model_dump_json()).judge(scores, CANCER)
    accepted, wrong = verdicts.accepted, verdicts.accepted & (verdicts.grades != truth)
    assert wrong.sum() <= 0.1 * accepted.sum()
    assert not (accepted & (truth >= CANCER) & (verdicts.grades < CANCER)).any()
    assert f"{accepted.sum()} were accepted and {wrong.sum()} of those were wrong" in policy.statement
    assert f"Of {(truth >= CANCER).sum()} cancers, 0 were accepted as not cancer" in policy.statement
    assert "an estimate, not a guarantee" in policy.statement


def test_too_few_slides_accept_nothing_and_say_how_many_it_takes():
    policy = estimate_policy(*cohort(np.random.default_rng(0), 18, noise=0.1, slides=(1, 2)), CANCER, Goals())
    assert policy.confidence is None
    assert "19 or more sure slides" in policy.statement


def test_where_another_check_stops_the_slides_the_statement_names_it():
    scores, truth, patients = cohort(np.random.default_rng(0), 60, noise=0.1, slides=(1, 2))
    statement = estimate_policy(replace(scores, flawed=np.ones(60, bool)), truth, patients, CANCER, Goals()).statement
    assert "60 had a faulty scan" in statement
    assert "--max-error" not in statement


def test_the_papers_rule_takes_the_lowest_bar_that_passes_the_auc():
    scores, truth, patients = cohort(np.random.default_rng(0), 300, noise=0.6)
    scores = replace(scores, focus=np.full(len(truth), np.nan))
    policy = estimate_policy(scores, truth, patients, CANCER, Goals(target_auc=0.91, max_missed=0.9))

    def auc_at(bar):
        verdicts = policy.model_copy(update={"confidence": bar}).judge(scores, CANCER)
        return macro_auc(truth[verdicts.accepted], verdicts.probabilities[verdicts.accepted])

    assert auc_at(policy.confidence - 0.01) <= 0.91 < auc_at(policy.confidence)


@pytest.mark.parametrize(
    ("goals", "message"),
    [
        ({"max_error": 5}, "--max-error is 5"),
        ({"max_missed": 0}, "--max-missed is 0"),
        ({"coverage": float("nan")}, "--coverage is nan"),
        ({"certify": True, "target_auc": 0.9}, "cannot be certified"),
    ],
)
def test_an_impossible_goal_is_refused(goals, message):
    with pytest.raises(HistogradeError, match=message):
        Goals(**goals)
