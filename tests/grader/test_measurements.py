import numpy as np
import pytest
import shapely

from histograde.grader.measurements import measure
from histograde.scales.builtin import DYSPLASIA, GLEASON

SIDE, MPP, SIDE_MM = 400, 0.5, 0.2


def block(x, y, columns, rows):
    return np.array([(x + i, y + j) for j in range(rows) for i in range(columns)]) * SIDE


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
    return measure(corners[kept], SIDE, MPP, classes[kept], fractions[kept], GLEASON), line.length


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


def test_a_break_joins_but_cores_side_by_side_do_not_and_benign_stretches_are_not_tumour():
    corners = np.vstack([block(0, 4, 30, 3), block(0, 0, 10, 3), block(11, 0, 20, 3), block(50, 9, 1, 1)])
    classes = np.where((corners[:, 1] > 3 * SIDE) & (corners[:, 0] < 5 * SIDE), 1, 0)
    classes[(corners[:, 1] > 3 * SIDE) & np.isin(corners[:, 0] // SIDE, range(15, 30))] = 2
    slide = measure(corners, SIDE, MPP, classes, None, GLEASON)
    assert [core.length_mm for core in slide.cores] == pytest.approx([6, 6, 0.2], abs=0.05)
    assert [core.percent_pattern_4 for core in slide.cores] == [None, 75, None]
    assert slide.cores[1].tiles == tuple(range(90))
    assert slide.tumour_length_mm == pytest.approx(4, abs=0.05)
    assert (slide.as_row()["tissue_mm2"], slide.as_row()["tumour_mm2"]) == (7.24, 2.4)


def test_ready_cut_tiles_give_shares_alone_and_dysplasia_is_not_tumour():
    slide = measure(block(0, 0, 4, 1), SIDE, None, np.arange(4), np.array([1, 0.25, 0.25, 0.5]), DYSPLASIA)
    assert {name: value for name, value in slide.as_row().items() if value is not None} == {"tumour_share": 0.25}
    assert not slide.cores


def test_an_unlabelled_tile_is_not_measured_as_benign():
    with pytest.raises(ValueError, match="Every tile"):
        measure(block(0, 0, 2, 1), SIDE, MPP, np.array([0, -1]), None, GLEASON)
