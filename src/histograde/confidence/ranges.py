"""A run of neighbouring grades that holds the true one at a stated rate: ordinal conformal prediction.

After Lu, Angelopoulos and Pomerantz 2022. A range starts at the likeliest grade, and takes in its likelier neighbour
for as long as its probability is at most a set mass.
"""

from collections.abc import Sequence

import numpy as np

from histograde.confidence.conformal import conformal_limit
from histograde.evaluation.metrics import Floats, Integers


def joining_masses(probabilities: Floats) -> Floats:
    """(slides, grades): the probability that a range holds just before each grade joins it."""
    slides, count = np.arange(len(probabilities)), probabilities.shape[1]
    walled = np.pad(probabilities, ((0, 0), (1, 1)), constant_values=-1)
    low = high = probabilities.argmax(axis=1)
    masses, held = np.zeros_like(probabilities), probabilities[slides, low]
    for _ in range(count - 1):
        upwards = walled[slides, high + 2] >= walled[slides, low]
        low, high = low - ~upwards, high + upwards
        joining = np.where(upwards, high, low)
        masses[slides, joining] = np.minimum(held, 1)
        held = held + probabilities[slides, joining]
    return masses


def fit_range_mass(probabilities: Floats, truth: Integers, patients: Sequence[str], coverage: float) -> float:
    """The least mass that gives `coverage`. With too few patients it is 1: every grade."""
    needed = joining_masses(probabilities)[np.arange(len(truth)), truth]
    return min(conformal_limit(needed, patients, coverage), 1.0)


def grade_ranges(probabilities: Floats, mass: float) -> tuple[Integers, Integers]:
    """Each slide's lowest and highest grade."""
    inside = joining_masses(probabilities) <= mass
    return inside.argmax(axis=1), inside.shape[1] - 1 - inside[:, ::-1].argmax(axis=1)
