import numpy as np
import pytest

from histograde.confidence.policy import Policy, Scores

POLICY = Policy(confidence=0.5, confidence_not_cancer=0.8, focus=0.0, novelty=1.5, range_mass=0.0)
BENIGN, CANCER = [0.94, 0.04, 0.01, 0.01], [0.01, 0.01, 0.2, 0.78]


def judged(probabilities, policy=POLICY, focus=-1.0, novelty=1.0, flawed=False):
    return policy.judge(Scores(*(np.array([value]) for value in (probabilities, focus, novelty, flawed))), 2)


def test_a_grade_below_cancer_needs_the_higher_bar():
    assert judged(CANCER).confidence == pytest.approx(0.58)
    assert judged(CANCER).accepted
    assert judged(BENIGN).accepted
    assert judged(CANCER[::-1]).unsure


@pytest.mark.parametrize(
    ("change", "flag"),
    [
        ({"focus": 0.1}, "focal"),
        ({"focus": np.nan}, "focal"),
        ({"novelty": 1.6}, "unfamiliar"),
        ({"novelty": np.nan}, "unfamiliar"),
        ({"flawed": True}, "flawed"),
    ],
)
def test_each_check_overrules_any_confidence(change, flag):
    verdicts = judged(BENIGN, **change)
    assert getattr(verdicts, flag)
    assert not verdicts.unsure
    assert not verdicts.accepted


def test_tiles_like_cancer_do_not_count_against_a_call_of_cancer():
    assert judged(CANCER, focus=9.0).accepted


def test_no_bar_or_no_number_accepts_nothing():
    assert not judged([0, 0, 0, 1.0], Policy()).accepted
    assert not judged([1.0, 0, 0, 0], Policy(confidence=0.0, confidence_not_cancer=None)).accepted
    assert not judged([np.nan] * 4, Policy(confidence=0.0)).accepted


def test_an_unsure_slides_range_reaches_its_rival():
    sure, torn = judged(CANCER), judged([0.5, 0.04, 0.45, 0.01])
    assert (sure.lowest, sure.highest, torn.lowest, torn.highest) == (3, 3, 0, 2)
