"""Rank `auto`'s methods, and the even blends of its classifiers, by their out-of-fold predictions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from histograde.confidence.grade_rule import GradeRule, choose_grades, fit_grade_rule
from histograde.confidence.temperature import fit_temperature, log_loss, tempered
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
    log_loss: float  # after temperature scaling
    missed_cancers: int  # called by the mildest grade
    grade_rule: GradeRule | None


def weigh_candidates(
    out_of_fold: Mapping[str, Floats], truth: Integers, scale: Scale, patients: Sequence[str]
) -> list[Candidate]:
    """Return the candidates, best first.

    A regression is first if it has the least log loss, which on weak features is far less noisy than a count of errors.
    The classifiers rank by cost, except that none whose kappa is below that of `linear` ranks above it.
    """
    blendable = [name for name in out_of_fold if not (METHODS[name].votes or METHODS[name].regresses)]
    blends = [methods for size in range(2, len(blendable) + 1) for methods in combinations(blendable, size)]
    regressions, classifiers = [], []
    for methods in [*((name,) for name in out_of_fold), *blends]:
        probabilities = np.mean([out_of_fold[method] for method in methods], axis=0)
        if METHODS[methods[0]].regresses:
            rule = fit_grade_rule(probabilities, truth, patients)
            regressions.append(_measure(methods, probabilities, truth, scale, rule))
        else:
            classifiers.append(_measure(methods, probabilities, truth, scale, None))
    floor = next((each.kappa for each in classifiers if each.methods == BASELINE), -np.inf)
    classifiers.sort(key=lambda each: (each.kappa < floor, round(each.cost, 9), each.log_loss))
    least = min([*regressions, *classifiers], key=lambda each: each.log_loss)
    return [*regressions, *classifiers] if METHODS[least.methods[0]].regresses else [*classifiers, *regressions]


def _measure(
    methods: tuple[str, ...], probabilities: Floats, truth: Integers, scale: Scale, rule: GradeRule | None
) -> Candidate:
    # A scale's own costs may make little of a missed cancer: on Gleason's, GG1 is one small step from benign.
    costs, grades = scale.cost_matrix, choose_grades(probabilities, rule)
    if scale.cancer_index:
        costs[scale.cancer_index :, 0] = MISSED_CANCER_COST * costs.max()
    matrix = confusion_matrix(truth, grades, len(scale.grades))
    charged = confusion_matrix(truth, _charged_calls(grades, probabilities[:, 0], truth, scale), len(scale.grades))
    return Candidate(
        methods=methods,
        probabilities=probabilities,
        cost=float(mean_cost(charged, costs)),
        kappa=float(kappa(matrix, scale.kappa_weights)),
        auc=macro_auc(truth, probabilities),
        log_loss=log_loss(tempered(probabilities, fit_temperature(probabilities, truth)), truth),
        missed_cancers=int(matrix[scale.cancer_index :, 0].sum()) if scale.cancer_index else 0,
        grade_rule=rule,
    )


def _charged_calls(grades: Integers, mildness: Floats, truth: Integers, scale: Scale) -> Integers:
    """Return the predicted grades, counting a cancer as missed if it ranks among the slides of the mildest grade.

    Otherwise a method would miss no cancer by calling everything cancer, and win.
    """
    calls = grades.copy()
    if scale.cancer_index and (others := np.count_nonzero(truth)):
        calls[(mildness > np.sort(mildness)[others - 1]) & (truth >= scale.cancer_index)] = 0
    return calls
