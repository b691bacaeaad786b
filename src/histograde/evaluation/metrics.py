"""Compute metrics from arrays. Grades are indices into the scale, and an undefined metric is NaN."""

from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.floating[Any]]
Integers = NDArray[np.integer[Any]]
Flags = NDArray[np.bool_]
Weights = Literal["none", "linear", "quadratic"]


def ratio(numerator: ArrayLike, denominator: ArrayLike) -> Any:
    """Return the quotient, or NaN where there is nothing to divide by."""
    return np.divide(numerator, np.where(np.greater(denominator, 0), denominator, np.nan))


def confusion_matrix(truth: ArrayLike, predicted: ArrayLike, grade_count: int) -> Integers:
    """Count the slides, in a row for each true grade and a column for each predicted one."""
    grades = np.asarray(truth, dtype=np.intp), np.asarray(predicted, dtype=np.intp)
    cells = np.ravel_multi_index(grades, (grade_count, grade_count))
    return np.bincount(cells, minlength=grade_count**2).reshape(grade_count, grade_count)


def disagreement_weights(grade_count: int, weights: Weights) -> Floats:
    grades = np.arange(grade_count, dtype=float)
    distance = np.abs(grades[:, None] - grades)
    return {"none": np.sign(distance), "linear": distance, "quadratic": distance**2}[weights]


def chance_disagreement(matrix: ArrayLike, weights: Weights) -> Any:
    """Return the mean disagreement of two independent raters who use each grade as often as these two do."""
    counts = np.asarray(matrix, dtype=float)
    rows, columns = counts.sum(-1), counts.sum(-2)
    return ratio((rows @ disagreement_weights(rows.shape[-1], weights) * columns).sum(-1), rows.sum(-1) ** 2)


def kappa(matrix: ArrayLike, weights: Weights) -> Any:
    """Return Cohen's kappa of a (K, K) confusion matrix, or of each in a (..., K, K) stack.

    Distances come from the matrix, so a grade that nobody used still separates its neighbours.
    """
    observed = mean_cost(matrix, disagreement_weights(np.shape(matrix)[-1], weights))
    return 1 - ratio(observed, chance_disagreement(matrix, weights))


def accuracy(matrix: ArrayLike) -> Any:
    return mean_cost(matrix, np.eye(np.shape(matrix)[-1]))


def mean_cost(matrix: ArrayLike, costs: ArrayLike) -> Any:
    """Return the mean cost of a slide, given `costs[true, predicted]`. It takes a stack of matrices too."""
    counts = np.asarray(matrix, dtype=float)
    return ratio(np.einsum("...ij,ij->...", counts, np.asarray(costs, dtype=float)), counts.sum((-2, -1)))


def auc(is_positive: ArrayLike, scores: ArrayLike) -> float:
    """Return the chance that a positive scores above a negative, a tie counting half."""
    positive, values = np.asarray(is_positive, dtype=bool), np.asarray(scores, dtype=float)
    if np.isnan(values).any():
        return float("nan")
    negatives, positives = np.sort(values[~positive]), values[positive]
    beaten = np.searchsorted(negatives, positives, "left") + np.searchsorted(negatives, positives, "right")
    return float(ratio(beaten.sum() / 2, len(positives) * len(negatives)))


def macro_auc(truth: ArrayLike, probabilities: ArrayLike) -> float:
    """Return the mean AUC of each grade against the rest, over the grades that occur in `truth`."""
    grades, scores = np.asarray(truth, dtype=np.intp), np.asarray(probabilities)
    return float(defined_mean([auc(grades == grade, scores[:, grade]) for grade in np.unique(grades)]))


def defined_mean(values: ArrayLike) -> Any:
    """Return the mean along the first axis of the values that are not NaN."""
    array = np.asarray(values, dtype=float)
    return ratio(np.nansum(array, axis=0), (~np.isnan(array)).sum(0))
