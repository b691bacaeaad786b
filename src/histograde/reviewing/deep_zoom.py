"""Cut an open slide into the square pictures that a deep-zoom viewer asks for.

Only the scan itself is read, and never the label or macro image beside it, which may carry a patient's name.
"""

import math
import weakref

import cv2
import numpy as np
import simplejpeg

from histograde.slides.base import Pixels, Slide, blank, paste
from histograde.slides.colour import srgb_map

TILE_PX = 512
_TOP_PX = 1024
# A slide with no pyramid is read in blocks of this side, so that a low zoom never has it in memory whole.
_BLOCK_LEVEL0 = 4096
_MIN_BLOCK_PX = 64
_QUALITY = 88


class DeepZoomSlide:
    """A DeepZoomSlide gives tiles whose level `n` has one pixel for 2**n of level 0, whatever levels the file has."""

    def __init__(self, slide: Slide, icc: bool = False) -> None:
        self.slide, self.recolour = slide, srgb_map(slide.icc_profile if icc else None)
        self.top_level = max(math.ceil(math.log2(max(slide.scanned_level0[2:]) / _TOP_PX)), 0)
        # The slide closes when the last request lets go of it, and not under one that is still reading.
        weakref.finalize(self, slide.__exit__, None, None, None)

    def has_tile(self, level: int, column: int, row: int) -> bool:
        width, height = self.slide.size_level0
        return level <= self.top_level and column * TILE_PX << level < width and row * TILE_PX << level < height

    def tile(self, level: int, column: int, row: int) -> Pixels:
        side = TILE_PX << level
        block = min(side, max(_BLOCK_LEVEL0, _MIN_BLOCK_PX << level))
        left, top, (width, height) = column * side, row * side, self.slide.size_level0
        if block == side:
            return self.square(left, top, side, TILE_PX)
        pixels = blank(TILE_PX, TILE_PX)
        for y in range(top, min(top + side, height), block):
            for x in range(left, min(left + side, width), block):
                paste(pixels, self.square(x, y, block, block >> level), (x - left) >> level, (y - top) >> level)
        return pixels

    def square(self, x: int, y: int, side_level0: int, side_px: int) -> Pixels:
        pixels = self.slide.tile_reader(np.array([[x, y]]), side_level0, side_px)(0)
        return unreadable_tile(side_px) if pixels is None else self.recolour(pixels)


def unreadable_tile(side_px: int) -> Pixels:
    """Return a hatched tile for a part that cannot be decoded, since white would pass for bare glass."""
    stripes = np.add.outer(np.arange(side_px), np.arange(side_px)) // 16 % 2
    pixels = np.dstack([(170 + 30 * stripes).astype(np.uint8)] * 3)
    origin, size = (side_px // 4, side_px // 2), side_px / 300
    cv2.putText(
        pixels, "unreadable", origin, cv2.FONT_HERSHEY_SIMPLEX, size, (0, 0, 0), 1 + side_px // 256, cv2.LINE_AA
    )
    return pixels


def jpeg(pixels: Pixels) -> bytes:
    """Encode a JPEG with colour at full resolution, since nuclei are told by colour as much as by darkness."""
    return simplejpeg.encode_jpeg(np.ascontiguousarray(pixels), _QUALITY, colorsubsampling="444")
