"""Measure how unlike the training tissue a slide is, and test whether a whole batch has drifted."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from histograde.evaluation.metrics import Floats

MIN_DRIFT_PATIENTS = 5
_SHARED_SCALE = 2  # a familiar slide's tiles share a little under half of their distance
_DRIFT_P_VALUE = 0.01
_DRIFT_EFFECT = 0.7  # the chance that a new patient is more novel than a training patient; 0.5 with no drift


@dataclass(frozen=True)
class Familiar:
    """This models the training tiles' features as one Gaussian, with Ledoit-Wolf shrinkage of its covariance."""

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
        """Return the larger of two Mahalanobis distances, each scaled so that about 1 is ordinary.

        One is the median tile's distance. The other is the length of the shift that all tiles share, which another
        organ or stain causes. It can be smaller than the tiles' own variation, but does not average out over tiles.
        """
        whitened, count = ((tiles - self.centre) @ self.whitening).astype(np.float64), len(tiles)
        squares = np.mean(whitened**2, axis=1)
        # The mean product of two different tiles, which unlike the square of their mean is the same for any count.
        shared = (np.mean(whitened.sum(axis=0) ** 2) - squares.sum()) / max(count * (count - 1), 1)
        return float(np.maximum(np.median(np.sqrt(squares)), _SHARED_SCALE * np.sqrt(np.maximum(shared, 0))))


def has_drifted(novelty: Floats, patients: Sequence[str], reference: Sequence[float], reference_patients: int) -> bool:
    """Return whether these slides are more novel than the training slides, by a one-sided Mann-Whitney test.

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
