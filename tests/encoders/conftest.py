import pytest
import timm
from encoders.cards import CARDS, randomise, shrunk
from huggingface_hub import constants

from histograde.encoders.presets import PRESETS

REVISION = "1" * 40


@pytest.fixture
def hub_cache(tmp_path, monkeypatch):
    """An empty cache of the hub's client."""
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    return tmp_path / "hub"


@pytest.fixture
def publish(hub_cache, monkeypatch):
    """Put a small, random copy of a named model in the hub's cache. Return its card's network, and its folder."""
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(timm, "create_model", shrunk(timm.create_model))

    def put(name):
        root = hub_cache / f"models--{PRESETS[name].hub_id.replace('/', '--')}"
        (folder := root / "snapshots" / REVISION).mkdir(parents=True)
        (root / "refs").mkdir()
        (root / "refs" / "main").write_text(REVISION)
        model = randomise(CARDS[name].publish(folder))
        CARDS[name].save(model, folder)
        return model, folder

    return put
