import json
import logging

import numpy as np
import openvino as ov
import pytest
import timm
import torch
from safetensors.torch import save_file

from histograde.encoders.graphs import GRAPH_FILE
from histograde.encoders.resolve import resolve_encoder


def test_a_transformer_in_int8_keeps_its_attention_and_patch_embedding_in_floats(tmp_path, request):
    pytest.importorskip("nncf")
    from histograde.encoders.int8 import quantise

    torch.manual_seed(0)
    arguments = {"img_size": 32, "patch_size": 8, "depth": 1}
    save_file(timm.create_model("test_vit", num_classes=0, **arguments).state_dict(), tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_text(json.dumps({"architecture": "test_vit", "model_args": arguments}))
    (tmp_path / "encoder.json").write_text('{"input_px": 32}')
    tiles = np.random.default_rng(0).integers(256, size=(8, 32, 32, 3), dtype=np.uint8)
    logging.getLogger("nncf").addHandler(handler := logging.NullHandler())
    request.addfinalizer(lambda: logging.getLogger("nncf").removeHandler(handler))
    quantise(resolve_encoder(tmp_path), list(tiles), tmp_path / "int8")
    assert handler.level == logging.NOTSET  # so that a handler shared with histograde's log still shows warnings
    layers = ov.Core().read_model(tmp_path / "int8" / GRAPH_FILE).get_ops()
    quantised = {
        layer.get_type_name()
        for layer in layers
        if any(each.get_node().get_type_name() == "FakeQuantize" for each in layer.input_values())
    }
    assert "MatMul" in quantised
    assert not quantised & {"Convolution", "ScaledDotProductAttention"}
