import numpy as np
import pytest

from histograde.cohort.predictions import read_predictions
from histograde.execution.errors import HistogradeError, Problems
from histograde.scales.load import load_scale


@pytest.fixture
def read(tmp_path):
    def read(text, grades="a,b,c", **options):
        path, problems = tmp_path / "predictions.csv", Problems()
        path.write_text(text, encoding="utf-8")
        scale = load_scale("gleason") if grades is None else load_scale(None, grades)
        found = read_predictions(path, scale, problems, **options)
        problems.refuse_if_any()
        return found

    return read


def test_our_own_table(read):
    found = read(
        "slide_id,status,grade,confidence,decision,reason,p_benign,p_low grade\n"
        "007,graded,low grade,0.8,accept,,0.1,0.9\n'-1,failed,,,review,empty,,\nx,graded,benign,0.2,review,,0.6,0.4",
        "benign,low grade",
    )
    assert found.slide_ids == ["007", "-1", "x"]
    assert found.grades.tolist() == [1, -1, 0]
    assert found.accepted.tolist() == [True, False, False]
    assert found.probabilities[[0, 2]].tolist() == [[0.1, 0.9], [0.6, 0.4]]


def test_a_prediction_column_is_preferred_to_one_called_grade(read):
    found = read("Image ID;grade;Prediction\ns1.svs;a;c\ns2.svs;a;NA")
    assert (found.column, found.slide_ids, found.grades.tolist()) == ("Prediction", ["s1", "s2"], [2, -1])


@pytest.mark.parametrize("cells", ["0,7;0,3;0", "70%;30 %;0%", "70;30;0", "7E-1;.3;1.5e-120"])
def test_probabilities_alone_give_the_grade_however_they_are_written(read, cells):
    found = read(f"slide;prob_c;prob_a;P B\ns1;{cells}")
    assert found.probabilities[0] == pytest.approx([0.3, 0, 0.7])
    assert (found.column, found.grades.tolist()) == (None, [2])


def test_numbered_grade_groups_and_a_lone_binary_probability(read):
    assert read("slide,p_0,p_1,p_2,p_3,p_4,p_5\ns,0,0,0,1,0,0", None).grades.tolist() == [3]
    assert np.allclose(read("slide,p_b\ns,0.8", "a,b").probabilities, [[0.2, 0.8]])


def test_every_fault_is_reported_with_its_row(read):
    with pytest.raises(HistogradeError) as refusal:
        read("slide,pred,p_a,p_b,p_c\ns1,z,1,0,0\ns1,a,2.5,-1,0.3\ns3,a,1,,0")
    for words in "row 2, column 'pred': 'z'", "also predicted in row 2", "are 2.5, -1, 0.3", "row 4: the prob":
        assert words in str(refusal.value)


def test_a_missing_prediction_column_names_the_flag(read):
    with pytest.raises(HistogradeError, match=r"--predicted.*slide, guess"):
        read("slide,guess\ns1,a")


def test_columns_that_only_look_like_ours_are_passed_over_aloud(read, caplog):
    found = read("slide,pred,confidence,decision,p_a\ns1,a,high,treat,0.5")
    assert found.confidence is found.accepted is found.probabilities is None
    for words in "'confidence'", "neither accept nor review", "'p_b', 'p_c'":
        assert words in caplog.text
