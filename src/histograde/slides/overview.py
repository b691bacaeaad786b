"""Read an overview: a small picture of a whole slide, on which tissue is found and heatmaps are painted."""

import math
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

from histograde.slides.base import Corners, Pixels, Slide, blank, paste, resized
from histograde.slides.formats.images import TileFolder
from histograde.slides.quality.morphology import Mask

MAX_PIXELS = 8_000_000
_MIN_TILE_PX = 32
_BLOCK_LEVEL0 = 2048
_PIECES_A_SIDE = 8
_MAX_RETRIED_BLOCKS = 64


@dataclass(frozen=True)
class Overview:
    pixels: Pixels
    downsample: int  # level-0 pixels to one of these, exactly, on both axes
    damaged_level0: int  # the area that could not be read, which shows as white
    damaged: Mask | None = None  # where that is, if anywhere

    def boxes(self, corners: Corners, side_level0: int) -> tuple[Corners, Corners]:
        """Return where each tile starts and ends in these pixels, x then y. Neighbours meet exactly."""
        starts, ends = (
            np.floor(edge / self.downsample + 0.5).astype(np.int64) for edge in (corners, corners + side_level0)
        )
        return starts, ends

    def sums(self, values: ArrayLike, corners: Corners, side_level0: int) -> NDArray[np.int64]:
        """Sum a mask, or a plane of bytes the size of this picture, under each tile."""
        totals = cv2.integral(np.asarray(values, np.uint8))
        size = self.pixels.shape[1::-1]
        (x0, y0), (x1, y1) = (edge.clip(0, size).T for edge in self.boxes(corners, side_level0))
        return np.asarray(totals[y1, x1] - totals[y0, x1] - totals[y1, x0] + totals[y0, x0], np.int64)


def overview_downsample(slide: Slide, tile_level0: int) -> int:
    """Choose a downsample at which a tile is 32 to 64 px across, or less where that would pass `MAX_PIXELS`."""
    # A power of two matches the pyramid's levels and the sizes at which JPEG decodes.
    downsample = 2 ** max(
        0,
        math.floor(math.log2(tile_level0 / _MIN_TILE_PX)),
        math.ceil(math.log2(math.sqrt(math.prod(slide.size_level0) / MAX_PIXELS))),
    )
    return min(downsample, slide.SIDE & -slide.SIDE) if isinstance(slide, TileFolder) else downsample


def read_overview(slide: Slide, tile_level0: int) -> Overview:
    (width, height), downsample = slide.size_level0, overview_downsample(slide, tile_level0)
    if isinstance(slide, TileFolder):
        corners, block = slide.corners, slide.SIDE
    else:
        # In blocks, so that a file with no pyramid is never in memory whole.
        block = max(_BLOCK_LEVEL0, _PIECES_A_SIDE * downsample)
        left, top, across, down = slide.scanned_level0
        corners = _grid(range(left - left % block, left + across, block), range(top - top % block, top + down, block))
    pixels = blank(math.ceil(width / downsample), math.ceil(height / downsample))
    lost = _read_into(pixels, downsample, slide, corners, block, block // downsample)
    if lost and len(lost) <= _MAX_RETRIED_BLOCKS and not isinstance(slide, TileFolder):
        # One bad stored tile should cost its own area, not a block's. In a small level it need cost nothing.
        steps = range(0, block, piece := block // _PIECES_A_SIDE)
        pieces = np.concatenate([_grid(steps, steps) + corner for corner in lost])
        lost, block = _read_into(pixels, downsample, slide, pieces, piece, piece), piece
    if not lost:
        return Overview(pixels, downsample, 0)
    damaged, side = np.zeros(pixels.shape[:2], bool), block // downsample
    for x, y in np.array(lost) // downsample:
        damaged[y : y + side, x : x + side] = True
    return Overview(pixels, downsample, int(damaged.sum()) * downsample**2, damaged)


def read_thumbnail(slide: Slide, long_side_px: int) -> Overview:
    """Read `slide` so that its long side is one to two times `long_side_px`, or its own size if that is less."""
    return read_overview(slide, math.ceil(_MIN_TILE_PX * max(slide.size_level0) / long_side_px))


def _grid(across: range, down: range) -> Corners:
    return np.array([(x, y) for y in down for x in across], np.int64)


def _read_into(
    pixels: Pixels, downsample: int, slide: Slide, corners: Corners, side_level0: int, read_px: int
) -> list[list[int]]:
    """Paste squares of the slide into `pixels`, and return the corners of those that could not be read."""
    lost = []
    for (x, y), square in zip(corners.tolist(), slide.read_tiles(corners, side_level0, read_px), strict=True):
        if square is None:
            lost.append([x, y])
        else:
            paste(pixels, resized(square, side_level0 // downsample), x // downsample, y // downsample)
    return lost
