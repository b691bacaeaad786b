"""Run only the first third of a network's blocks, which with tiles of half the size is the first pass of `--fast`."""

import inspect
import math
from collections import Counter
from typing import Any

import torch
from torch import Tensor, nn

_SHARE_OF_BLOCKS = 1 / 3


class _Reached(Exception):
    """The forward pass has come to the first block that is left out. This holds that block's input."""


class EarlyBlocks(nn.Module):
    """This module describes each picture by the mean and the spread of the activations after a backbone's early blocks.

    The spread is what shows texture, and a few tumour glands in a tile that is otherwise benign.
    """

    def __init__(self, backbone: Any, input_px: int) -> None:
        super().__init__()
        if hasattr(backbone, "set_input_size"):  # timm's transformers
            backbone.set_input_size(img_size=(input_px, input_px))
        blocks = _blocks_of(backbone)
        blocks[math.ceil(_SHARE_OF_BLOCKS * len(blocks))].register_forward_pre_hook(_stop, with_kwargs=True)
        taken = inspect.signature(backbone.forward).parameters
        self.backbone, self._options = backbone, {name: True for name in ["interpolate_pos_encoding"] if name in taken}

    def forward(self, images: Tensor) -> Tensor:
        try:
            self.backbone(images, **self._options)
        except _Reached as reached:
            return _pooled(reached.args[0])
        raise ValueError("its blocks do not run one after another.")


def _blocks_of(backbone: nn.Module) -> list[nn.Module]:
    """Return the modules of the kind that the network's lists of layers repeat most, in order."""
    lists = nn.Sequential, nn.ModuleList, nn.ModuleDict
    listed = [
        block
        for parent in backbone.modules()
        if isinstance(parent, lists)
        for block in parent.children()
        if any(True for _ in block.children()) and not isinstance(block, nn.Sequential | nn.ModuleList)
    ]
    counts = Counter(map(type, listed)).most_common(1)
    if not counts or counts[0][1] < 2:
        raise ValueError("it is not made of repeated blocks.")
    return [block for block in listed if type(block) is counts[0][0]]


def _stop(block: nn.Module, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> None:
    states = (*arguments, *keywords.values())[0]
    raise _Reached(torch.cat(states, dim=1) if isinstance(states, list) else states)  # a DenseNet passes a list


def _pooled(states: Tensor) -> Tensor:
    if states.dim() == 3:
        tokens = nn.functional.layer_norm(states, [int(states.shape[2])])
        return torch.cat([tokens[:, 0], _mean_and_spread(tokens[:, 1:], 1)], dim=1)
    is_channels_last = states.shape[1] == states.shape[2] != states.shape[3]
    return _mean_and_spread(states.flatten(1, 2), 1) if is_channels_last else _mean_and_spread(states.flatten(2), 2)


def _mean_and_spread(states: Tensor, dim: int) -> Tensor:
    mean = states.mean(dim=dim, keepdim=True)
    return torch.cat([mean.squeeze(dim), (states - mean).square().mean(dim=dim).sqrt()], dim=1)
