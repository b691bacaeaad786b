from itertools import combinations

import cv2
import numpy as np
import pytest

from histograde.reports.heatmap import grade_colours, grade_map
from histograde.reports.pictures import picture_path, read_slide_pixels, write_pictures
from histograde.reports.record import TileRecord
from histograde.slides.formats.images import read_image
from histograde.slides.overview import Overview
from histograde.slides.sources import SlideSource
from histograde.synthetic.pyramid import write_pyramid

SIDE = 373
# Machado, Oliveira and Fernandes (2009), at full severity, on linear RGB.
VISIONS = {
    "usual": np.eye(3),
    "protan": [[0.152, 1.053, -0.205], [0.115, 0.786, 0.099], [-0.004, -0.048, 1.052]],
    "deutan": [[0.367, 0.861, -0.228], [0.280, 0.673, 0.047], [-0.012, 0.043, 0.969]],
    "tritan": [[1.256, -0.077, -0.179], [-0.078, 0.931, 0.148], [0.005, 0.691, 0.304]],
}


def record(corners, probabilities, **more):
    probabilities = np.array(probabilities, float)
    classes = tuple("abcdef"[: probabilities.shape[1]])
    return TileRecord(np.array(corners), SIDE, 0.5, classes, probabilities, None, np.array([0]), **more)


def box_of(mask):
    x, y, width, height = cv2.boundingRect(mask.astype(np.uint8))
    return np.array([x, y, x + width, y + height])


@pytest.mark.parametrize(("width", "height", "name"), [(5003, 2671, "odd.tiff"), (1237, 4501, "odd.png")])
def test_the_paint_lies_on_a_marker_in_the_far_corner_of_an_odd_sized_slide(tmp_path, width, height, name):
    """Drift from a rounded scale grows with the distance from the origin, so it is greatest here."""
    x, y = width - SIDE - 29, height - SIDE - 17
    pixels = np.full((height, width, 3), 240, np.uint8)
    pixels[y : y + SIDE, x : x + SIDE] = 60
    if name.endswith(".tiff"):
        write_pyramid(tmp_path / name, pixels, 0.5)
    else:
        cv2.imwrite(str(tmp_path / name), pixels)

    tiles = record([(0, 0), (x, y)], [(1, 0), (0, 1)])
    write_pictures(tmp_path, "odd", tiles, read_slide_pixels(SlideSource("odd", tmp_path / name, "file"), tiles))

    marker = box_of(read_image(picture_path(tmp_path, "thumbnails", "odd")).max(axis=2) < 150)
    heatmap = read_image(picture_path(tmp_path, "heatmaps", "odd")).astype(int)
    paint = box_of(heatmap[..., 0] - heatmap[..., 2] > 40)
    assert np.abs(paint - marker).max() <= 1
    assert np.abs(paint - np.array([x, y, x + SIDE, y + SIDE]) / 4).max() <= 1


def test_a_tile_spread_over_the_cancer_grades_is_not_painted_benign_unless_that_was_its_vote():
    spread = [(0.4, 0.25, 0.35)]
    assert record([(0, 0)], spread).calls.tolist() == [2]
    assert record([(0, 0)], spread, votes=True).calls.tolist() == [0]


def test_a_lone_cancer_tile_shows_where_many_tiles_share_a_pixel():
    tiles = record([(0, 0), (SIDE, 0), (0, SIDE)], [(0, 1), (1, 0), (1, 0)])
    red, _, blue = grade_map(Overview(np.full((2, 2, 3), 255, np.uint8), 4096, 0), tiles)[0, 0]
    assert red > blue


@pytest.mark.parametrize("vision", VISIONS)
@pytest.mark.parametrize("count", [2, 4, 6])
def test_colour_blind_readers_can_tell_the_grades_apart(vision, count):
    linear = (grade_colours(count) / 255) ** 2.2
    seen = (linear @ np.transpose(VISIONS[vision])).clip(0, 1) ** (1 / 2.2)
    lab = cv2.cvtColor(seen[None].astype(np.float32), cv2.COLOR_RGB2Lab)[0]
    assert min(np.linalg.norm(a - b) for a, b in combinations(lab, 2)) > 20


def test_a_tile_has_one_colour_whatever_else_is_on_its_slide():
    """A scale stretched to each slide would leave a slide that is all cancer looking cold."""
    white = Overview(np.full((1, 2, 3), 255, np.uint8), SIDE, 0)
    sure, unsure, benign = (0.05, 0.95), (0.4, 0.6), (1, 0)

    def colour(tile, beside):
        return grade_map(white, record([(0, 0), (SIDE, 0)], [tile, beside]))[0, 0].tolist()

    for tile in sure, unsure:
        assert colour(tile, sure) == colour(tile, unsure) == colour(tile, benign)
    assert colour(sure, sure)[2] < colour(unsure, unsure)[2] < 200


def test_the_heatmap_of_the_largest_slide_is_small(tmp_path):
    write_pictures(tmp_path, "vast", record([(0, 0), (250_000 - SIDE, 125_000 - SIDE)], [(1, 0), (0, 1)]), None)
    heatmap = read_image(picture_path(tmp_path, "heatmaps", "vast"))
    assert heatmap.shape == (511, 1021, 3)
    assert heatmap[-2:, -2:].min() < 200


def test_the_heatmap_over_a_slides_pixels_is_capped_too(tmp_path):
    write_pyramid(tmp_path / "long.tiff", np.full((400, 20_000, 3), 240, np.uint8), 0.5)
    tiles = record([(0, 0)], [(0, 1)])
    write_pictures(
        tmp_path, "long", tiles, read_slide_pixels(SlideSource("long", tmp_path / "long.tiff", "file"), tiles)
    )
    assert 1024 <= read_image(picture_path(tmp_path, "heatmaps", "long")).shape[1] <= 2048
