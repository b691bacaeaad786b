"""Wrap a researcher's own MIL network as a head. A grader stores its weights and name, and never its code."""

import re
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from histograde.execution.digests import digest
from histograde.execution.errors import HistogradeError, kind_of
from histograde.models.catalogue import HEADS, MIL_HEADS, OWN_PREFIX, HeadSpec
from histograde.models.head import Bags
from histograde.models.mil import MilHead

HeadClass = Callable[[int, int], nn.Module]

_CONTRACT = (
    "Give a class that is built as Head(width, grade_count), and whose forward maps one bag's (tiles, width) features "
    "to its (grade_count,) logits, or to a pair of those and the tiles' attention weights."
)
_PROBE_TILES = 7


class OwnHead(MilHead):
    """An OwnHead runs the user's network on one bag at a time. It predicts grades, not Gleason patterns."""

    def __init__(self, width: int, grade_count: int, *, build: HeadClass, patterns: bool = False) -> None:
        super().__init__(grade_count, patterns=False)
        self._width, self._grade_count, self._saved_probe = width, grade_count, torch.zeros(grade_count)
        try:
            self.network = build(width, grade_count)
            self.get_extra_state()
        except (TypeError, RuntimeError, ValueError, AttributeError, IndexError) as error:
            raise HistogradeError(f"Your head cannot be used: {error}. {_CONTRACT}") from error
        self.register_load_state_dict_post_hook(_check_probe)

    def outputs(self, bags: Bags) -> Tensor:
        return torch.stack([self._run(tiles)[0] for tiles in bags.tiles.split(bags.sizes.tolist())])

    def tile_outputs(self, tiles: Tensor) -> Tensor:
        return torch.stack([self._run(tile)[0] for tile in tiles.split(1)])

    def attention(self, tiles: Tensor) -> Tensor | None:
        weights = self._run(tiles)[1]
        if weights is None or weights.numel() != len(tiles):
            return None
        weights = weights.flatten()
        return weights.softmax(dim=0) if weights.min() < 0 or not weights.any() else weights / weights.sum()

    @torch.no_grad()
    def get_extra_state(self) -> Tensor:
        """Return the logits of a fixed bag. They are saved with the weights, to tell this code from any other."""
        tiles = torch.arange(
            _PROBE_TILES * self._width, device=next(self.network.parameters(), self._saved_probe).device
        )
        was_training = self.training
        logits = self.eval()._run(tiles.view(_PROBE_TILES, -1).float().sin())[0]
        self.train(was_training)
        return logits.clone()

    def set_extra_state(self, state: Any) -> None:
        self._saved_probe = state

    def _run(self, tiles: Tensor) -> tuple[Tensor, Tensor | None]:
        output = self.network(tiles)
        logits, attention = output if isinstance(output, tuple | list) else (output, None)
        return logits.reshape(self._grade_count), attention


def register_head(build: HeadClass, name: str | None = None) -> str:
    """Let graders in this process build the head, and return its name, which changes when its layers or code do."""
    if not callable(build):
        raise HistogradeError(f"The head is {kind_of(build)}, not a method's name or a class. {_CONTRACT}")
    if isinstance(build, nn.Module):
        raise HistogradeError(f"The head is a {type(build).__name__} object, and each fold needs its own. {_CONTRACT}")
    if name is None:
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)
            head = OwnHead(768, 4, build=build)
        if not list(head.parameters()):
            raise HistogradeError(f"Your head has no weights to train. {_CONTRACT}")
        title = re.sub("[^a-z0-9]", "", type(head.network).__name__.lower())
        name = f"{OWN_PREFIX}{title}-{digest(repr(head), repr(head.get_extra_state().tolist()))[:4]}"
    HEADS[name] = MIL_HEADS[name] = HeadSpec("own_head:OwnHead", {"build": build})
    return name


def _check_probe(head: OwnHead, _: object) -> None:
    found, saved = head.get_extra_state().cpu(), head._saved_probe.cpu()
    if not torch.allclose(found, saved, rtol=0.02, atol=0.02, equal_nan=True):
        raise HistogradeError(
            "With the grader's weights, this head gives other logits than the one that was trained. Give the same "
            "class, unchanged, and let it draw no random numbers in evaluation mode."
        )
