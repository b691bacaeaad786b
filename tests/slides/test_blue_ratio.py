import numpy as np
import pytest
from PIL import Image

from histograde.slides.blue_ratio import blue_ratio, blue_ratios, bluest
from histograde.slides.images import ImageSlide


def test_the_formula_does_not_overflow():
    assert blue_ratio(np.full((2, 2, 3), (200, 100, 250), np.uint8)) == pytest.approx(25000 / 301 * 256 / 551)


def test_nuclei_beat_stroma_pen_and_ink(tmp_path):
    tiles = np.full((5, 112, 112, 3), (230, 160, 200), np.uint8)
    tiles[1, :60] = (110, 60, 150)
    tiles[2, :100] = (20, 60, 170)
    tiles[3, 30:80, 30:80] = (10, 10, 30)
    tiles[4] = 255
    assert blue_ratio(tiles[2]) > blue_ratio(tiles[1]) < blue_ratio(tiles[3])
    Image.fromarray(np.hstack(tiles)).save(tmp_path / "a.png")
    ratios = blue_ratios(ImageSlide(tmp_path / "a.png"), np.array([(112 * i, 0) for i in range(5)]), 112)
    assert np.argsort(-ratios).tolist() == [1, 0, 3, 2, 4]


def test_bluest_keeps_the_tiles_order_within_its_limits():
    assert bluest([1, 8, 0, 0, 9, 0, 0, 0, 0, 0]).tolist() == [1, 4]
    assert bluest([1, 2]).tolist() == [1]
    assert bluest(np.arange(9000)).tolist() == list(range(8500, 9000))
