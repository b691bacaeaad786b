import numpy as np
import pytest
import shapely

from histograde.grader.case_figures import case_figures
from histograde.grader.measurements import ClassifiedTiles, measure
from histograde.grader.tile_assignment import best_fitting_score
from histograde.scales.builtin import DYSPLASIA, GLEASON
from histograde.scales.gleason import scores_in_group

SIDE, MPP, SIDE_MM = 400, 0.5, 0.2
SCORES = ["{}+{}".format(*score) for group in range(6) for score in scores_in_group(group)]


def block(x, y, columns, rows):
    return np.array([(x + i, y + j) for j in range(rows) for i in range(columns)]) * SIDE


def classified(corners, classes, fractions=None, mpp=MPP, on_slide=True):
    return ClassifiedTiles(corners, SIDE, mpp, on_slide, 0.96 * np.eye(4)[classes] + 0.01, fractions)


def measured(tiles, score):
    return measure(tiles, GLEASON, GLEASON.read(score).grade, score)


def strip(classes, score):
    return measured(classified(block(0, 0, len(classes), 1), classes), score)


def synthetic_core(points_mm, width_mm):
    """Tiles around a centre line, whose first 40% is pattern 4."""
    line = shapely.LineString(points_mm)
    corners = block(-80, -80, 160, 160)
    corners = corners[shapely.dwithin(line, shapely.points(corners * MPP / 1000), 1.5)]
    starts = corners * MPP / 1000
    tiles = shapely.box(*starts.T, *(starts + SIDE_MM).T)
    fractions = shapely.area(shapely.intersection(tiles, line.buffer(width_mm / 2, cap_style="flat"))) / SIDE_MM**2
    classes = np.where(line.project(shapely.centroid(tiles), normalized=True) < 0.4, 2, 0)
    kept = fractions >= 0.25
    return measured(classified(corners[kept], classes[kept], fractions[kept]), "4+4"), line.length


TURN = np.linspace(0, 1, 60)
LINES = {
    "straight": [(0.03, 0.05), (12.03, 0.05)],
    "diagonal": [(0, 0), (9, 9)],
    "slanted": [(0, 0), (11, -4)],
    "horseshoe": 3 * np.column_stack([np.cos(5 * TURN), np.sin(5 * TURN)]),
    "wave": np.column_stack([12 * TURN, 1.5 * np.sin(2 * np.pi * TURN)]),
}


@pytest.mark.parametrize("width_mm", [0.3, 1.0])
@pytest.mark.parametrize("shape", LINES)
def test_lengths_follow_the_core(shape, width_mm):
    slide, length = synthetic_core(LINES[shape], width_mm)
    assert len(slide.cores) == 1
    assert slide.length_mm == pytest.approx(length, abs=0.4)
    assert slide.tumour_length_mm == pytest.approx(0.4 * length, abs=0.4)
    assert slide.tumour_share == pytest.approx(0.4, abs=0.02)


def test_a_break_and_a_crumb_join_a_core_but_cores_side_by_side_do_not_and_benign_stretches_are_not_tumour():
    corners = np.vstack([block(0, 4, 30, 3), block(0, 0, 10, 3), block(11, 0, 20, 3), block(35, 9, 1, 1)])
    classes = np.where((corners[:, 1] > 3 * SIDE) & (corners[:, 0] < 5 * SIDE), 1, 0)
    classes[(corners[:, 1] > 3 * SIDE) & np.isin(corners[:, 0] // SIDE, range(15, 30))] = 2
    slide = measured(classified(corners, classes), "4+3")
    assert [core.length_mm for core in slide.cores] == pytest.approx([6, 6.2], abs=0.05)
    assert [(core.gleason_score, core.percent_pattern_4) for core in slide.cores] == [("0+0", None), ("4+3", 75)]
    assert slide.cores[1].tiles == (*range(90), 180)
    assert slide.tumour_length_mm == pytest.approx(4, abs=0.05)
    assert (slide.as_row()["tissue_mm2"], slide.as_row()["tumour_mm2"], slide.contradiction) == (7.24, 2.4, "")


def test_ready_cut_tiles_give_shares_alone_and_dysplasia_is_not_tumour():
    tiles = classified(block(0, 0, 4, 1), np.arange(4), np.array([1, 0.25, 0.25, 0.5]), on_slide=False)
    slide = measure(tiles, DYSPLASIA, 3, None)
    assert {name: value for name, value in slide.as_row().items() if value is not None} == {"tumour_share": 0.25}
    assert not slide.cores


def test_tiles_of_unknown_size_give_cores_without_lengths():
    tiles = classified(np.vstack([block(0, 0, 8, 1), block(0, 5, 8, 1)]), [0] * 12 + [1] * 4, mpp=None)
    assert [(core.tumour_share, core.length_mm) for core in measured(tiles, "3+3").cores] == [(0, None), (0.5, None)]


def test_overlapping_tiles_are_not_counted_twice():
    slide = measured(classified(block(0, 0, 99, 9) // 2, [1] * 891), "3+3")
    assert (slide.length_mm, slide.tissue_mm2) == pytest.approx((10, 10), rel=0.12)


@pytest.mark.parametrize("score", SCORES)
def test_whatever_the_tiles_show_the_figures_agree_with_the_score(score):
    rng, grade = np.random.default_rng(0), GLEASON.read(score).grade
    for _ in range(40):
        corners = np.vstack([block(0, 5 * core, rng.integers(1, 9), 1) for core in range(rng.integers(1, 4))])
        probabilities = rng.dirichlet(rng.uniform(0.02, 2, 4) ** 2, len(corners))
        slide = measured(ClassifiedTiles(corners, SIDE, MPP, True, probabilities, rng.random(len(corners))), score)
        assert (slide.grade, slide.gleason_score) == (grade, score)
        assert max(core.grade for core in slide.cores) == grade
        assert slide.tumour_mm2 == pytest.approx(sum(core.tumour_mm2 for core in slide.cores))
        for each in (slide, *slide.cores):
            row, (primary, secondary) = each.as_row(), (pattern == "4" for pattern in each.gleason_score.split("+"))
            assert (row["tumour_length_mm"] > 0) == (row["tumour_share"] > 0) == (each.grade > 0)
            assert row["tumour_length_mm"] <= row["length_mm"]
            pattern_4 = row["percent_pattern_4"] or 0
            assert (pattern_4 > 0) == (primary or secondary)
            assert pattern_4 >= 50 if primary else pattern_4 <= 50


@pytest.mark.parametrize("grade", range(4))
def test_on_another_scale_only_a_cancer_has_tumour(grade):
    for classes in ([0, 0, 0, 0], [0, 1, 2, 3]):
        slide = measure(classified(block(0, 0, 4, 1), classes), DYSPLASIA, grade, None)
        assert (slide.grade, slide.cores[0].grade, slide.tumour_share) == (grade, grade, 0.25 if grade == 3 else 0)


@pytest.mark.parametrize(
    ("classes", "score", "said"),
    [
        ([0] * 12 + [2] * 8, "0+0", "40% of the tissue looks like cancer"),
        ([0] * 19 + [2], "0+0", ""),
        ([0] * 20, "3+3", "no tile looks like cancer"),
        ([0] * 10 + [2] * 10, "3+3", "most of the tumour looks like GP4"),
        ([1] * 8 + [2] * 2, "3+3", ""),
        ([1] * 4 + [2] * 6, "3+4", ""),
        ([0] * 9 + [1], "4+3", ""),
    ],
)
def test_a_grade_that_overrules_much_of_the_tiles_is_contradicted(classes, score, said):
    assert strip(classes, score).contradiction == said


@pytest.mark.parametrize(
    ("classes", "grade", "score"),
    [
        ([0, 0], 4, "4+4"),
        ([0, 2], 0, "0+0"),
        ([1, 1, 3], 4, "3+5"),
        ([2] * 9 + [3], 4, "4+4"),
        ([3, 3, 3], 5, "5+5"),
        ([3, 3, 2], 5, "5+4"),
    ],
)
def test_the_tiles_choose_among_a_groups_scores(classes, grade, score):
    usual = {0: "0+0", 4: "4+4", 5: "4+5"}[grade]
    assert best_fitting_score(np.eye(4)[classes], np.ones(len(classes)), grade, usual) == score


def test_a_benign_grade_that_the_tiles_contradict_states_no_amount_of_cancer():
    clear, doubted = (strip(classes, "0+0").unless_contradicted() for classes in ([0] * 10, [0] * 5 + [2] * 5))
    for each in (doubted, *doubted.cores):
        assert [each.as_row()[name] for name in ("length_mm", "tumour_length_mm", "tumour_share")] == [2, None, None]
    assert clear.as_row()["tumour_length_mm"] == 0
    assert case_figures([clear, doubted], GLEASON, "benign").slides_measured == 1


def test_a_case_sums_its_cores():
    slides = [strip([0] * 10, "0+0"), strip([1] * 8 + [0] * 2, "3+3"), strip([2] * 2 + [0] * 8, "4+4")]
    case = case_figures(slides, GLEASON, "GG4")
    assert (case.cores_positive, case.cores, case.tumour_length_mm, case.length_mm) == (2, 3, 2, 6)
    assert (case.highest_gleason_score, case.overall_gleason_score, case.overall_grade) == ("4+4", "3+4", "GG2")
    assert (case.percent_pattern_4, case.greatest_tumour_share, case.greatest_tumour_length_mm) == (20, 0.8, 1.6)


def test_a_cases_overall_score_is_never_above_its_highest():
    case = case_figures([strip([2] * 9, "4+4"), strip([1, 1, 3], "3+5")], GLEASON, "GG4")
    assert (case.overall_gleason_score, case.overall_grade) == ("4+4", "GG4")
