"""Compute control limits for a weekly share, a CUSUM of novelty, and the error that an audit estimates."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from scipy.special import ndtri
from scipy.stats import betabinom

from histograde.evaluation.intervals import Estimate, exact_share_bounds
from histograde.evaluation.metrics import Floats

THREE_SIGMA = 0.00135  # the chance of crossing one limit of a Shewhart chart when nothing has changed
MIN_BASELINE_PATIENTS = 20
# In standard deviations. On normal scores these give a false alarm about once in 9,000 patients.
CUSUM_ALLOWANCE, CUSUM_LIMIT = 0.75, 5.0


def share_limits(baseline: float, baseline_patients: int, patients: int, tail: float) -> tuple[float, float]:
    """Return the range of shares that a week of this many patients leaves, on each side, with a chance of `tail`.

    The limits are exact, so they hold for a few slides and a rare event, and they allow for the baseline's own error.
    A patient is one trial, since their slides may all go one way.
    """
    counts = betabinom(patients, baseline * baseline_patients + 0.5, (1 - baseline) * baseline_patients + 0.5)
    return float(counts.ppf(tail)) / patients, float(counts.ppf(1 - tail)) / patients


def normal_scores(values: Floats, reference: Sequence[float]) -> Floats:
    """Return each value's rank in the sorted `reference`, on a scale where values like those are standard normal."""
    ranks = (np.searchsorted(reference, values, "left") + np.searchsorted(reference, values, "right")) / 2
    return ndtri((ranks + 0.5) / (len(reference) + 1))


def cusum(scores: Floats) -> Floats:
    """Return Page's one-sided cumulative sum after each score. It starts again from 0 after passing `CUSUM_LIMIT`."""
    sums, total = np.zeros(len(scores)), 0.0
    for position, score in enumerate(scores):
        total = sums[position] = max(0.0, (0.0 if total > CUSUM_LIMIT else total) + score - CUSUM_ALLOWANCE)
    return sums


def audited_error(wrong: Sequence[bool], chances: Sequence[float], patients: Sequence[str]) -> Estimate | None:
    """Estimate the share of accepted slides that are wrong, from a sample that was drawn with these `chances`.

    Each slide stands for 1 / chance slides. The interval is Clopper and Pearson's, on Kish's effective patients.
    """
    if not wrong:
        return None
    weights = 1 / np.array(chances)
    by_patient: dict[str, float] = defaultdict(float)
    for patient, weight in zip(patients, weights, strict=True):
        by_patient[patient] += weight
    effective = weights.sum() ** 2 / sum(weight**2 for weight in by_patient.values())
    share = float(np.average(wrong, weights=weights))
    return Estimate(share, *exact_share_bounds(share, max(round(effective), 1)))
