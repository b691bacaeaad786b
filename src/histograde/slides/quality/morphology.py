"""Open, close and dilate binary masks, and select their connected components."""

import cv2
import numpy as np
from numpy.typing import NDArray

Mask = NDArray[np.bool_]


def window_px(length_um: float, mpp: float) -> int:
    """Return the odd number of pixels that is nearest to a length."""
    return 2 * round(length_um / mpp / 2 - 0.01) + 1


def opened(mask: Mask, diameter_px: int) -> Mask:
    """Remove what is thinner than the diameter."""
    return _morphed(mask, cv2.MORPH_OPEN, diameter_px)


def closed(mask: Mask, diameter_px: int) -> Mask:
    """Fill the gaps that are narrower than the diameter."""
    return _morphed(mask, cv2.MORPH_CLOSE, diameter_px)


def dilated(mask: Mask, diameter_px: int) -> Mask:
    return _morphed(mask, cv2.MORPH_DILATE, diameter_px)


def small_components(mask: Mask, area_px: float) -> Mask:
    _, labels, statistics, _ = cv2.connectedComponentsWithStats(mask.astype(np.uint8), connectivity=4)
    return mask & _chosen(np.asarray(labels, np.int32), statistics[:, cv2.CC_STAT_AREA] < area_px)


def components_with_seeds(mask: Mask, seeds: Mask) -> Mask:
    count, labels = cv2.connectedComponents(mask.astype(np.uint8))
    parts, holds = np.asarray(labels, np.int32), np.zeros(count, bool)
    holds[parts[seeds]] = True
    return mask & _chosen(parts, holds)


def _chosen(parts: NDArray[np.int32], choice: Mask) -> Mask:
    # In bands, since NumPy widens an index to eight bytes a pixel.
    return np.concatenate([choice.take(band) for band in np.array_split(parts, 16)])


def _morphed(mask: Mask, operation: int, diameter_px: int) -> Mask:
    if not mask.any():
        return mask.copy()
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (diameter_px, diameter_px))
    return np.asarray(cv2.morphologyEx(mask.astype(np.uint8), operation, disc) > 0)
