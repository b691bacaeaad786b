"""The Blue Ratio, which is high where nuclei are dense, and the choice of tiles by it."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from histograde.slides.base import Corners, Pixels, Slide
from histograde.slides.tissue import find_tissue

_SIDE_PX = 56
# At a millimetre a pixel no gap is closed and no hole filled, so a dot of ink within tissue stays out of it.
_PIXEL_BY_PIXEL_MPP = 1000.0


def blue_ratio(pixels: Pixels) -> float:
    """The mean over pixels of 100 B / (1 + R + G) x 256 / (1 + R + G + B)."""
    return float(_each_pixel(pixels).mean())


def blue_ratios(slide: Slide, corners: Corners, side_level0: int) -> NDArray[np.float64]:
    """Each tile's mean, with glass, pen and ink counted as 0. A tile that cannot be read scores 0."""
    ratios = np.zeros(len(corners))
    for index, pixels in enumerate(slide.read_tiles(corners, side_level0, _SIDE_PX)):
        if pixels is not None:
            # A mean over the tissue alone would let the few pixels at the fringe of a pen stroke speak for a tile.
            ratios[index] = np.mean(_each_pixel(pixels) * find_tissue(pixels, _PIXEL_BY_PIXEL_MPP))
    return ratios


def bluest(ratios: ArrayLike, share: float = 0.2, most: int = 500) -> NDArray[np.intp]:
    """The positions of the top `share` of `ratios`, at least one and at most `most`, in the tiles' own order."""
    order = np.argsort(-np.asarray(ratios, np.float64), kind="stable")
    return np.sort(order[: max(1, min(round(share * len(order)), most))])


def _each_pixel(pixels: Pixels) -> NDArray[np.float64]:
    red, green, blue = np.moveaxis(pixels.astype(np.float64), -1, 0)
    return 100 * blue / (1 + red + green) * 256 / (1 + red + green + blue)
