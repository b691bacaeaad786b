"""Limits that a new patient's slide stays within at a stated rate, when a patient's slides resemble each other."""

from collections.abc import Sequence

import numpy as np

from histograde.evaluation.metrics import Floats


def patient_weights(patients: Sequence[str]) -> Floats:
    """A weight for each slide, such that each patient's add up to 1."""
    _, patient_of, sizes = np.unique(np.asarray(patients), return_inverse=True, return_counts=True)
    return 1 / sizes[patient_of]


def conformal_limit(values: Floats, patients: Sequence[str], share: float) -> float:
    """The least value that a slide of a new patient is at or below with a chance of `share` or more.

    Each patient counts once, and one more is imagined above all the rest, so with too few the limit is infinite.
    """
    order = np.argsort(values)
    enough = np.cumsum(patient_weights(patients)[order]) >= share * (len(set(patients)) + 1) - 1e-9
    return float(values[order[enough.argmax()]]) if enough.any() else np.inf
