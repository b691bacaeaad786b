import json
import logging
from collections import Counter

import numpy as np
import openvino as ov
import pytest
import timm
import torch
from safetensors.torch import save_file

from histograde.encoders import int8_convolutions
from histograde.encoders.graphs import GRAPH_FILE
from histograde.encoders.int8 import quantise
from histograde.encoders.openvino_runtime import OpenVinoRuntime
from histograde.encoders.resolve import resolve_encoder

TILES = np.random.default_rng(0).integers(256, size=(8, 32, 32, 3), dtype=np.uint8)


@pytest.fixture
def transformer(tmp_path):
    pytest.importorskip("nncf")
    torch.manual_seed(0)
    arguments = {"img_size": 32, "patch_size": 8, "depth": 1}
    save_file(timm.create_model("test_vit", num_classes=0, **arguments).state_dict(), tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_text(json.dumps({"architecture": "test_vit", "model_args": arguments}))
    (tmp_path / "encoder.json").write_text('{"input_px": 32}')
    return resolve_encoder(tmp_path)


def test_a_transformer_in_int8_keeps_its_attention_and_patch_embedding_in_floats(transformer, tmp_path, request):
    logging.getLogger("nncf").addHandler(handler := logging.NullHandler())
    request.addfinalizer(lambda: logging.getLogger("nncf").removeHandler(handler))
    quantise(transformer, list(TILES), tmp_path / "int8")
    assert handler.level == logging.NOTSET  # so that a handler shared with histograde's log still shows warnings
    layers = ov.Core().read_model(tmp_path / "int8" / GRAPH_FILE).get_ops()
    quantised = {
        layer.get_type_name()
        for layer in layers
        if any(each.get_node().get_type_name() == "FakeQuantize" for each in layer.input_values())
    }
    assert "MatMul" in quantised
    assert not quantised & {"Convolution", "ScaledDotProductAttention"}


def test_linear_layers_as_convolutions_give_the_same_vectors(transformer, tmp_path, monkeypatch):
    quantise(transformer, list(TILES), tmp_path / "int8")
    vectors, kinds = {}, {}
    for slow in False, True:
        monkeypatch.setattr(int8_convolutions, "_is_slow", lambda layer, slow=slow: slow)
        graph = int8_convolutions.with_fast_int8_layers(ov.Core().read_model(tmp_path / "int8" / GRAPH_FILE))
        kinds[slow] = Counter(layer.get_type_name() for layer in graph.get_ops())
        vectors[slow] = np.stack(list(OpenVinoRuntime(tmp_path / "int8", "int8").encode(TILES)))
    assert kinds[True]["Convolution"] - kinds[False]["Convolution"] == kinds[False]["MatMul"] == 4
    between_tiles = vectors[False].std(axis=0).mean()
    assert np.abs(vectors[True] - vectors[False]).mean() < 0.1 * between_tiles
