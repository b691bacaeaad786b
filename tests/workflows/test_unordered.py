"""Classes with no order, and tables from a notebook, through the commands. The features are synthetic."""

import json
import logging
import re

import h5py
import numpy as np
import pandas as pd
import pytest
from reviewing.runs import AppClient

import histograde
from histograde.execution.errors import HistogradeError
from histograde.reviewing.cases import case_statuses
from histograde.reviewing.study import ReviewStudy

CLASSES = ["MSS", "POLE", "MSI"]
QUICK = {"folds": 3, "epochs": 2}


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    folder, rng, rows = tmp_path_factory.mktemp("unordered") / "features", np.random.default_rng(0), []
    folder.mkdir()
    for number in range(72):
        patient = number // 2
        with h5py.File(folder / f"s{number}.h5", "w") as file:
            file["features"] = (rng.normal(size=(6, 8)) + np.eye(8)[patient % 3] * 1.6).astype(np.float32)
        split = "test" if patient >= 27 else "train"
        rows.append((f"s{number}", f"p{patient}", CLASSES[patient % 3], split, patient % 2, 10 + patient))
    return folder, pd.DataFrame(rows, columns=["slide_id", "patient_id", "label", "split", "event", "days"])


def words_of(*folders):
    return visible(" ".join(page.read_text() for folder in folders for page in folder.rglob("*.html")))


def visible(pages):
    return re.sub(r"<style.*?</style>|<script.*?</script>|<[^>]*>", " ", pages, flags=re.DOTALL).lower()


def assert_no_order(text):
    assert not re.findall(r".{0,40}(?:cancer|tumour|benign|lesion|quadratic|worst slide|within one).{0,40}", text)


def test_the_order_of_the_classes_changes_nothing_and_nothing_speaks_of_cancer(cohort, tmp_path, caplog):
    (features, labels), tables = cohort, []
    caplog.set_level(logging.INFO, "histograde")
    for name, grades in (("a", CLASSES), ("b", CLASSES[::-1])):
        histograde.train(features, labels, grades=grades, unordered=True, out=tmp_path / name, **QUICK)
        histograde.grade(tmp_path / name, features, table=labels, out=tmp_path / f"run-{name}")
        tables.append(pd.read_csv(tmp_path / f"run-{name}/grades.csv").drop(columns=["graded_at", "grader_id"]))
    pd.testing.assert_frame_equal(*tables)
    graded = tables[0]
    assert not [column for column in graded if column.startswith(("range_", "chance_", "answer_"))]
    assert (graded.grade_set.str.split("; ").str[0] == graded.grade).all()
    cases = pd.read_csv(tmp_path / "run-a/cases.csv").set_index("patient_id")
    differing = graded.groupby("patient_id").grade.nunique() > 1
    assert (cases.decision[differing[differing].index] == "review").all()

    common = {"grades": CLASSES, "unordered": True, "draws": 200}
    metrics = histograde.evaluate(graded, labels, event="event", time="days", out=tmp_path / "e", **common).metrics
    assert metrics["kappa"]["value"] > 0.6
    assert metrics["kappa_quadratic"] is metrics["kappa_linear"] is metrics["within_one_grade"] is None
    assert metrics["mean_cost"]["value"] == pytest.approx(1 - metrics["accuracy"]["value"])
    both = graded.merge(labels[["slide_id", "label"]])
    (pair,) = histograde.agreement(both, raters="label,grade", out=tmp_path / "r", **common).pairs
    assert (pair["kappa"]["value"], pair["kappa_quadratic"]) == (pytest.approx(metrics["kappa"]["value"]), None)
    assert_no_order(words_of(*(tmp_path / name for name in ("a", "run-a", "e", "r"))))
    assert_no_order(" ".join(caplog.messages).replace(str(tmp_path), "").lower())


def test_a_tile_classifier_grades_by_the_commonest_class_and_review_has_no_worst_slide(painted, tmp_path):
    labels = pd.read_csv(painted.labels).rename(columns={"gleason_score": "grade"})
    labels = labels[labels.grade.isin(["3+3", "4+4"])].replace({"grade": {"3+3": "zeta", "4+4": "alpha"}})
    options = painted.options | {"scale": None, "grades": "zeta,alpha", "unordered": True, "method": "weak"}
    histograde.train(painted.slides, labels, out=tmp_path / "grader", **options)
    table = labels.assign(patient_id="one", split="train")
    rows = histograde.grade(tmp_path / "grader", painted.slides, table=table, out=tmp_path / "run").rows
    assert {row["slide_id"]: row["grade"] for row in rows} == dict(zip(labels.slide_id, labels.grade, strict=True))
    assert_no_order(words_of(tmp_path))
    with ReviewStudy(tmp_path / "run") as study:
        lead = AppClient(study, "Lee", "coordinator")
        for number in list(study.slides)[1:]:
            lead.post(f"/slides/{number}", choice="0:")
        (case,) = case_statuses(study, ["one"])
        assert (case.read, case.grade) == (len(rows) - 1, "alpha")
        pages = [lead.get(path) for path in ("/", f"/slides/{number}", "/cases", f"/cases/{number}", "/agreement")]
        assert [page.status_code for page in pages] == [200] * 5
        assert_no_order(visible(" ".join(page.text for page in pages)))


def test_validate_gives_plain_kappa_and_no_questions(cohort, tmp_path, caplog):
    caplog.set_level(logging.INFO, "histograde")
    options = {"method": "linear", "folds": 2, "inner_folds": 3, "draws": 200}
    result = histograde.validate(*cohort, grades=CLASSES, unordered=True, out=tmp_path, **options)
    assert (result.metrics["kappa"]["value"] > 0.6, result.metrics["kappa_quadratic"]) == (True, None)
    assert all(row["grade_set"].startswith(row["grade"]) for row in result.rows)
    assert_no_order(words_of(tmp_path) + " ".join(caplog.messages).lower())


def test_compare_ranks_by_plain_kappa_and_skips_what_needs_an_order(cohort, tmp_path):
    methods = "linear,clam,dsmil,weak,ordinal,topk"
    histograde.compare(*cohort, grades=CLASSES, unordered=True, methods=methods, repeats=1, out=tmp_path, **QUICK)
    results = pd.read_csv(tmp_path / "results.csv").set_index("method")
    assert set(results.index) == {"linear", "clam", "dsmil"}
    assert results.kappa["linear"] > 0.5
    assert_no_order(words_of(tmp_path))


@pytest.mark.parametrize(
    ("options", "cause"), [({"method": "ordinal"}, "an order"), ({"max_missed": 0.1}, "--max-missed")]
)
def test_what_needs_an_order_is_refused(cohort, tmp_path, options, cause):
    with pytest.raises(HistogradeError, match=cause):
        histograde.train(*cohort, grades=CLASSES, unordered=True, out=tmp_path, **options)


def test_a_grade_that_only_val_rows_have_is_not_counted_as_trained_on(cohort, tmp_path, caplog):
    features, labels = cohort
    moved = labels[labels.label == "POLE"].assign(split="val")
    (tmp_path / "stages.toml").write_text(f"grades = {CLASSES}\ncancer_from = false")
    out = tmp_path / "grader"
    histograde.train(features, [labels, moved], scale=tmp_path / "stages.toml", method="linear", folds=3, out=out)
    assert json.loads((out / "grader.json").read_text())["slides_by_grade"] == [18, 0, 18]
    assert "No training slide is POLE" in caplog.text
    assert "cancer" not in words_of(out)
