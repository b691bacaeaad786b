"""Define what a MIL head's last layer stands for: the grades, or a primary and a secondary Gleason pattern."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Self

import torch
from torch import Tensor, nn

from histograde.execution.errors import HistogradeError
from histograde.scales.gleason import PATTERNS, USUAL_SCORES, Patterns, grade_group, scores_in_group

_PAIRS = list(product(PATTERNS, repeat=2))
_SCORES = [(primary or secondary, secondary or primary) for primary, secondary in _PAIRS]  # cancer fills both


@dataclass(frozen=True)
class Targets:
    """Targets hold the labels of some slides."""

    grades: Tensor  # (slides,)
    true_outputs: Tensor  # (slides, outputs); none is true where the label leaves the patterns open

    def of(self, slides: list[int]) -> Self:
        return type(self)(self.grades[slides], self.true_outputs[slides])


class GradeOutputs(nn.Module):
    """This layout has one output for each grade."""

    lesions: Tensor  # the outputs that do not stand for the mildest grade; all of them, for unordered classes

    def __init__(self, count: int, ordered: bool = True) -> None:
        super().__init__()
        self.count, self.ordered = count, ordered
        self.register_buffer("lesions", torch.arange(1 if ordered else 0, count), persistent=False)

    def grade_logits(self, outputs: Tensor) -> Tensor:
        return outputs

    def tile_class_logits(self, outputs: Tensor) -> Tensor:
        return outputs

    def score_probabilities(self, outputs: Tensor) -> Tensor | None:
        return None

    def targets(self, grades: Tensor, patterns: Sequence[Patterns | None]) -> Targets:
        return Targets(grades, nn.functional.one_hot(grades, self.count).bool())

    def loss(self, outputs: Tensor, targets: Targets, grade_loss: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
        return grade_loss(self.grade_logits(outputs), targets.grades)


class PatternOutputs(GradeOutputs):
    """This layout has four outputs for the primary pattern, then four for the secondary: benign, 3, 4, 5."""

    group_holds: Tensor  # (grade groups, pairs)
    score_of_pair: Tensor  # (pairs, pairs)

    def __init__(self, grade_count: int) -> None:
        if grade_count != len(USUAL_SCORES):
            raise HistogradeError(f"Gleason patterns give six grades, not {grade_count}. Use the gleason scale.")
        super().__init__(2 * len(PATTERNS))
        self.lesions = torch.tensor(PATTERNS * 2).nonzero()[:, 0]
        groups = torch.tensor([grade_group(*score) for score in _SCORES])
        scores = torch.tensor([[score == pair for pair in _PAIRS] for score in _SCORES])
        self.register_buffer("group_holds", torch.arange(grade_count)[:, None] == groups, persistent=False)
        self.register_buffer("score_of_pair", scores.float(), persistent=False)

    def grade_logits(self, outputs: Tensor) -> Tensor:
        """Return the grade groups' logits, unnormalised, since the cost-sensitive loss needs risks of either sign."""
        return torch.where(self.group_holds, _pair_logits(outputs)[:, None], -torch.inf).logsumexp(dim=2)

    def tile_class_logits(self, outputs: Tensor) -> Tensor:
        """Add the primary and secondary outputs, since a tile holds one pattern, which is both."""
        return outputs.unflatten(1, (2, -1)).sum(dim=1)

    def score_probabilities(self, outputs: Tensor) -> Tensor:
        return (_pair_logits(outputs).softmax(dim=1) @ self.score_of_pair).unflatten(1, (len(PATTERNS), -1))

    def targets(self, grades: Tensor, patterns: Sequence[Patterns | None]) -> Targets:
        rows = []
        for grade, pair in zip(grades.tolist(), patterns, strict=True):
            if pair and grade_group(*pair) != grade:
                raise HistogradeError(f"A slide is scored {pair[0]}+{pair[1]} but has grade group {grade}. Mend one.")
            scores = [pair] if pair else scores_in_group(grade)
            rows.append([len(scores) == 1 and known == pattern for known in scores[0] for pattern in PATTERNS])
        return Targets(grades, torch.tensor(rows, device=grades.device))

    def loss(self, outputs: Tensor, targets: Targets, grade_loss: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
        """Return the grade's loss, plus -ln P(pair | grade) where the pair of patterns is known.

        With cross-entropy as the grade's loss, that is the sum of the two patterns' cross-entropies. With any other,
        the second term still teaches the head 4+4 from 3+5.
        """
        logits = self.grade_logits(outputs)
        within = logits.gather(1, targets.grades[:, None])[:, 0] - (outputs * targets.true_outputs).sum(dim=1)
        return grade_loss(logits, targets.grades) + (within * targets.true_outputs.any(dim=1)).mean()


def _pair_logits(outputs: Tensor) -> Tensor:
    primary, secondary = outputs.chunk(2, dim=1)
    return (primary[:, :, None] + secondary[:, None]).flatten(1)
