import json

import numpy as np
import pytest
import timm
import torch
import transformers
from safetensors.torch import save_file
from torch.utils.flop_counter import FlopCounterMode

from histograde.encoders.networks import load_network
from histograde.encoders.resolve import first_pass_pin, resolve_encoder
from histograde.encoders.runtime import Hardware, start_runtime
from histograde.encoders.spec import Encoder

SMALL_VIT = {"hidden_size": 32, "num_hidden_layers": 6, "num_attention_heads": 2, "image_size": 64, "patch_size": 8}


def saved(kind, folder):
    """Write a small network with random weights, for 64 px tiles."""
    torch.manual_seed(0)
    if kind in ("vit", "dinov2"):
        config = transformers.AutoConfig.for_model(kind, **SMALL_VIT, intermediate_size=64)
        transformers.AutoModel.from_config(config).save_pretrained(folder)
    else:
        arguments = {"img_size": 64, "patch_size": 8} if kind == "test_vit" else {}
        save_file(timm.create_model(kind, num_classes=0, **arguments).state_dict(), folder / "model.safetensors")
        (folder / "config.json").write_text(json.dumps({"architecture": kind, "model_args": arguments}))
    (folder / "encoder.json").write_text('{"input_px": 64}')
    encoder = resolve_encoder(folder)
    return encoder, Encoder(first_pass_pin(encoder), folder)


def tiles_for(encoder, count):
    side = encoder.pin.recipe.input_px
    return np.random.default_rng(0).integers(256, size=(count, side, side, 3), dtype=np.uint8)


@pytest.mark.parametrize("kind", ["vit", "dinov2", "test_vit", "test_resnet", "test_convnext"])
def test_the_first_pass_does_a_small_share_of_the_arithmetic(kind, tmp_path):
    operations = []
    for encoder in saved(kind, tmp_path):
        network = load_network(encoder)
        with FlopCounterMode(display=False) as counter:
            vectors = network(torch.from_numpy(tiles_for(encoder, 2)))
        operations.append(counter.get_total_flops())
        assert len(vectors) == 2
        assert not torch.equal(*vectors)
    assert operations[1] < operations[0] / 5


def test_a_tile_of_the_first_pass_has_the_same_vector_whatever_its_batch(tmp_path):
    _, first = saved("test_resnet", tmp_path)
    tiles, runtime = tiles_for(first, 23), start_runtime(first, Hardware("cpu", "fp32"))
    expected = load_network(first)(torch.from_numpy(tiles)).numpy()
    np.testing.assert_allclose(list(runtime.encode(tiles)), expected, atol=1e-4)
    np.testing.assert_allclose(list(runtime.encode(tiles[6:7])), expected[6:7], atol=1e-4)
