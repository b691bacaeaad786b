"""Build an encoder as a torch module, from raw tiles to vectors."""

import json
import pickle
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from histograde.encoders.spec import CONFIG_FILE, Encoder, Recipe, network_files
from histograde.execution.errors import HistogradeError


class TileNetwork(nn.Module):
    """A TileNetwork maps (tiles, px, px, 3) uint8 to (tiles, width) floats. It normalises the tiles itself."""

    scale: Tensor
    shift: Tensor

    def __init__(self, backbone: nn.Module, recipe: Recipe) -> None:
        super().__init__()
        self.backbone, self.recipe = backbone, recipe
        mean, std = (torch.tensor(colour).view(1, 3, 1, 1) for colour in (recipe.mean, recipe.std))
        self.register_buffer("scale", 1 / (255 * std), persistent=False)
        self.register_buffer("shift", -mean / std, persistent=False)

    def forward(self, tiles: Tensor) -> Tensor:
        return self.vectors(tiles.permute(0, 3, 1, 2).float() * self.scale + self.shift)

    def vectors(self, images: Tensor) -> Tensor:
        raise NotImplementedError

    def pooled(self, tokens: Tensor) -> Tensor:
        if self.recipe.pooling == "class+mean":
            return torch.cat([tokens[:, 0], tokens[:, self.recipe.first_patch_token :].mean(dim=1)], dim=1)
        return tokens[:, 0]


class TimmNetwork(TileNetwork):
    backbone: Any

    def vectors(self, images: Tensor) -> Tensor:
        if self.recipe.pooling != "own":
            return self.pooled(self.backbone.forward_features(images))
        output = self.backbone(images)
        return self.pooled(output) if output.dim() == 3 else output


class TransformersNetwork(TileNetwork):
    def __init__(self, backbone: nn.Module, recipe: Recipe) -> None:
        super().__init__(backbone, recipe)
        names = [name for name, _ in backbone.named_parameters()]
        self.has_class_token = any("cls_token" in name or "class_embedding" in name for name in names)

    def vectors(self, images: Tensor) -> Tensor:
        # Not `pooler_output`: many checkpoints leave the pooler out, and it is then random.
        states = self.backbone(pixel_values=images).last_hidden_state
        if states.dim() == 4:
            return states.mean(dim=(2, 3))
        return self.pooled(states) if self.has_class_token else states.mean(dim=1)


def load_network(encoder: Encoder) -> TileNetwork:
    """Build the network in evaluation mode, on the CPU. Weights that do not fill the architecture are refused."""
    config, recipe = json.loads((encoder.folder / CONFIG_FILE).read_bytes()), encoder.pin.recipe
    try:
        with torch.random.fork_rng(devices=[]):
            if "architecture" in config:
                network: TileNetwork = TimmNetwork(_timm_backbone(encoder, config), recipe)
            else:
                network = TransformersNetwork(_transformers_backbone(encoder), recipe)
        with torch.no_grad():
            network.eval()(torch.zeros(1, recipe.input_px, recipe.input_px, 3, dtype=torch.uint8))
    except (RuntimeError, ValueError, TypeError, AssertionError, AttributeError, OSError, SafetensorError) as error:
        detail = " ".join(str(error).split())[:300]
        raise HistogradeError(f"{encoder.pin.name} cannot be loaded as an image encoder: {detail}") from error
    return network.requires_grad_(False)


def build_timm(config: dict[str, Any], recipe: Recipe) -> Any:
    import timm

    arguments = {**config.get("model_args", {}), **recipe.arguments, "num_classes": 0}
    if isinstance(arguments.get("mlp_layer"), str):
        arguments["mlp_layer"] = getattr(timm.layers, arguments["mlp_layer"])
    return timm.create_model(config["architecture"], pretrained=False, **arguments)


def _timm_backbone(encoder: Encoder, config: dict[str, Any]) -> nn.Module:
    backbone = build_timm(config, encoder.pin.recipe)
    weights: dict[str, Tensor] = {}
    for path in network_files(encoder.folder):
        if path.suffix == ".safetensors":
            weights |= load_file(path)
    fit = backbone.load_state_dict(weights, strict=False)
    classifiers = backbone.pretrained_cfg.get("classifier") or ()
    heads = ("head", *([classifiers] if isinstance(classifiers, str) else classifiers))
    # A left-over layer, such as a layer scale that the architecture was built without, changes the vectors too.
    _refuse_misfit(fit.missing_keys, [key for key in fit.unexpected_keys if not key.startswith(heads)])
    return backbone


def _transformers_backbone(encoder: Encoder) -> nn.Module:
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    backbone, fit = transformers.AutoModel.from_pretrained(
        encoder.folder, local_files_only=True, trust_remote_code=False, dtype=torch.float32, output_loading_info=True
    )
    _refuse_misfit([key for key in fit["missing_keys"] if "pooler" not in key and "mask_token" not in key], [])
    if hasattr(backbone.config, "mask_ratio"):  # a masked autoencoder would otherwise hide patches at random
        backbone.config.mask_ratio = 0.0
    return getattr(backbone, "vision_model", backbone)


def _refuse_misfit(missing: list[str], left_over: list[str]) -> None:
    if missing:
        raise ValueError(f"its weights lack {len(missing)} of the architecture's, such as {min(missing)}.")
    if left_over:
        raise ValueError(f"the architecture has no place for {len(left_over)} of its weights, such as {left_over[0]}.")


def copy_as_safetensors(source: Path, target: Path) -> None:
    """Rewrite a state dict, without running any code that a pickle may hold."""
    try:
        safe = source.suffix.lower() == ".safetensors"
        state: Any = load_file(source) if safe else torch.load(source, map_location="cpu", weights_only=True)
        state = state.get("state_dict", state)
        tensors = {name.removeprefix("module."): tensor.contiguous().clone() for name, tensor in state.items()}
    except (pickle.UnpicklingError, RuntimeError, EOFError, AttributeError, KeyError, SafetensorError) as error:
        raise HistogradeError(f"{source} is not a plain state dict. Save the weights alone, as safetensors.") from error
    save_file(tensors, target)
