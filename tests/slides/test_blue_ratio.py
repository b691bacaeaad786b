import numpy as np
import pytest

from histograde.slides.blue_ratio import blue_ratio, bluest


def test_it_follows_the_formula():
    tile = np.full((224, 224, 3), (202, 102, 250), np.uint8)
    assert blue_ratio(tile) == pytest.approx(25000 / 305 * 256 / 555)


def test_nuclei_beat_stroma_pen_and_ink():
    tiles = np.full((5, 112, 112, 3), (230, 160, 200), np.uint8)
    tiles[1, :60] = (110, 60, 150)
    tiles[2, :100] = (20, 60, 170)
    tiles[3, 30:80, 30:80] = (10, 10, 30)
    tiles[4] = 255
    assert np.argsort([-blue_ratio(tile) for tile in tiles]).tolist() == [1, 0, 3, 2, 4]


def test_bluest_keeps_the_tiles_order_within_its_limits():
    assert bluest([1, 8, 0, 0, 9, 0, 0, 0, 0, 0]).tolist() == [1, 4]
    assert bluest([1, 2]).tolist() == [1]
    assert bluest(np.arange(9000)).tolist() == list(range(8500, 9000))
