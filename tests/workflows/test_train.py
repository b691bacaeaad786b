import json
import logging
import shutil

import numpy as np
import pytest
from workflows.painted import COLUMNS, TEST_PATIENTS, paint, read_rows, write_rows

import histograde
from histograde import HistogradeError
from histograde.synthetic.pyramid import write_pyramid

GROUPS = dict(zip(COLUMNS, ("benign", "GG1", "GG2", "GG3", "GG4", "GG5"), strict=True))


def train(painted, out, labels=None, slides=None, **options):
    options = painted.options | {"method": "linear"} | options
    return histograde.train(slides or painted.slides, labels or painted.labels, out=out, **options)


def grade_tests(painted, grader, out):
    slides = [painted.slides / f"{slide_id}.tiff" for slide_id in painted.test_slides]
    return histograde.grade(grader, slides, out=out, precision="fp32")


def weights(result):
    return (result.grader / "weights.safetensors").read_bytes()


@pytest.fixture(scope="module")
def trained(painted, tmp_path_factory):
    return train(painted, tmp_path_factory.mktemp("grader"), method=None, epochs=5, max_error=0.1)


def test_auto_learns_the_cohort_and_says_what_it_chose(trained):
    assert trained.metrics["n"] == 12
    assert trained.metrics["kappa_quadratic"]["value"] == 1
    assert trained.metrics == json.loads((trained.grader / "metrics.json").read_text())
    assert len(trained.training["candidates"]) == 7
    assert f"{trained.method} was chosen" in trained.report.read_text()


def test_grade_gives_what_training_reported(painted, trained, tmp_path):
    result = grade_tests(painted, trained.grader, tmp_path)
    rows = read_rows(result.table)
    assert {row["slide_id"]: row["grade"] for row in rows} == {k: GROUPS[v] for k, v in painted.test_slides.items()}
    assert list(rows[0])[:7] == ["slide_id", "status", "grade", "confidence", "decision", "reason", "p_benign"]
    assert sum(row["decision"] == "accept" for row in rows) == trained.metrics["decisions"]["accepted"] > 0
    assert all(row["reason"] and row["gleason_score"] == painted.test_slides[row["slide_id"]] for row in rows)
    assert len(list((tmp_path / "heatmaps").iterdir())) == 12


def test_a_grader_names_no_patient_slide_or_folder(painted, trained):
    for path in trained.grader.rglob("*"):
        if path.is_file():
            assert b"patient-" not in path.read_bytes()
            assert bytes(painted.slides.parent.parent) not in path.read_bytes()


def test_a_copied_grader_gives_the_same_grades_with_an_empty_cache(painted, trained, tmp_path, monkeypatch):
    here = grade_tests(painted, trained.grader, tmp_path / "here")
    monkeypatch.setenv("HISTOGRADE_CACHE", str(tmp_path / "cache"))
    there = grade_tests(painted, shutil.copytree(trained.grader, tmp_path / "copy"), tmp_path / "there")
    assert there.rows == here.rows


def test_the_seed_decides_the_weights_and_the_order_of_rows_does_not(painted, tmp_path):
    shuffled = write_rows(tmp_path / "shuffled.csv", painted.rows[::-1])
    options = {"method": "ordinal", "epochs": 2}
    first = weights(train(painted, tmp_path / "a", **options))
    assert first == weights(train(painted, tmp_path / "b", shuffled, **options))
    assert first != weights(train(painted, tmp_path / "c", seed=1, **options))


@pytest.mark.parametrize("method", ["linear", "teacher-student"])
def test_test_rows_change_neither_weights_nor_thresholds(painted, tmp_path, method):
    options = {"method": method, "annotations": painted.annotations, "teacher": str(painted.options["encoder"])}
    without = write_rows(tmp_path / "without.csv", [row for row in painted.rows if row["split"] != "test"])
    results = train(painted, tmp_path / "a", **options), train(painted, tmp_path / "b", without, **options)
    assert len({(result.grader / "grader.json").read_text() for result in results}) == 1
    assert results[1].metrics is None


def test_a_second_training_embeds_nothing(painted, trained, tmp_path, caplog):
    with caplog.at_level(logging.INFO, "histograde"):
        train(painted, tmp_path)
    assert "Features were ready for 60 of 60" in caplog.text
    assert "Embedded" not in caplog.text


def test_a_small_focus_is_never_accepted_as_benign(painted, tmp_path):
    """The mean of this slide is benign, and so is the call of a method that goes by the mean."""
    grader = train(painted, tmp_path / "grader", max_error=0.1).grader
    rng = np.random.default_rng(1)
    paint(tmp_path / "new" / "focus.tiff", [0] * 40 + [3, 3] + [0] * 40, rng)
    write_pyramid(tmp_path / "new" / "glass.tiff", np.full((256, 256, 3), 245, np.uint8), 1.0)
    (tmp_path / "new" / "broken.svs").write_bytes(b"not a slide")
    result = histograde.grade(grader, tmp_path / "new", out=tmp_path / "out", precision="fp32")
    assert [(row["slide_id"], row["status"], row["grade"], row["decision"]) for row in result.rows] == [
        ("broken", "failed", None, "review"),
        ("glass", "failed", None, "review"),
        ("focus", "graded", "benign", "review"),
    ]
    assert "a few tiles look like cancer" in result.rows[2]["reason"]


def test_all_problems_come_in_one_message_before_any_work(painted, tmp_path):
    rows = painted.rows[:12]
    rows[0]["gleason_score"], rows[1]["slide_id"], rows[2]["split"] = "3+9", "absent", "test"
    with pytest.raises(HistogradeError) as refusal:
        train(painted, tmp_path / "out", write_rows(tmp_path / "bad.csv", rows), method="boost")
    for part in ("'boost'", "ow 2", "3+9", "'absent' is not on disk", "patient-0", "Too few patients"):
        assert part in str(refusal.value)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("options", "cure"),
    [
        ({"method": "supervised"}, "--annotations or --tile-labels"),
        ({"method": "clam", "init": "pretrained"}, "ends in -frozen"),
        ({"method": "weak", "context_um": 128}, "one magnification"),
        ({"preset": "smith"}, "dominguez-morales, lubrano"),
        ({"folds": 2}, "3 or more"),
    ],
)
def test_what_cannot_be_trained_is_refused_with_the_cure(painted, tmp_path, options, cure):
    with pytest.raises(HistogradeError, match=cure):
        train(painted, tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_a_folder_that_holds_something_else_is_kept(painted, tmp_path):
    (tmp_path / "thesis.txt").write_text("mine")
    with pytest.raises(HistogradeError, match="did not write"):
        train(painted, tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.txt"]


def test_an_unreadable_slide_is_reported_and_the_rest_are_learned(painted, tmp_path):
    (tmp_path / "torn.tiff").write_bytes(b"II*\0")
    torn = {"slide_id": "torn", "patient_id": "other", "gleason_score": "3+3", "split": "train"}
    labels = write_rows(tmp_path / "labels.csv", [*painted.rows, torn])
    result = train(painted, tmp_path / "out", labels, [painted.slides, tmp_path / "torn.tiff"])
    assert list(result.failed) == ["torn"]
    assert [each["row"] for each in result.training["failed"]] == [62]
    assert result.training["out_of_fold"]["n"] == 48


def test_the_slides_of_a_patient_with_the_only_grade_form_one_bag(painted, tmp_path):
    rows = []
    for number, score in enumerate(["3+3", "5+5"] * 5):
        patient = f"patient-{number}"
        own = {"patient_id": patient, "split": "test" if patient in TEST_PATIENTS else "train"}
        # The graded row is the benign slide, so only a joined bag holds the cancer.
        rows.append({"slide_id": f"{patient}-s0", "gleason_score": score, **own})
        rows.append({"slide_id": f"{patient}-s{list(COLUMNS).index(score)}", "gleason_score": "", **own})
    result = train(painted, tmp_path / "out", write_rows(tmp_path / "labels.csv", rows), by_patient=True)
    assert (result.training["out_of_fold"]["n"], result.metrics["n"]) == (8, 2)
    assert result.training["out_of_fold"]["accuracy"]["value"] == 1


def test_too_few_patients_to_certify_accepts_nothing_and_says_how_many(painted, tmp_path):
    result = train(painted, tmp_path / "grader", certify=True)
    assert result.training["set_aside"]["patients"] + result.training["out_of_fold"]["patients"] == 8
    assert "patients" in result.statement
    assert {row["decision"] for row in grade_tests(painted, result.grader, tmp_path / "out").rows} == {"review"}


def test_calibrate_keeps_the_weights_and_moves_the_threshold(painted, trained, tmp_path):
    strict = histograde.calibrate(trained.grader, painted.slides, painted.labels, out=tmp_path, max_error=0.001)
    assert weights(strict) == weights(trained)
    assert strict.metrics["decisions"]["accepted"] == 0 < trained.metrics["decisions"]["accepted"]


def test_the_lubrano_preset_takes_the_users_encoder_as_it_is(painted, tmp_path):
    result = train(painted, tmp_path, preset="lubrano", method=None, epochs=2)
    stored = json.loads((result.grader / "grader.json").read_text())
    assert (stored["method"], stored["training"]["init"]) == ("ordinal", "pretrained-frozen")
    assert "macro AUC above 0.9" in result.statement
    assert any("--filter" in warning for warning in result.training["warnings"])


def test_a_grader_of_bluest_tiles_grades_with_them(painted, tmp_path):
    from histograde.reports.record import read_tiles

    result = train(painted, tmp_path / "grader", method="abmil", bluest=True, epochs=2)
    grade_tests(painted, result.grader, tmp_path / "out")
    attention = read_tiles(tmp_path / "out", "patient-8-s5").attention
    assert np.count_nonzero(attention) == round(0.2 * len(attention))
