"""Turn a user's own torch module into an encoder folder, which holds its traced graph and no code or pickle."""

import copy
import json
from collections.abc import Sequence
from pathlib import Path

import torch
from pydantic import ValidationError
from safetensors.torch import save
from torch import Tensor, nn

from histograde.encoders.graphs import GRAPH_FILE
from histograde.encoders.networks import TileNetwork
from histograde.encoders.openvino_runtime import ConversionError, convert_network
from histograde.encoders.spec import CONFIG_FILE, RECIPE_FILE, Recipe
from histograde.execution.cache import cache_entry, is_cached
from histograde.execution.digests import digest
from histograde.execution.errors import HistogradeError, kind_of
from histograde.execution.files import cache_folder


class _ModuleNetwork(TileNetwork):
    def vectors(self, images: Tensor) -> Tensor:
        vectors = self.backbone(images)
        if not isinstance(vectors, Tensor) or vectors.dim() < 2 or any(size != 1 for size in vectors.shape[2:]):
            found = f"the shape {tuple(vectors.shape)}" if isinstance(vectors, Tensor) else type(vectors).__name__
            raise ValueError(f"it must return one tensor of (tiles, width), and gave {found}. Pool its output")
        return vectors.flatten(1)


def as_encoder(
    module: nn.Module,
    *,
    input_px: int | None = None,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
) -> Path:
    """Return a folder in the cache to give as `encoder=`. It runs `module` on the CPU, and cannot be fine-tuned.

    A timm model states its own input size and normalisation, and so does a module with attributes of these names.

    Args:
        module: A network from (tiles, 3, input_px, input_px) normalised RGB to (tiles, width). It is not changed.
        input_px: The side of a tile, as the network takes it.
        mean: What is taken from each of red, green and blue, on a scale of 0 to 1.
        std: What each is then divided by.
    """
    if not isinstance(module, nn.Module):
        raise HistogradeError(f"The encoder is {kind_of(module)}. Give its name, its folder, or a torch.nn.Module.")
    recipe, name = _recipe(module, {"input_px": input_px, "mean": mean, "std": std}), type(module).__name__
    network = _ModuleNetwork(copy.deepcopy(module).cpu().float(), recipe).eval().requires_grad_(False)
    probe = torch.arange(3 * recipe.input_px**2).remainder(251).byte().view(1, recipe.input_px, recipe.input_px, 3)
    try:
        vectors = network(probe)
    except (RuntimeError, ValueError, TypeError, AssertionError) as error:
        raise HistogradeError(f"{name} cannot encode a tile of {recipe.input_px} px: {error}.") from error
    # The probe's vector tells apart two modules with the same weights, whose `forward` differs.
    tensors = {key: value.contiguous().clone() for key, value in network.state_dict().items()} | {"": vectors}
    folder = cache_folder("modules") / digest(recipe.model_dump_json(), save(tensors))[:32] / name
    if not is_cached(folder):
        with cache_entry(folder) as temporary:
            try:
                convert_network(network, temporary / GRAPH_FILE)
            except ConversionError as error:
                raise HistogradeError(
                    f"{name} cannot be traced, since {error} Run it yourself, and give its features as arrays."
                ) from error
            (temporary / CONFIG_FILE).write_text(json.dumps({"traced_from": name}))
            (temporary / RECIPE_FILE).write_text(recipe.model_dump_json())
    return folder


def _recipe(module: nn.Module, given: dict[str, object]) -> Recipe:
    timm = dict(getattr(module, "pretrained_cfg", None) or {})
    timm["input_px"] = timm.get("input_size", [None])[-1]
    stated = {key: getattr(module, key, timm.get(key)) if value is None else value for key, value in given.items()}
    if absent := [key for key, value in stated.items() if value is None]:
        raise HistogradeError(
            f"{type(module).__name__} does not state its {' or '.join(absent)}. Give "
            "encoder=histograde.as_encoder(module, input_px=224, mean=(r, g, b), std=(r, g, b)), with its own values."
        )
    try:
        return Recipe.model_validate(stated)
    except ValidationError as error:
        first = error.errors()[0]
        raise HistogradeError(f"The encoder has a bad {first['loc'][0]}: {first['msg']}.") from error
