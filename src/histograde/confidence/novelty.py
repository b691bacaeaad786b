"""How unlike the training tissue a slide is, and whether a whole batch has drifted."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from histograde.evaluation.metrics import Floats

MIN_DRIFT_PATIENTS = 5
_DRIFT_P_VALUE = 0.01
_DRIFT_EFFECT = 0.7  # the chance that a new patient is stranger than a familiar one; 0.5 with no drift


@dataclass(frozen=True)
class Familiar:
    """The training tiles as one Gaussian, its covariance shrunk by Ledoit and Wolf's rule."""

    centre: Floats  # (width,)
    whitening: Floats  # (width, width)

    @classmethod
    def fit(cls, tiles: Floats) -> Self:
        from scipy.linalg import solve_triangular
        from sklearn.covariance import ledoit_wolf

        width = tiles.shape[1]
        covariance = ledoit_wolf(tiles.astype(np.float64))[0] + 1e-4 * np.eye(width)
        whitening = solve_triangular(np.linalg.cholesky(covariance), np.eye(width), lower=True).T
        return cls(tiles.mean(axis=0, dtype=np.float32), np.ascontiguousarray(whitening, dtype=np.float32))

    def novelty(self, tiles: Floats) -> float:
        """The median tile's Mahalanobis distance, scaled so that about 1 is ordinary. It suits a bag of any size."""
        return float(np.median(np.sqrt(np.mean(((tiles - self.centre) @ self.whitening) ** 2, axis=1))))


def has_drifted(novelty: Floats, patients: Sequence[str], reference: Sequence[float], reference_patients: int) -> bool:
    """Whether these slides are, as a whole, stranger than familiar ones, by a one-sided Mann-Whitney test.

    Patients are counted, not slides, and the shift must be large as well as beyond chance.
    """
    from scipy.stats import norm

    _, patient_of = np.unique(np.asarray(patients), return_inverse=True)
    count, known = len(np.unique(patient_of)), reference_patients
    if count < MIN_DRIFT_PATIENTS or not len(reference):
        return False
    ranks = np.searchsorted(reference, novelty) / len(reference)
    effect = np.mean(np.bincount(patient_of, ranks) / np.bincount(patient_of))
    spread = np.sqrt((count + known + 1) / (12 * count * known))
    return bool(effect >= _DRIFT_EFFECT and norm.sf((effect - 0.5) / spread) <= _DRIFT_P_VALUE)
