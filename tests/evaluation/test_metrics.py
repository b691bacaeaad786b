import numpy as np
import pytest
from sklearn import metrics as reference

from histograde.evaluation.metrics import accuracy, auc, confusion_matrix, kappa, macro_auc, mean_cost


@pytest.mark.parametrize("weights", ["none", "linear", "quadratic"])
def test_kappa_matches_scikit_learn_on_a_stack_with_an_unused_grade(weights):
    grades = np.random.default_rng(0).choice([0, 1, 4], size=(5, 2, 40))
    found = kappa([confusion_matrix(a, b, 5) for a, b in grades], weights)
    named = None if weights == "none" else weights
    assert found == pytest.approx(
        [reference.cohen_kappa_score(*pair, labels=range(5), weights=named) for pair in grades]
    )


def test_rows_are_true_grades_for_counts_and_costs():
    matrix = confusion_matrix([0, 1, 1, 1], [0, 0, 0, 1], 2)
    assert matrix.tolist() == [[1, 0], [2, 1]]
    assert mean_cost(matrix, [[0, 1], [10, 0]]) == 5
    assert accuracy(matrix) == 0.5


def test_a_grade_outside_the_scale_is_not_counted_as_another():
    with pytest.raises(ValueError, match="invalid entry"):
        confusion_matrix([0], [2], 2)


def test_auc_matches_scikit_learn_with_ties_and_an_absent_grade():
    random = np.random.default_rng(1)
    truth, scores = random.choice([0, 1, 3], 90), random.random((90, 4)).round(1)
    each = [reference.roc_auc_score(truth == grade, scores[:, grade]) for grade in (0, 1, 3)]
    assert auc(truth == 1, scores[:, 1]) == pytest.approx(each[1])
    assert macro_auc(truth, scores) == pytest.approx(np.mean(each))


@pytest.mark.filterwarnings("error")
def test_undefined_figures_are_nan():
    assert np.isnan(kappa([[5, 0], [0, 0]], "quadratic"))
    assert np.isnan(kappa(np.zeros((3, 3)), "none"))
    assert np.isnan(auc([True, True], [0.1, 0.2]))
    assert np.isnan(auc([True, False], [np.nan, 0.2]))
    assert np.isnan(macro_auc([1, 1], [[0.2, 0.8], [0.3, 0.7]]))
