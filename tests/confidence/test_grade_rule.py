import numpy as np
import pytest
from scipy.special import expit
from sklearn.metrics import cohen_kappa_score

from histograde.confidence.grade_rule import GradeRule, fit_grade_rule
from histograde.confidence.policy import Policy, Scores


def cohort(signal, count=4000):
    """Return calibrated probabilities of four grades, of which the second is common, and grades drawn from them."""
    rng = np.random.default_rng(0)
    cuts = np.array([-1.6, 1.4, 3.0]) * max(signal / 2, 1)
    probabilities = np.diff(expit(cuts - signal * rng.normal(size=(count, 1))), prepend=0, append=1)
    return probabilities, rng.multinomial(1, probabilities).argmax(axis=1), [str(number) for number in range(count)]


def test_the_rule_gains_kappa_where_the_likeliest_grade_is_nearly_always_the_common_one():
    probabilities, truth, patients = cohort(0.7)
    grades = fit_grade_rule(probabilities, truth, patients).grades(probabilities)
    kappas = [cohen_kappa_score(truth, each, weights="quadratic") for each in (grades, probabilities.argmax(axis=1))]
    assert kappas[0] > kappas[1] + 0.15
    assert grades.std() == pytest.approx(truth.std(), rel=0.15)


def test_a_sure_model_few_patients_or_two_grades_keep_the_likeliest_grade():
    assert fit_grade_rule(*cohort(8)) is None
    assert fit_grade_rule(*cohort(0.7, count=49)) is None
    probabilities, truth, patients = cohort(0.7)
    assert fit_grade_rule(probabilities, truth.clip(max=1), patients) is None


def test_the_rule_gives_no_grade_that_is_improbable():
    probabilities = np.array([[0.5, 0.01, 0.01, 0.48], [0.01, 0.01, 0.9, 0.08], [0.0, 0.7, 0.3, 0.0]])
    assert GradeRule(centre=1.5, stretch=2).grades(probabilities).tolist() == [0, 2, 1]


@pytest.mark.parametrize("temperature", [0.5, 3])
def test_only_a_likeliest_grade_is_accepted_and_the_range_holds_both(temperature):
    probabilities, truth, patients = cohort(0.7)
    rule, zeros = fit_grade_rule(probabilities, truth, patients), np.zeros(len(truth))
    policy = Policy(grade_rule=rule, temperature=temperature, confidence=0.0, range_mass=0.0)
    decided = policy.judge(Scores(probabilities, zeros, zeros, zeros.astype(bool)), 1)
    likeliest = decided.probabilities.argmax(axis=1)
    assert (decided.grades == rule.grades(probabilities)).all()
    assert 0 < decided.accepted.mean() < 1
    assert (decided.accepted == (decided.grades == likeliest)).all()
    assert not decided.confidence[~decided.accepted].any()
    assert (decided.lowest <= np.minimum(decided.grades, likeliest)).all()
    assert (decided.highest >= np.maximum(decided.grades, likeliest)).all()
