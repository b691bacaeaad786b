import numpy as np
import pytest
from PIL import Image

from histograde.execution.errors import SlideError
from histograde.optimisation.tile_store import TileStore
from histograde.slides.discovery import source_at


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.setenv("HISTOGRADE_CACHE", str(tmp_path / "cache"))
    with TileStore(32) as store:
        yield store


def test_tiles_come_back_in_any_order_and_damaged_ones_are_named(store, tmp_path):
    pixels = np.random.default_rng(0).integers(256, size=(64, 96, 3), dtype=np.uint8)
    Image.fromarray(pixels).save(tmp_path / "core.png")
    Image.new("RGB", (50, 50), (9, 8, 7)).save(tmp_path / "tile.png")
    (tmp_path / "broken.png").write_bytes(b"no image")

    assert store.add_slide(source_at(tmp_path / "core.png"), np.array([[0, 0], [64, 32]]), 32).all()
    assert np.array_equal(store.batch([1, 0]), [pixels[32:, 64:], pixels[:32, :32]])
    assert store.add_files([tmp_path / "broken.png", tmp_path / "tile.png"]).tolist() == [False, True]
    assert len(store) == 3
    assert (store.batch([2]).numpy() == (9, 8, 7)).all()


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
