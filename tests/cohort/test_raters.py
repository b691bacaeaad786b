import pytest

from histograde.cohort.raters import read_rater_grades
from histograde.execution.errors import HistogradeError
from histograde.scales.load import load_scale


def read(folder, text, raters=("A", "B"), scale=None, **options):
    (folder / "raters.csv").write_text(text, encoding="utf-8")
    return read_rater_grades(folder / "raters.csv", raters, scale or load_scale("gleason"), **options)


def test_spellings_gaps_patients_and_confidence(tmp_path):
    found = read(tmp_path, "Second read\nCase ID;a;b;Confidence\np1;3+4;GG2;0,5\np1;NA;benign;\np2;4+5;;1")
    assert found.grades.tolist() == [[2, 2], [-1, 0], [5, -1]]
    assert found.patients.tolist() == ["p1", "p1", "p2"]
    assert found.confidence[[0, 2]].tolist() == [0.5, 1]


def test_a_grade_that_looks_like_a_gap_is_still_a_grade(tmp_path):
    assert read(tmp_path, "A,B\n-,+", scale=load_scale(None, "-,+")).grades.tolist() == [[0, 1]]


def test_rows_of_one_slide_are_drawn_together(tmp_path):
    assert read(tmp_path, "slide,A,B\ns,1,1\ns,2,1\nt,1,1").patients.tolist() == ["s", "s", "t"]
    assert read(tmp_path, "slide,A,B\ns,1,1\nt,1,1").patients is None


@pytest.mark.parametrize(
    ("text", "options", "words"),
    [
        ("A,B\n1,1", {"raters": ["A", "a"]}, "two or more different"),
        ("A,C\n1,1", {}, "no column 'B'"),
        ("A,B\n1,unsure", {}, "row 2, column 'B'"),
        ("A,B\n1,\n,2", {}, "grades from two raters"),
        ("patient,A,B\n,1,1", {}, "patient is empty"),
        ("A,B,sure\n1,1,very", {"confidence": "sure"}, "'very' is not a number"),
    ],
)
def test_refusals(tmp_path, text, options, words):
    with pytest.raises(HistogradeError, match=words):
        read(tmp_path, text, **options)
