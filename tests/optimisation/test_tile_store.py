import numpy as np
import pytest

from histograde.execution.errors import SlideError
from histograde.optimisation.tile_store import TileStore


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.setenv("HISTOGRADE_CACHE", str(tmp_path / "cache"))
    with TileStore(32) as store:
        yield store


def test_tiles_come_back_in_any_order_and_damaged_ones_are_named(store):
    tiles = np.random.default_rng(0).integers(256, size=(3, 32, 32, 3), dtype=np.uint8)
    assert store.add(tiles[:2]).all()
    assert np.array_equal(store.batch([1, 0]), tiles[[1, 0]])
    assert store.add([None, tiles[2]]).tolist() == [False, True]
    assert np.array_equal(store.batch(range(len(store))), tiles)


def test_a_slide_that_fails_midway_adds_nothing(store):
    def failing():
        yield np.full((32, 32, 3), 1, np.uint8)
        raise SlideError("cut short")

    with pytest.raises(SlideError):
        store.add(failing())
    assert store.batch([]).shape == (0, 32, 32, 3)
    store.add([np.full((32, 32, 3), 2, np.uint8)])
    assert len(store) == 1
    assert (store.batch([0]) == 2).all()
