"""Run a grader's networks on one bag, and average their outputs."""

from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from histograde.confidence.novelty import Familiar
from histograde.confidence.stacking import stack
from histograde.evaluation.metrics import Floats, Integers
from histograde.features.bag import Bag
from histograde.grader.evidence import EnsembleOutput, Evidence
from histograde.grader.measurements import ClassifiedTiles
from histograde.grader.settings import GraderSettings
from histograde.grader.tile_patterns import TilePatternModel
from histograde.models.catalogue import HEADS
from histograde.models.head import Bags, Head
from histograde.models.standardise import Standardiser
from histograde.models.topk import TopK


class Ensemble(nn.Module):
    centre: Tensor
    whitening: Tensor
    grade_means: Tensor

    def __init__(self, settings: GraderSettings) -> None:
        """Build the untrained networks that `settings` describes, for `load_state_dict` to fill."""
        super().__init__()
        width, grade_count = settings.width, len(settings.scale.grades)
        self.standardiser, self.stacking = Standardiser(width), settings.stacking
        with torch.random.fork_rng(devices=[]):
            self.members = nn.ModuleList(
                nn.ModuleList(HEADS[member.head](width, grade_count, **member.options) for _ in range(member.folds))
                for member in settings.members
            )
            self.focus = nn.ModuleList(TopK(width, 2) for _ in range(settings.focus_folds))
            self.lesion = nn.ModuleList(TopK(width, 2) for _ in range(settings.lesion_folds))
        class_count = len(settings.scale.tile_classes)
        self.tile_patterns = TilePatternModel(width, class_count) if settings.tile_patterns else None
        self.register_buffer("centre", torch.zeros(width))
        self.register_buffer("whitening", torch.zeros(width, width))
        if settings.grade_means:
            self.register_buffer("grade_means", torch.zeros(grade_count, width))

    @torch.no_grad()
    def predict(self, features: Floats, seen: Integers | None = None) -> EnsembleOutput:
        """Average all heads' outputs. The grading heads see only the tiles at `seen`, if that is given."""
        self.eval()
        tiles, heads = self.standardiser(torch.from_numpy(features)), self._heads()
        whole = Bags.of([tiles])
        bag = whole if seen is None else Bags.of([tiles[seen]])
        checks = [[cast(TopK, head) for head in check] for check in (self.focus, self.lesion)]
        cancer, lesion = (float(_mean([head(whole)[0, 1] for head in own])) if own else np.nan for own in checks)
        by_tile = [_mean([head.tile_logits(tiles)[:, 1] for head in own]) if own else None for own in checks]
        pairs = [each[0] for head in heads if (each := head.score_probabilities(bag)) is not None]
        attention = None
        if weights := [each for head in heads if (each := head.attention(bag.tiles)) is not None]:
            attention = np.zeros(len(tiles))
            attention[slice(None) if seen is None else seen] = _mean(weights)
        return EnsembleOutput(
            probabilities=self._joined([head(bag)[0].softmax(dim=0) for head in heads]),
            pattern_pairs=_mean(pairs) if pairs else None,
            cancer=cancer,
            lesion=lesion,
            novelty=Familiar(self.centre.numpy(), self.whitening.numpy()).novelty(tiles.numpy()),
            evidence=Evidence(
                probabilities=self._joined([head.tile_logits(tiles).softmax(dim=1) for head in heads]),
                cancer=by_tile[0],
                attention=attention,
                lesion=by_tile[1],
            ),
        )

    @torch.no_grad()
    def tile_classes(self, features: Floats) -> Floats | None:
        """Return (tiles, tile classes) probabilities, or None if no head classifies tiles."""
        self.eval()
        tiles = self.standardiser(torch.from_numpy(features))
        logits = [each for head in self._heads() if (each := head.tile_class_logits(tiles)) is not None]
        return _mean([each.softmax(dim=1) for each in logits]) if logits else None

    def classified_tiles(self, bag: Bag) -> ClassifiedTiles | None:
        """Return the tiles as the classifier for measurements sees them, if there is one and they have places."""
        if self.tile_patterns is None or not bag.on_slide:
            return None
        return self.tile_patterns.classify(self.standardiser(torch.from_numpy(bag.features)), bag)

    def _joined(self, probabilities: list[Tensor]) -> Floats:
        """Join the probabilities of `_heads`: stack the members within each fold, if they are stacked, then average."""
        if not self.stacking:
            return _mean(probabilities)
        by_member = torch.stack(probabilities).double().unflatten(0, (len(self.stacking), -1))
        return stack(by_member.numpy(), self.stacking).mean(axis=0)

    def _heads(self) -> list[Head]:
        return [cast(Head, head) for member in self.members for head in cast(nn.ModuleList, member)]


def _mean(tensors: list[Tensor]) -> Floats:
    return torch.stack(tensors).double().mean(dim=0).numpy()
