"""Compute one-against-the-rest metrics for each grade and each merged group (Table 3 of Lubrano et al.)."""

from dataclasses import dataclass

import numpy as np

from histograde.evaluation.bootstrap import Bootstrap, Confusion
from histograde.evaluation.intervals import Estimate, average_estimate
from histograde.evaluation.metrics import Flags, Floats, Integers
from histograde.evaluation.ranking import Ranking, area_series
from histograde.scales.scale import Scale

# By name, each figure's series and the estimate made from it.
Measured = dict[str, tuple[Floats, Estimate | None]]


@dataclass(frozen=True)
class ClassFigures:
    """These are one class's metrics against the rest. `n` and `patients` count those truly in the class."""

    n: int
    patients: int
    recall: Estimate | None
    specificity: Estimate | None
    precision: Estimate | None
    npv: Estimate | None
    accuracy: Estimate | None
    auc: Estimate | None = None
    average_precision: Estimate | None = None


def class_members(scale: Scale) -> tuple[list[Flags], list[Flags]]:
    """Return a mask over the scale's grades for each grade, and one for each merged group."""
    return list(np.eye(len(scale.grades), dtype=bool)), [np.isin(scale.grades, held) for held in scale.groups.values()]


def class_scores(probabilities: Floats, members: Flags) -> Floats:
    """Return each slide's probability of a class. A sum is rounded, or its last bits would break true ties."""
    scores = probabilities[:, members].sum(1)
    return scores.round(14) if members.sum() > 1 else scores


def class_figures(
    confusion: Confusion,
    truth: Integers,
    probabilities: Floats | None,
    grades: list[Flags],
    groups: list[Flags],
    bootstrap: Bootstrap,
) -> tuple[list[ClassFigures], ClassFigures, list[ClassFigures]]:
    """Return the metrics of each grade, their mean over the grades present, and the metrics of each group."""
    classes = grades + groups
    measured = [_shares(confusion, members) for members in classes]
    if probabilities is not None:
        rankings = [Ranking(m[truth], class_scores(probabilities, m), bootstrap.patient_of_slide) for m in classes]
        for found, ranking, (auc, precision) in zip(measured, rankings, area_series(rankings, bootstrap), strict=True):
            found["auc"] = auc, ranking.auc(auc)
            found["average_precision"] = precision, ranking.average_precision(precision)
    figures = [
        ClassFigures(
            int(members[truth].sum()),
            bootstrap.patients_among(members[truth]),
            **{name: estimate for name, (_, estimate) in found.items()},
        )
        for members, found in zip(classes, measured, strict=True)
    ]
    means = {name: average_estimate([measured[grade][name] for grade in np.unique(truth)]) for name in measured[0]}
    return figures[: len(grades)], ClassFigures(len(truth), bootstrap.patient_count, **means), figures[len(grades) :]


def _shares(confusion: Confusion, members: Flags) -> Measured:
    true, called = members[:, None], members[None, :]
    cells = {
        "recall": (called, true),
        "specificity": (~called, ~true),
        "precision": (true, called),
        "npv": (~true, ~called),
        "accuracy": (true == called, true | ~true),
    }
    return {name: (confusion.share_series(*pair), confusion.share(*pair)) for name, pair in cells.items()}
