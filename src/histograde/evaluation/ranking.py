"""Compute AUC, average precision and ROC curves for many bootstrap draws at once."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from histograde.evaluation.bootstrap import Bootstrap
from histograde.evaluation.intervals import TAIL, Estimate, exact_share_bounds, percentile_estimate, perfect_auc_bound
from histograde.evaluation.metrics import Flags, Floats, Integers, ratio

BAND_GRID = np.linspace(0, 1, 101)


class Ranking:
    """A Ranking sorts slides by one score, once: a bootstrap draw changes their weights and not their order.

    Only the scores of positives are thresholds: between two of them, negatives can be counted in one lump.
    """

    def __init__(self, is_positive: Flags, scores: Floats, patient_of_slide: Integers) -> None:
        thresholds = np.unique(-scores[is_positive])
        positives, negatives = patient_of_slide[is_positive], patient_of_slide[~is_positive]
        self.positive_patients, self.negative_patients = len(np.unique(positives)), len(np.unique(negatives))
        shape = len(thresholds) + 1, int(patient_of_slide.max()) + 1

        def counter(rows: Integers, patients: Integers) -> csr_array:
            return csr_array((np.ones(len(rows), dtype=np.float32), (rows, patients)), shape=shape)

        first_passed = np.searchsorted(thresholds, -scores)
        tied = np.isin(-scores, thresholds) & ~is_positive
        self._positives = counter(first_passed[is_positive], positives)
        self._negatives = counter(first_passed[~is_positive], negatives)
        self._tied = counter(first_passed[tied], patient_of_slide[tied])

    def _counts(self, weights: Floats) -> tuple[Floats, Floats, Floats]:
        """Count the positives at each threshold, and the positives and the negatives at or above it."""
        at = self._positives @ weights
        return at, at.cumsum(0), (self._negatives @ weights).cumsum(0)

    def areas(self, weights: Floats) -> Floats:
        """Return the AUC and the average precision, shape (2, draws), for weights of shape (patients, draws)."""
        at, true, false = self._counts(weights)
        ahead = false - 0.5 * (self._tied @ weights) if self._tied.nnz else false
        auc = 1 - ratio(np.einsum("td,td->d", at, ahead), true[-1] * false[-1])
        precision = ratio(np.einsum("td,td->d", at, true / np.maximum(true + false, 1)), true[-1])
        # Without negatives any score is perfectly precise, which says nothing about it.
        return np.clip([auc, np.where(false[-1] > 0, precision, np.nan)], 0, 1)

    def curves(self, weights: Floats) -> list[tuple[Floats, Floats]]:
        """Return the false and true positive rates at the ROC curve's corners, for each draw that has both classes."""
        at, true, false = self._counts(weights)
        corners = 2 * len(at), weights.shape[1]
        xs = np.stack([false - self._tied @ weights, false], axis=1).reshape(corners)
        ys = np.stack([true - at, true], axis=1).reshape(corners)
        return [(x / x[-1], y / y[-1]) for x, y in zip(xs.T, ys.T, strict=True) if x[-1] and y[-1]]

    def auc(self, series: Floats) -> Estimate | None:
        estimate = percentile_estimate(series)
        if estimate is None:
            return None
        bound = perfect_auc_bound(self.positive_patients, self.negative_patients)
        return estimate.widened_to(low=bound, high=1 - bound)

    def average_precision(self, series: Floats) -> Estimate | None:
        estimate = percentile_estimate(series)
        return estimate and estimate.widened_to(low=exact_share_bounds(1, self.positive_patients)[0])


def area_series(rankings: Sequence[Ranking], bootstrap: Bootstrap) -> Floats:
    """Return the series of AUC and of average precision, shape (rankings, 2, 1 + draws), all from the same draws."""
    return np.concatenate([[ranking.areas(weights) for ranking in rankings] for weights in bootstrap.weights()], -1)


@dataclass(frozen=True)
class RocCurve:
    """A RocCurve holds the observed curve, and a pointwise 95% band of sensitivity at each rate of `BAND_GRID`."""

    false_positive_rate: Floats
    sensitivity: Floats
    low: Floats
    high: Floats


def roc_curve(is_positive: Flags, scores: Floats, bootstrap: Bootstrap) -> RocCurve | None:
    if is_positive.all() or not is_positive.any():
        return None
    ranking = Ranking(is_positive, scores, bootstrap.patient_of_slide)
    ((x, y),) = ranking.curves(np.ones((bootstrap.patient_count, 1)))
    heights = [np.interp(BAND_GRID, *curve) for weights in bootstrap.weights() for curve in ranking.curves(weights)]
    low, high = np.quantile(heights, [TAIL, 1 - TAIL], axis=0)
    # Where every positive was found the draws all agree; the band must still allow for missing the next one.
    low = np.minimum(low, np.maximum(BAND_GRID, exact_share_bounds(1, ranking.positive_patients)[0]))
    return RocCurve(np.r_[0, x], np.r_[0, y], low, high)
