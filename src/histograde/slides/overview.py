"""A small picture of a whole slide, on which tissue is found and evidence is painted."""

import math
from dataclasses import dataclass

import numpy as np

from histograde.slides.base import Pixels, Slide, blank, paste
from histograde.slides.images import TileFolder

MAX_PIXELS = 8_000_000
_MIN_TILE_PX = 32
_BLOCK_LEVEL0 = 2048


@dataclass(frozen=True)
class Overview:
    pixels: Pixels
    downsample: int  # level-0 pixels to one of these, exactly, on both axes
    damaged_level0: int  # the area that could not be read, which shows as white


def read_overview(slide: Slide, tile_level0: int) -> Overview:
    """Read `slide` so that a tile is 32 to 64 px across, or smaller where that would pass `MAX_PIXELS`."""
    width, height = slide.size_level0
    # A power of two matches the pyramid's levels and the sizes at which JPEG decodes.
    downsample = 2 ** max(
        0,
        math.floor(math.log2(tile_level0 / _MIN_TILE_PX)),
        math.ceil(math.log2(math.sqrt(width * height / MAX_PIXELS))),
    )
    if isinstance(slide, TileFolder):
        downsample = min(downsample, slide.SIDE & -slide.SIDE)
        corners, block = slide.corners, slide.SIDE
    else:
        # In blocks, so that a file with no pyramid is never in memory whole.
        block = max(_BLOCK_LEVEL0, 32 * downsample)
        corners = np.array([(x, y) for y in range(0, height, block) for x in range(0, width, block)])
    pixels, damaged = blank(math.ceil(width / downsample), math.ceil(height / downsample)), 0
    pieces = slide.read_tiles(corners, block, block // downsample)
    for (x, y), piece in zip(corners.tolist(), pieces, strict=True):
        if piece is None:
            damaged += min(block, width - x) * min(block, height - y)
        else:
            paste(pixels, piece, x // downsample, y // downsample)
    return Overview(pixels, downsample, damaged)


def read_thumbnail(slide: Slide, long_side_px: int) -> Overview:
    """Read `slide` so that its long side is one to two times `long_side_px`, or its own size if that is less."""
    return read_overview(slide, math.ceil(_MIN_TILE_PX * max(slide.size_level0) / long_side_px))
