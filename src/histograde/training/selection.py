"""Rank each of `auto`'s methods, and each even blend of them, by its out-of-fold errors."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from histograde.confidence.temperature import log_loss
from histograde.evaluation.metrics import Floats, Integers, confusion_matrix, kappa, macro_auc, mean_cost
from histograde.scales.scale import Scale
from histograde.training.methods.table import METHODS

BASELINE = ("linear",)
MISSED_CANCER_COST = 2.0  # times the scale's dearest error


@dataclass(frozen=True)
class Candidate:
    """A Candidate holds the out-of-fold figures of one method or blend."""

    methods: tuple[str, ...]
    probabilities: Floats
    cost: float
    kappa: float
    auc: float
    log_loss: float
    missed_cancers: int  # called by the mildest grade


def weigh_candidates(out_of_fold: Mapping[str, Floats], truth: Integers, scale: Scale) -> list[Candidate]:
    """Return the candidates, best first. None whose kappa is below that of `linear` ranks above it."""
    # A scale's own costs may make little of this error: on Gleason's, GG1 is one small step from benign.
    costs, first_cancer = scale.cost_matrix, max(scale.cancer_index, 1)
    if scale.cancer_index:
        costs[first_cancer:, 0] = MISSED_CANCER_COST * costs.max()
    candidates = []
    for size in range(1, len(out_of_fold) + 1):
        for methods in combinations(out_of_fold, size):
            if size > 1 and any(METHODS[name].votes for name in methods):
                continue  # its grade must follow from its map of classes
            probabilities = np.mean([out_of_fold[method] for method in methods], axis=0)
            matrix = confusion_matrix(truth, probabilities.argmax(axis=1), len(scale.grades))
            charged = confusion_matrix(truth, _charged_calls(probabilities, truth, scale), len(scale.grades))
            candidates.append(
                Candidate(
                    methods=methods,
                    probabilities=probabilities,
                    cost=float(mean_cost(charged, costs)),
                    kappa=float(kappa(matrix, "quadratic")),
                    auc=macro_auc(truth, probabilities),
                    log_loss=log_loss(probabilities, truth),
                    missed_cancers=int(matrix[first_cancer:, 0].sum()) if scale.cancer_index else 0,
                )
            )
    floor = next((candidate.kappa for candidate in candidates if candidate.methods == BASELINE), -np.inf)
    return sorted(candidates, key=lambda each: (each.kappa < floor, round(each.cost, 9), each.log_loss))


def _charged_calls(probabilities: Floats, truth: Integers, scale: Scale) -> Integers:
    """Return the predicted grades, counting a cancer as missed if it ranks among the slides of the mildest grade.

    Otherwise a method would miss no cancer by calling everything cancer, and win.
    """
    calls, mildness = probabilities.argmax(axis=1), probabilities[:, 0]
    if scale.cancer_index and (others := np.count_nonzero(truth)):
        calls[(mildness > np.sort(mildness)[others - 1]) & (truth >= scale.cancer_index)] = 0
    return calls
