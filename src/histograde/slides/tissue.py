"""Tell stained tissue from glass, padding and pen, with nothing to tune.

Stain has colour, while glass, shadows, black ink and padding have none. The limits are fixed, not fitted to each
slide: a fitted one (Otsu's) finds tissue on bare glass, and loses faint tissue that lies beside dark.
"""

import cv2
import numpy as np
from numpy.typing import NDArray

from histograde.slides.base import WHITE, Pixels

Mask = NDArray[np.bool_]

MIN_FRAGMENT_MM2 = 0.002
_GAP_UM = 20.0
_MAX_HOLE_MM2 = 0.02
_MIN_CHROMA = 14
_MIN_FAINT_CHROMA = 7
_MIN_DARKENING = 7
_NEAR_BLACK = 45


def find_tissue(pixels: Pixels, mpp: float) -> Mask:
    """The tissue in a picture of `mpp` micrometres a pixel, with its gland lumina and without specks."""
    balanced = _white_balanced(pixels)
    red, green, blue = (channel.astype(np.int16) for channel in cv2.split(balanced))
    brightest = np.maximum(np.maximum(red, green), blue)
    chroma = brightest - np.minimum(np.minimum(red, green), blue)
    # Both haematoxylin and eosin absorb green most, so that much fainter a colour counts when it has that cast.
    coloured = (chroma >= _MIN_CHROMA) | ((np.minimum(red, blue) >= green + 3) & (chroma >= _MIN_FAINT_CHROMA))
    # JPEG smears colour past the tissue's edge, but leaves the glass there as bright as ever.
    absorbs = cv2.cvtColor(balanced, cv2.COLOR_RGB2GRAY) <= WHITE - _MIN_DARKENING
    # Haematoxylin, eosin and saffron all let more red through than green; green and blue pens do not.
    cool_pen = green > red + 6
    red_pen = (red > 2 * green + 20) & (2 * red > 3 * blue + 60)
    # Dark and nearly grey: black ink, a coverslip's edge, or dust.
    dark_grey = (brightest < _NEAR_BLACK) | ((brightest < 200) & (chroma * 7 < brightest))
    stained = coloured & absorbs & ~(cool_pen | red_pen | dark_grey)

    gap = _disc(_GAP_UM / mpp)
    closed = cv2.morphologyEx(stained.astype(np.uint8), cv2.MORPH_CLOSE, gap)
    tissue = cv2.morphologyEx(closed, cv2.MORPH_OPEN, gap) > 0
    pixel_mm2 = (mpp / 1000) ** 2
    tissue &= ~_small_parts(tissue, MIN_FRAGMENT_MM2 / pixel_mm2)
    # A picture smaller than a hole must not be filled whole.
    return tissue | _small_parts(~tissue, min(_MAX_HOLE_MM2 / pixel_mm2, tissue.sum()))


def is_dark_field(pixels: Pixels) -> bool:
    """Whether this is light on darkness, as in fluorescence: mostly black, with next to no clear glass."""
    sample = pixels[::4, ::4]
    return bool(np.mean(sample.max(axis=2) < _NEAR_BLACK) > 0.5 and np.mean(sample.min(axis=2) > 150) < 0.005)


def _white_balanced(pixels: Pixels) -> Pixels:
    """Make the glass white, since its tint and brightness differ between scanners."""
    grey = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)
    roughness = cv2.morphologyEx(grey, cv2.MORPH_GRADIENT, np.ones((5, 5), np.uint8))
    sample, smooth = pixels[::4, ::4].reshape(-1, 3), roughness[::4, ::4].ravel() <= 4
    darkest, brightest = sample.min(axis=1), sample.max(axis=1)
    # Faint tissue is as pale as glass but never as smooth. Pure white is padding, which says nothing of the glass.
    glass = sample[smooth & (darkest > 180) & (darkest < WHITE - 1) & (brightest - darkest < 25)]
    if len(glass) < 0.02 * len(sample):
        return pixels
    return np.asarray(cv2.transform(pixels, np.diag(WHITE / np.median(glass, axis=0))), np.uint8)


def _disc(diameter_px: float) -> NDArray[np.uint8]:
    side = 2 * round(diameter_px / 2 - 0.01) + 1
    return np.asarray(cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (side, side)), np.uint8)


def _small_parts(mask: Mask, area_px: float) -> Mask:
    _, labels, statistics, _ = cv2.connectedComponentsWithStats(mask.astype(np.uint8), connectivity=4)
    return mask & (statistics[:, cv2.CC_STAT_AREA] < area_px)[np.asarray(labels, np.intp)]
