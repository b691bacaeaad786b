"""Test whether a batch of slides, as a whole, is more novel than those that a grader's thresholds were set on."""

from collections.abc import Sequence
from statistics import NormalDist

import numpy as np

from histograde.cohort.groups import hospital_key
from histograde.confidence.policy import Policy
from histograde.evaluation.metrics import Flags, Floats

MIN_DRIFT_PATIENTS = 5
_P_VALUE = 0.01
_EFFECT = 0.7  # the chance that a new patient is more novel than a training patient; 0.5 with no drift
_MIN_GROUPS = 3
_ORDINARY_SHARE = 0.975  # of new hospitals, whose median novelty should be within the limit


def has_drifted(novelty: Floats, patients: Sequence[str], reference: Sequence[float], reference_patients: int) -> bool:
    """Return whether these slides are more novel than the training slides, by a one-sided Mann-Whitney test.

    Patients are counted, not slides, and the shift must be large as well as beyond chance.
    """
    _, patient_of = np.unique(np.asarray(patients), return_inverse=True)
    count, known = len(np.unique(patient_of)), reference_patients
    if count < MIN_DRIFT_PATIENTS or not len(reference):
        return False
    ranks = np.searchsorted(reference, novelty) / len(reference)
    effect = np.mean(np.bincount(patient_of, ranks) / np.bincount(patient_of))
    spread = np.sqrt((count + known + 1) / (12 * count * known))
    return bool(effect >= _EFFECT and NormalDist().cdf((0.5 - effect) / spread) <= _P_VALUE)


def fit_drift_limit(novelty: Floats, groups: Sequence[str]) -> float | None:
    """Return the median novelty up to which a batch is ordinary, from that of each held-out group of slides.

    A group is a hospital, or a patient with many slides. The limit is a prediction bound for one more such group.
    """
    from scipy.stats import t

    names = np.asarray(groups)
    kept, sizes = np.unique(names, return_counts=True)
    medians = np.log([np.median(novelty[names == name]) for name in kept[sizes >= MIN_DRIFT_PATIENTS]])
    if (count := len(medians)) < _MIN_GROUPS or sizes[sizes >= MIN_DRIFT_PATIENTS].sum() < len(names) / 2:
        return None
    bound = medians.mean() + t.ppf(_ORDINARY_SHARE, count - 1) * medians.std(ddof=1) * np.sqrt(1 + 1 / count)
    return float(np.exp(max(bound, medians.max())))


def drifted_slides(novelty: Floats, patients: Sequence[str], datasets: Sequence[str | None], policy: Policy) -> Flags:
    """Return True for the slides of a batch that has drifted: of the whole batch, or of one data set within it."""
    names, sites = np.asarray(patients), np.array([hospital_key(name) for name in datasets])
    drifted = np.zeros(len(novelty), bool)
    for slides in (np.ones(len(novelty), bool), *(sites == site for site in np.unique(sites))):
        if has_drifted(novelty[slides], names[slides].tolist(), policy.novelty_reference, policy.reference_patients):
            drifted |= slides & (np.median(novelty[slides]) > (policy.drift_limit or 0))
    return drifted
