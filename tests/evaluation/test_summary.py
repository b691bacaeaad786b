import json
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from sklearn import metrics as reference

from histograde.evaluation.bootstrap import Bootstrap, Confusion
from histograde.evaluation.metrics import accuracy, confusion_matrix, kappa, macro_auc, mean_cost
from histograde.evaluation.reliability import reliability
from histograde.evaluation.selection import removal_curves
from histograde.evaluation.summary import Predictions, summarise
from histograde.scales.load import load_scale

SCALE = load_scale("dysplasia")
pytestmark = pytest.mark.filterwarnings("error")


def cohort(random, patient_count, noise=0.55):
    """One to seven slides a patient, which share most of their severity and of the grader's error."""
    patients = np.repeat(np.arange(patient_count), random.integers(1, 8, patient_count))

    def correlated():
        return 0.9 * random.normal(size=patient_count)[patients] + 0.44 * random.normal(size=len(patients))

    truth = np.digitize(correlated(), [-0.67, 0, 0.67])
    odds = np.exp(-((np.arange(4) - (truth + noise * correlated())[:, None]) ** 2))
    probabilities = odds / odds.sum(1, keepdims=True)
    confidence = probabilities.max(1)
    return Predictions(truth, probabilities.argmax(1), patients, probabilities, confidence, confidence > 0.53)


def test_figures_for_grades_and_groups_match_scikit_learn():
    given = cohort(np.random.default_rng(0), 60)
    summary = summarise(given, SCALE, draws=100)
    for figures, members in [(summary.per_grade["low grade"], [1]), (summary.groups["dysplasia"], [1, 2])]:
        true, called = np.isin(given.truth, members), np.isin(given.predicted, members)
        scores = given.probabilities[:, members].sum(1)
        assert {name: getattr(figure, "value", figure) for name, figure in vars(figures).items()} == pytest.approx(
            {
                "n": true.sum(),
                "patients": len(set(given.patients[true])),
                "auc": reference.roc_auc_score(true, scores),
                "average_precision": reference.average_precision_score(true, scores),
                "recall": reference.recall_score(true, called),
                "specificity": reference.recall_score(~true, ~called),
                "precision": reference.precision_score(true, called),
                "npv": reference.precision_score(~true, ~called),
                "accuracy": reference.accuracy_score(true, called),
            }
        )
    expected = reference.roc_auc_score(given.truth, given.probabilities, multi_class="ovr")
    assert summary.auc_macro.value == pytest.approx(expected)
    assert summary.macro.recall.value == pytest.approx(reference.balanced_accuracy_score(given.truth, given.predicted))


def test_the_interval_is_scipys_percentile_bootstrap_of_patients():
    given = cohort(np.random.default_rng(1), 80)
    own = [given.patients == patient for patient in range(80)]
    matrices = np.array([confusion_matrix(given.truth[slides], given.predicted[slides], 4) for slides in own])
    expected = stats.bootstrap(
        (np.arange(80),),
        lambda drawn, axis: kappa(matrices[drawn].sum(-3), "linear"),
        method="percentile",
        random_state=np.random.default_rng(5),
    ).confidence_interval
    found = summarise(replace(given, probabilities=None), SCALE).kappa_linear
    assert (found.low, found.high) == pytest.approx(tuple(expected), abs=0.005)


def test_intervals_cover_the_truth_with_correlated_slides():
    random, studies = np.random.default_rng(2), 200
    everyone = cohort(random, 100_000)
    matrix = confusion_matrix(everyone.truth, everyone.predicted, 4)
    true = {
        "kappa_quadratic": kappa(matrix, "quadratic"),
        "accuracy": accuracy(matrix),
        "mean_cost": mean_cost(matrix, SCALE.cost_matrix),
        "auc_macro": macro_auc(everyone.truth, everyone.probabilities),
    }
    covered, covered_by_slides = dict.fromkeys(true, 0), 0
    for seed in range(studies):
        given = cohort(random, 80)
        summary = summarise(replace(given, accepted=None), SCALE, draws=400, seed=seed)
        for name, value in true.items():
            covered[name] += getattr(summary, name).low <= value <= getattr(summary, name).high
        naive = Confusion.of_labels(Bootstrap(np.arange(len(given)), 400, seed), (given.truth, given.predicted), (4, 4))
        estimate = naive.kappa("quadratic")
        covered_by_slides += estimate.low <= true["kappa_quadratic"] <= estimate.high
    print({name: count / studies for name, count in covered.items()}, "by slides:", covered_by_slides / studies)
    # Three standard errors of a share of 0.95 in this many studies.
    assert all(0.904 <= count / studies <= 0.996 for count in covered.values())
    assert covered_by_slides / studies < 0.85


def test_intervals_cover_the_truth_when_many_studies_see_no_error():
    random, studies = np.random.default_rng(3), 200
    everyone = cohort(random, 100_000, noise=0.2)
    true = kappa(confusion_matrix(everyone.truth, everyone.predicted, 4), "quadratic")
    estimates = []
    for seed in range(studies):
        given = cohort(random, 30, noise=0.2)
        table = Confusion.of_labels(Bootstrap(given.patients, 400, seed), (given.truth, given.predicted), (4, 4))
        estimates.append(table.kappa("quadratic"))
    perfect = np.mean([estimate.value == 1 for estimate in estimates])
    covered = np.mean([estimate.low <= true <= estimate.high for estimate in estimates])
    print("perfect:", perfect, "covered:", covered)
    assert perfect > 0.3
    assert covered >= 0.95


def test_a_perfect_score_is_not_certain_and_more_slides_of_the_same_patients_do_not_help():
    truth = np.tile(np.arange(40) % 4, 3)
    given = Predictions(truth, truth, np.tile(np.arange(40), 3), np.eye(4)[truth], accepted=np.ones(120, dtype=bool))
    summary = summarise(given, SCALE, draws=200)
    exact = stats.binomtest(40, 40).proportion_ci().low
    assert summary.accuracy.low == pytest.approx(exact)
    assert summary.decisions.error_among_accepted.high == pytest.approx(1 - exact)
    assert summary.per_grade["carcinoma"].recall.low == pytest.approx(stats.binomtest(10, 10).proportion_ci().low)
    assert summary.kappa.low == pytest.approx(1 - (1 - exact) / 0.75)
    assert summary.mean_cost.high > 0
    for figure in summary.kappa_quadratic, *list(vars(summary.macro).values())[2:]:
        assert figure.widened
        assert figure.low < 0.99 < figure.value == figure.high == 1


def test_decisions_count_cancers_accepted_as_not_cancer():
    given = Predictions([3, 3, 3, 0, 1], [3, 2, 0, 0, 0], list("abcde"), accepted=[True, True, False, True, False])
    found = summarise(given, SCALE, draws=100).to_json()["decisions"]
    assert (found["accepted"], found["cancers"], found["cancers_accepted_as_not_cancer"]) == (3, 3, 1)
    assert found["share_accepted"]["value"] == 0.6
    assert found["error_among_accepted"]["value"] == pytest.approx(1 / 3)


def test_undefined_figures_are_null_and_thin_evidence_is_named():
    given = Predictions([0, 0], [0, 0], ["a", "a"], np.eye(4)[[0, 0]], accepted=[False, False])
    found = json.loads(json.dumps(summarise(given, SCALE).to_json(), allow_nan=False))
    assert found["kappa"] is found["auc_macro"] is found["decisions"]["error_among_accepted"] is None
    assert found["accuracy"] == {"value": 1, "low": None, "high": None}
    assert "one patient" in found["warnings"][0]
    assert "No slide is truly low grade or high grade or carcinoma" in found["warnings"][1]
    assert "Only 12 patients" in summarise(cohort(np.random.default_rng(0), 12), SCALE, draws=100).warnings[0]


def test_the_seed_decides_the_intervals_and_the_order_of_slides_does_not():
    given = cohort(np.random.default_rng(4), 40)
    first = summarise(given, SCALE, draws=100)
    assert summarise(given.subset(np.arange(len(given))[::-1]), SCALE, draws=100).to_json() == first.to_json()
    assert summarise(given, SCALE, draws=100, seed=1).kappa != first.kappa


def test_removal_by_confidence_matches_the_slides_that_remain_and_beats_chance():
    given = cohort(np.random.default_rng(5), 100)
    confidence = given.confidence.round(2)
    curves = removal_curves(given, confidence, SCALE, seed=0)
    removed = round(curves["accuracy"].share_removed[8] * len(given))
    kept = given.subset(confidence > np.sort(confidence)[removed - 1])
    assert len(kept) == len(given) - removed, "equal confidences must stay or go together"
    assert curves["accuracy"].by_confidence[8] == pytest.approx(np.mean(kept.truth == kept.predicted))
    assert curves["auc_macro"].by_confidence[8] == pytest.approx(macro_auc(kept.truth, kept.probabilities))
    assert curves["accuracy"].by_confidence[-1] > curves["accuracy"].random_high[-1]


def test_reliability_measures_overconfidence():
    stated = np.repeat([0.6, 0.9], 50)
    truth = np.r_[np.arange(50) < 30, np.arange(50) < 35].astype(int)
    found = reliability(truth, np.ones(100, dtype=int), np.c_[1 - stated, stated], Bootstrap(np.arange(100), 100, 0))
    assert [(group.n, group.accuracy.value) for group in found.bins] == [(50, 0.6), (50, 0.7)]
    assert found.calibration_error == pytest.approx(0.1)
    assert found.brier_score == pytest.approx(2 * reference.brier_score_loss(truth, stated))
