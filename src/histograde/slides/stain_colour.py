"""Summarise a slide's stain in three numbers, which differ between labs more than between diagnoses."""

import cv2
import numpy as np
from numpy.typing import NDArray

from histograde.slides.base import Pixels

StainColour = tuple[float, float, float]

_SAMPLE_PX = 56
_DENSITIES = -np.log((np.arange(256, dtype=np.float32) + 1) / 256)
_LEAST_DENSITY = 0.2  # in some channel; a paler pixel is glass
_LEAST_PIXELS = 20
_FLOOR = 1e-3


def optical_density(pixels: Pixels) -> NDArray[np.float32]:
    """Return the mean red, green and blue optical density of a tile's tissue, or NaN if it has next to none."""
    small = np.asarray(cv2.resize(pixels, (_SAMPLE_PX, _SAMPLE_PX), interpolation=cv2.INTER_NEAREST), np.uint8)
    sample = _DENSITIES[small.reshape(-1, 3)]
    tissue = sample[sample.max(axis=1) > _LEAST_DENSITY]
    return tissue.mean(axis=0) if len(tissue) >= _LEAST_PIXELS else np.full(3, np.nan, np.float32)


def stain_colour(densities: NDArray[np.float32]) -> StainColour | None:
    """Return the logarithms of the median tile's total density, red-to-green ratio and blue-to-green ratio."""
    known = densities[np.isfinite(densities).all(axis=1)]
    if not len(known):
        return None
    red, green, blue = np.median(known, axis=0).clip(_FLOOR).tolist()
    total, first, second = np.log([red + green + blue, red / green, blue / green]).round(4).tolist()
    return total, first, second
