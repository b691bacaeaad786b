"""Find the tiles that are out of focus, while reading only a few of the others.

Blur comes in patches and stripes. So the tiles that look softest in the overview, and an even sample of the rest, are
looked at closely; and each that proves blurred brings in its neighbours and the next softest.
"""

import math
from itertools import islice

import cv2
import numpy as np
from numpy.typing import NDArray

from histograde.slides.base import Corners, Pixels, Slide
from histograde.slides.overview import Overview
from histograde.slides.quality.morphology import Mask, closed
from histograde.slides.quality.tissue import is_stain

# Sharp H&E scores above 0.4, whatever its contrast. Under a Gaussian blur of 2 um it scores 0.3, and of 3 um 0.2.
MIN_SHARPNESS = 0.27
_PROBE_MPP = 1.0
_MIN_PROBE_UM = 128.0
_SAMPLE_ONE_IN = 67  # a prime, so that the sample does not fall in one column
_MIN_SOFTEST = 2
_ROUNDING_NOISE = 0.1
_EDGE_PX = 25
_NEIGHBOURS = [(x, y) for x in (-1, 0, 1) for y in (-1, 0, 1)]


def sharpness(pixels: Pixels) -> float:
    """Return the contrast of a picture's finest detail over that of detail four times as coarse; NaN if it is flat."""
    grey = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY).astype(np.float32)
    finest, fine, coarse, coarsest = (cv2.GaussianBlur(grey, (0, 0), sigma) for sigma in (0.7, 1.4, 3, 6))
    detail, outline = finest - fine, coarse - coarsest
    if outline.std() <= 2 * _ROUNDING_NOISE:
        return math.nan
    whole = (detail.std() - _ROUNDING_NOISE) / outline.std()
    # The tissue's edge is coarse detail, and can outweigh all that lies within.
    within = cv2.erode(closed(is_stain(pixels), 5).astype(np.uint8), np.ones((_EDGE_PX, _EDGE_PX), np.uint8)) > 0
    if within.mean() < 0.1:
        return float(whole)
    usual_detail, usual_outline = (np.median(np.abs(band[within])) for band in (detail, outline))
    return float(max(whole, (usual_detail - _ROUNDING_NOISE) / max(usual_outline, 2 * _ROUNDING_NOISE)))


def find_blurred(slide: Slide, corners: Corners, side_level0: int, mpp: float, overview: Overview) -> Mask:
    """Return which of the tiles, all of one grid, are out of focus."""
    probe_level0 = max(side_level0, round(_MIN_PROBE_UM / mpp))
    probe_px, margin = min(probe_level0, round(probe_level0 * mpp / _PROBE_MPP)), (probe_level0 - side_level0) // 2
    cells = (corners - corners.min(axis=0)) // side_level0 + 1
    grid = np.full(cells.max(axis=0) + 2, -1, np.int32)
    grid[cells[:, 0], cells[:, 1]] = np.arange(len(corners))
    softest = iter(np.argsort(_rough_sharpness(overview, corners, side_level0), kind="stable").tolist())
    blurred, seen = np.zeros(len(corners), bool), np.zeros(len(corners), bool)

    sample = range(_SAMPLE_ONE_IN // 2, len(corners), _SAMPLE_ONE_IN)
    suspects = {*sample, *islice(softest, _MIN_SOFTEST + len(sample))}
    while batch := sorted(index for index in suspects if index >= 0 and not seen[index]):
        seen[batch] = True
        probes = corners[batch] - margin
        for index, corner, tile in zip(batch, probes, slide.read_tiles(probes, probe_level0, probe_px), strict=True):
            if tile is not None:
                blurred[index] = sharpness(_scanned_part(tile, slide, corner, probe_level0)) < MIN_SHARPNESS
        found = cells[batch][blurred[batch]].tolist()
        suspects = {int(grid[x + across, y + down]) for x, y in found for across, down in _NEIGHBOURS}
        suspects.update(islice((index for index in softest if not seen[index]), len(found)))
    return blurred


def _scanned_part(tile: Pixels, slide: Slide, corner: Corners, side_level0: int) -> Pixels:
    """Crop a tile to the scanned area, since the edge of the scan is sharp whatever the focus."""
    start, scale = np.array(slide.scanned_level0[:2]) - corner, len(tile) / side_level0
    left, top = np.ceil(start * scale).clip(0).astype(int)
    right, bottom = np.floor((start + slide.scanned_level0[2:]) * scale).clip(0).astype(int)
    return part if (part := tile[top:bottom, left:right]).size else tile


def _rough_sharpness(overview: Overview, corners: Corners, side_level0: int) -> NDArray[np.float64]:
    grey = cv2.cvtColor(overview.pixels, cv2.COLOR_RGB2GRAY)
    fine, coarse = cv2.blur(grey, (3, 3)), cv2.blur(grey, (7, 7))
    detail, outline = (
        overview.sums(cv2.absdiff(*pair), corners, side_level0) for pair in ((grey, fine), (fine, coarse))
    )
    return detail / np.maximum(outline, 1)
