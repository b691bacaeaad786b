import pytest
from features.made import TILE_UM

from histograde.features.configure import new_embedder


@pytest.fixture
def embedder_of(tiny_encoder):
    def make(sources=(), **options):
        usual = {"encoder": tiny_encoder, "tile_um": None, "min_tissue": None, "device": "cpu", "precision": "fp32"}
        return new_embedder(sources, default_tile_um=TILE_UM, **usual | options)

    return make
