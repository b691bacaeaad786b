"""Compute metrics as the least confident slides are set aside, and as the same number are set aside at random."""

from dataclasses import dataclass

import numpy as np

from histograde.evaluation.intervals import TAIL
from histograde.evaluation.metrics import Flags, Floats, accuracy, confusion_matrix, defined_mean, kappa
from histograde.evaluation.ranking import Ranking
from histograde.evaluation.summary import Predictions
from histograde.scales.scale import Scale

SHARES_REMOVED = np.linspace(0, 0.8, 17)
RANDOM_ORDERS = 200


@dataclass(frozen=True)
class RemovalCurve:
    """A RemovalCurve holds a metric on the slides that remain. Its band holds 95% of the random orders of removal."""

    share_removed: Floats
    by_confidence: Floats
    random_low: Floats
    random_high: Floats


def removal_curves(predictions: Predictions, confidence: Floats, scale: Scale, seed: int) -> dict[str, RemovalCurve]:
    """Return curves for `accuracy`, the scale's kappa and, given probabilities, `auc_macro`."""
    count, truth = len(predictions), predictions.truth
    # Slides of equal confidence stay or go together: their order in the table means nothing.
    thresholds = np.unique(np.quantile(confidence, SHARES_REMOVED, method="higher"))
    kept = confidence[:, None] >= thresholds
    rankings = []
    if predictions.probabilities is not None:
        rankings = [Ranking(truth == g, predictions.probabilities[:, g], np.arange(count)) for g in np.unique(truth)]

    def measure(steps: Flags) -> dict[str, Floats]:
        matrices = [confusion_matrix(truth[step], predictions.predicted[step], len(scale.grades)) for step in steps.T]
        found = {"accuracy": accuracy(matrices), scale.kappa_key: kappa(matrices, scale.kappa_weights)}
        if rankings:
            weights = steps.astype(np.float32)
            found["auc_macro"] = defined_mean([ranking.areas(weights)[0] for ranking in rankings])
        return found

    random = np.random.default_rng(seed)
    shuffled = [measure(kept[random.permutation(count)]) for _ in range(RANDOM_ORDERS)]
    return {
        name: RemovalCurve(1 - kept.mean(0), values, *_band(np.array([found[name] for found in shuffled])))
        for name, values in measure(kept).items()
    }


def _band(orders: Floats) -> Floats:
    band = np.full((2, orders.shape[1]), np.nan)
    defined = ~np.isnan(orders).all(0)
    if defined.any():
        band[:, defined] = np.nanquantile(orders[:, defined], [TAIL, 1 - TAIL], axis=0)
    return band
