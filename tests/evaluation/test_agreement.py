import numpy as np
import pytest
from scipy.stats import mannwhitneyu
from sklearn.metrics import cohen_kappa_score

from histograde.cohort.raters import RaterGrades
from histograde.evaluation.agreement import measure_agreement

pytestmark = pytest.mark.filterwarnings("error")

# Krippendorff's worked example of four observers with missing values; 0 is missing.
EXAMPLE = np.array([list(row) for row in ("123321412000", "123322412503", "033323422510", "123324412510")], int).T - 1


def measured(grades, confidence=None, model=None):
    grades = np.asarray(grades)
    return measure_agreement(RaterGrades(tuple("ABCD"[: grades.shape[1]]), grades, None, confidence), 5, model, 200, 0)


def test_alpha_gives_the_published_values():
    found = measured(EXAMPLE)
    values = {level: estimate.value for level, estimate in found.alpha.items()}
    assert values == pytest.approx({"nominal": 0.743, "ordinal": 0.815, "interval": 0.849}, abs=5e-4)
    assert (found.n, found.left_out) == (11, 1)


def test_a_pair_is_judged_on_the_slides_that_both_read():
    pair = measured(EXAMPLE).pairs[1]
    assert (pair.a, pair.b, pair.n) == ("A", "C", 8)
    expected = cohen_kappa_score(EXAMPLE[1:9, 0], EXAMPLE[1:9, 2], labels=range(5), weights="linear")
    assert pair.kappa_linear.value == pytest.approx(expected)


def test_raters_with_no_slide_in_common_have_no_kappa():
    pair = measured([[0, -1, 0], [1, -1, 1], [-1, 2, 2]]).to_json()["pairs"][0]
    assert (pair["n"], pair["kappa"]) == (0, None)


def test_perfect_agreement_is_not_certain():
    found = measured([[grade, grade] for grade in [0, 1, 2] * 5])
    assert all(estimate.low < 0.9 < estimate.value for estimate in [*found.alpha.values(), found.pairs[0].kappa])


def test_confidence_is_tested_as_scipy_does_and_the_models_own_pairs_are_left_out():
    random = np.random.default_rng(0)
    grades = random.integers(2, size=(60, 4))
    same = grades[:, 0] == grades[:, 1]
    confidence = random.random(60) + 0.3 * same
    confidence[0] = np.nan
    contrasts = measured(grades, confidence, model=3).confidence
    assert [(each.a, each.b) for each in contrasts] == [("A", "B"), ("A", "C"), ("B", "C")]
    first, expected = contrasts[0], mannwhitneyu(confidence[1:][same[1:]], confidence[1:][~same[1:]])
    assert (first.u, first.p, first.p_bonferroni) == pytest.approx((*expected, 3 * expected.pvalue))
    assert first.auc.value == pytest.approx(first.u / len(first.agreed) / len(first.differed))
