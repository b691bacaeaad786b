import huggingface_hub
import pytest
import torch

from histograde.encoders.networks import load_network
from histograde.encoders.resolve import resolve_encoder
from histograde.encoders.trainable import encode_images, load_trainable, random_encoder, save_trained, vector_width
from histograde.optimisation.augment import as_images


@pytest.fixture(autouse=True)
def offline(tmp_path, monkeypatch):
    monkeypatch.setenv("HISTOGRADE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_, **__: pytest.fail("It asked the hub."))


def tiny_transformer(folder):
    import transformers

    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 32, "patch_size": 16}
    transformers.ViTModel(transformers.ViTConfig(intermediate_size=16, **sizes)).save_pretrained(folder)
    return folder


def test_the_seed_decides_the_fresh_weights(tmp_path, monkeypatch):
    first, other = (random_encoder("test_resnet", seed).pin.fingerprint for seed in (0, 1))
    monkeypatch.setenv("HISTOGRADE_CACHE", str(tmp_path / "another"))
    assert other != first == random_encoder("test_resnet", 0).pin.fingerprint


def test_a_timm_preset_needs_no_download():
    assert vector_width(load_trainable(random_encoder("densenet121", 0), 32)) == 1024


@pytest.mark.parametrize("library", ["timm", "transformers"])
def test_a_trained_network_is_read_back_with_the_same_vectors(library, tmp_path):
    start = random_encoder("test_resnet" if library == "timm" else tiny_transformer(tmp_path / "vit"), 0)
    network = load_trainable(start, input_px=32).to(memory_format=torch.channels_last)
    tiles = torch.randint(256, (4, 32, 32, 3), dtype=torch.uint8)
    encode_images(network, as_images(tiles, "cpu"))[:, 0].sum().backward()
    torch.optim.SGD(network.parameters(), lr=0.01).step()

    saved = save_trained(network, start, tmp_path / "trained")

    assert sorted(path.name for path in saved.folder.iterdir()) == ["config.json", "encoder.json", "model.safetensors"]
    assert resolve_encoder(saved.folder).pin.recipe.input_px == 32
    vectors = load_network(saved)(tiles)
    assert torch.allclose(vectors, encode_images(network.eval(), as_images(tiles, "cpu")), atol=1e-4)
    assert not torch.allclose(vectors, load_network(start)(tiles), atol=1e-4)
