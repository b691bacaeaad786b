"""Find folds, and strokes of purple or pink pen. These have the stains' own hues, so their shape has to tell.

Both are long, even bands that darken all that they cross, lumina too. A fold multiplies the optical density of the
tissue beside it and keeps its hue, while a pen adds a density of its own. Tumour is darker than stroma too, but it is
bluer, ragged, and has pale gaps. In doubt, a band is tissue.
"""

from collections.abc import Iterator

import cv2
import numpy as np
from numpy.typing import NDArray

from histograde.slides.base import WHITE, Pixels
from histograde.slides.quality.morphology import Mask, closed, dilated, opened, window_px

_DENSITY = -np.log(np.arange(WHITE + 1).clip(8) / WHITE).astype(np.float32)
_GAP_UM = 30.0  # a band has no pale gap in any window of this side
_MIN_WIDTH_UM, _MAX_WIDTH_UM = 60.0, 1500.0
_MIN_LENGTH_UM = 600.0
_MIN_LENGTH_IN_WIDTHS = 3.0
_MIN_EVENNESS = 0.6  # the mean width over the greatest
_MIN_FOLD_RATIO = 1.8
_MAX_FOLD_DEGREES = 5.0
_MIN_PEN_DENSITY = 0.8  # what a stroke adds in green, which purple and pink absorb most
_MIN_KNOWN_SHARE = 0.2  # a band needs less proof where this much of it has been found already, as on the glass
_MIN_PEN_SATURATION = 50

Box = tuple[slice, slice]


def find_bands(pixels: Pixels, saturation: Pixels, stained: Mask, texture: Mask, ink: Mask, mpp: float) -> Mask:
    """Find the bands in a white-balanced picture. `ink` is what its colours have already given away."""
    found, tissue = np.zeros_like(stained), stained & texture & ~ink
    gap = max(window_px(_GAP_UM, mpp), 3)
    # On bare glass a stroke needs no darkness: it has colour and no texture, and no tissue runs along it.
    for box, band, beside in _bands(stained & ~texture & (saturation >= _MIN_PEN_SATURATION), mpp):
        if (tissue[box] & beside).sum() < 0.2 * beside.sum() and _is_even(pixels[box][band]):
            found[box] |= band
    if not (sample := tissue[::3, ::3]).any():
        return found
    typical = np.median(_DENSITY[pixels[::3, ::3, 1][sample]])
    known = ink | found
    dark = closed(pixels[..., 1] <= WHITE * np.exp(-max(1.5 * typical, typical + 0.4)), 3)
    for box, band, beside in _bands(opened(dark, gap) & (stained | ink), mpp, known):
        depth = cv2.distanceTransform(np.pad(band, 1).view(np.uint8), cv2.DIST_L2, 3)[1:-1, 1:-1]
        inside, outside = (depth > 0.4 * depth.max()) & stained[box] & ~known[box], beside & tissue[box]
        # Epithelium is a dark band too, but lies at the tissue's edge. A fold or a stroke has tissue on both sides.
        is_within = outside.sum() >= 0.6 * (beside & ~known[box]).sum()
        is_known = known[box][band].mean() > _MIN_KNOWN_SHARE
        if inside.any() and outside.any() and (is_within or is_known):
            own, usual = _DENSITY[pixels[box][inside]], _DENSITY[pixels[box][outside]]
            if _is_fold(own, usual) or _is_pen(own[:, 1], usual[:, 1], is_known):
                found[box] |= band
    return found


def _is_even(colours: Pixels) -> bool:
    low, high = np.quantile(_DENSITY[colours[:, 1]], (0.25, 0.75))
    return bool(high - low < 0.25 * high)


def _is_fold(inside: NDArray[np.float32], outside: NDArray[np.float32]) -> bool:
    """Tell whether a band's optical densities are a multiple of those of the tissue on either side."""
    own, usual = np.median(inside, axis=0), np.median(outside, axis=0)
    cosine = own @ usual / (np.linalg.norm(own) * np.linalg.norm(usual))
    return bool(own[1] >= _MIN_FOLD_RATIO * usual[1] and cosine >= np.cos(np.radians(_MAX_FOLD_DEGREES)))


def _is_pen(inside: NDArray[np.float32], outside: NDArray[np.float32], is_known: bool) -> bool:
    """Tell whether a band adds as much green density to its palest spots as to its darkest, as a filter does."""
    palest, middle, darkest = np.quantile(inside, (0.1, 0.5, 0.9)) - np.quantile(outside, (0.1, 0.5, 0.9))
    return bool(palest >= _MIN_PEN_DENSITY and (is_known or darkest - palest < 0.25 * middle))


def _bands(mask: Mask, mpp: float, known: Mask | None = None) -> Iterator[tuple[Box, Mask, Mask]]:
    """Yield each long and even part of `mask`: its box, and within that the part and a strip on either side."""
    least = max(window_px(_MIN_WIDTH_UM, mpp), 3)
    _, labels, statistics, _ = cv2.connectedComponentsWithStats(opened(mask, least).view(np.uint8))
    is_large = statistics[:, cv2.CC_STAT_AREA] >= least * _MIN_LENGTH_UM / mpp
    for label in np.flatnonzero(is_large[1:]) + 1:
        left, top, across, down, area = statistics[label].tolist()
        box = np.s_[
            max(top - 3 * least, 0) : top + down + 3 * least, max(left - 3 * least, 0) : left + across + 3 * least
        ]
        part = labels[box] == label
        padded = np.pad(part, 1).view(np.uint8)
        width = 2 * cv2.distanceTransform(padded, cv2.DIST_L2, 3).max()
        outlines, _ = cv2.findContours(padded, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
        length = sum(cv2.arcLength(outline, True) for outline in outlines) / 2 - width
        in_widths = 1 if known is not None and known[box][part].mean() > _MIN_KNOWN_SHARE else _MIN_LENGTH_IN_WIDTHS
        is_long = length >= max(_MIN_LENGTH_UM / mpp, in_widths * width)
        if is_long and width * mpp <= _MAX_WIDTH_UM and area >= _MIN_EVENNESS * width * length:
            yield box, part, dilated(part, 5 * least) & ~dilated(part, 2 * least + 1)
