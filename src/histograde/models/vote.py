"""The voting head classifies tiles, and a scoring rule turns their classes into the slide's grade."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from histograde.models.head import Bags, Head
from histograde.scales.builtin import GLEASON
from histograde.scales.gleason import PATTERNS
from histograde.scales.voting import vote, worst

DRAWS = 1000
_GLEASON_RULES = ("biopsy", "majority")
_SMOOTHING = 0.02  # a vote counts this much for the next grade, its square for the one after, and so on


class TileVote(Head):
    """A TileVote classifies tiles, and gets the grades' probabilities by applying its rule to bootstrap samples.

    A sample draws as many tiles as the slide has, with replacement, and a class for each from its own probabilities.
    Those are first raised to the power `sharpness`, or else a thousand benign tiles, each with a small probability of
    a lesion, would add up to one.
    """

    def __init__(self, width: int, grade_count: int, *, rule: str, min_tiles: int = 1, sharpness: float = 1.0) -> None:
        super().__init__()
        self.grade_count, self.rule, self.min_tiles, self.sharpness = grade_count, rule, min_tiles, sharpness
        self.classifier = nn.Linear(width, len(PATTERNS) if rule in _GLEASON_RULES else grade_count)

    def forward(self, bags: Bags) -> Tensor:
        logits = self.classifier(bags.tiles)
        shares = np.stack([self.grade_shares(logits[own]) for own in bags.membership])
        return torch.from_numpy(np.log(shares)).to(logits)

    def tile_logits(self, tiles: Tensor) -> Tensor:
        return self.classifier(tiles)

    def tile_class_logits(self, tiles: Tensor) -> Tensor:
        return self.classifier(tiles)

    def score_probabilities(self, bags: Bags) -> Tensor | None:
        if self.rule not in _GLEASON_RULES:
            return None
        logits, shares = self.classifier(bags.tiles), np.zeros((len(bags.membership), len(PATTERNS), len(PATTERNS)))
        for bag, own in enumerate(bags.membership):
            primary, secondary = np.searchsorted(PATTERNS, self._voted(logits[own])[1]).T
            np.add.at(shares[bag], (primary, secondary), 1 / DRAWS)
        return torch.from_numpy(shares)

    def grade_shares(self, tile_logits: Tensor) -> NDArray[np.float64]:
        """Return each grade's probability for one slide: its smoothed share of the random draws."""
        grades = np.arange(self.grade_count)
        steps = abs(grades - grades[:, None])
        kernel = _SMOOTHING ** (np.sign(steps) if self.rule == "commonest" else steps)
        shares = np.bincount(self._voted(tile_logits)[0], minlength=len(grades)) @ kernel
        return shares / shares.sum()

    def _voted(self, tile_logits: Tensor) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Return each random draw's grade and, on the Gleason scale, its patterns."""
        mean = (self.sharpness * tile_logits.detach().cpu().double()).softmax(dim=1).mean(dim=0).nan_to_num(1).numpy()
        counts = np.random.default_rng(0).multinomial(len(tile_logits), mean / mean.sum(), DRAWS)
        if self.rule == "worst":
            return worst(counts, self.min_tiles), counts[:, :0]
        if self.rule == "commonest":
            # The fraction that is added gives a tie to the likelier class, and not to the first.
            return (counts + mean / 2).argmax(axis=1), counts[:, :0]
        grades, patterns = vote(counts, GLEASON, "biopsy" if self.rule == "biopsy" else "majority", self.min_tiles)
        assert patterns is not None
        return grades, patterns
