"""Compute the Blue Ratio, which is high where nuclei are dense, and choose tiles by it."""

from functools import cache

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

from histograde.slides.base import Pixels
from histograde.slides.quality.tissue import is_stain

_SAMPLE_PX = 56
_STEP = 4  # colours are looked up to the nearest few shades
_SHADES = 256 // _STEP


def blue_ratio(pixels: Pixels) -> float:
    """Return the mean of 100 B / (1 + R + G) x 256 / (1 + R + G + B) over an even sample of a tile's pixels.

    Glass, pen and ink count as 0. A mean over the tissue alone would let the fringe of a stroke speak for a tile.
    """
    shades = cv2.resize(pixels, (_SAMPLE_PX, _SAMPLE_PX), interpolation=cv2.INTER_NEAREST) // _STEP
    red, green, blue = shades.reshape(-1, 3).T.astype(np.intp)
    return float(_by_colour()[(red * _SHADES + green) * _SHADES + blue].mean())


def bluest(ratios: ArrayLike, share: float = 0.2, most: int = 500) -> NDArray[np.intp]:
    """Return the indices of the top `share` of `ratios`, at least one and at most `most`, in rising order."""
    order = np.argsort(-np.asarray(ratios, np.float64), kind="stable")
    return np.sort(order[: max(1, min(round(share * len(order)), most))])


@cache
def _by_colour() -> NDArray[np.float32]:
    colours = np.indices((_SHADES,) * 3, np.uint8).reshape(3, _SHADES, -1).transpose(1, 2, 0) * _STEP + _STEP // 2
    red, green, blue = np.moveaxis(colours.astype(np.float32), -1, 0)
    ratios = 100 * blue / (1 + red + green) * 256 / (1 + red + green + blue)
    return (ratios * is_stain(np.ascontiguousarray(colours, np.uint8))).ravel()
