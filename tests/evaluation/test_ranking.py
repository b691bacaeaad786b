import numpy as np
import pytest
from sklearn import metrics as reference

from histograde.evaluation.bootstrap import Bootstrap
from histograde.evaluation.ranking import BAND_GRID, Ranking, area_series, roc_curve


@pytest.fixture(params=[1, 8], ids=["ties", "no ties"])
def scored(request):
    random = np.random.default_rng(2)
    positive = random.random(120) < 0.4
    return positive, (positive + random.normal(size=120)).round(request.param), random.integers(40, size=120)


def test_each_draw_matches_scikit_learn_with_that_draws_weights(scored):
    positive, scores, patients = scored
    bootstrap = Bootstrap(patients, 12, seed=0)
    weights = np.hstack(list(bootstrap.weights()))
    assert (weights.sum(0) == bootstrap.patient_count).all()
    areas = area_series([Ranking(positive, scores, bootstrap.patient_of_slide)], bootstrap)[0]
    for found, metric in zip(areas, (reference.roc_auc_score, reference.average_precision_score), strict=True):
        expected = [metric(positive, scores, sample_weight=draw) for draw in weights[bootstrap.patient_of_slide].T]
        assert found == pytest.approx(expected, abs=1e-6)


def test_the_curve_has_the_auc_under_it_and_lies_in_its_band(scored):
    positive, scores, patients = scored
    curve = roc_curve(positive, scores, Bootstrap(patients, 200, seed=0))
    area = np.trapezoid(curve.sensitivity, curve.false_positive_rate)
    assert area == pytest.approx(reference.roc_auc_score(positive, scores))
    heights = np.interp(BAND_GRID, curve.false_positive_rate, curve.sensitivity)
    assert ((curve.low <= heights + 1e-6) & (heights <= curve.high + 1e-6)).all()


def test_a_perfect_curve_still_has_a_band():
    positive = np.arange(20) < 10
    curve = roc_curve(positive, positive.astype(float), Bootstrap(np.arange(20), 100, seed=0))
    assert curve.low[10] == pytest.approx(0.025**0.1)
