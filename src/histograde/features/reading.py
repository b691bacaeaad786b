"""What a reader process does with a slide. It imports little, since every reader waits for that."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from histograde.execution.errors import SlideError
from histograde.execution.progress import log
from histograde.slides.base import Corners, Pixels, Slide
from histograde.slides.blue_ratio import blue_ratio
from histograde.slides.formats.images import TileFolder
from histograde.slides.sources import SlideSource
from histograde.slides.tiling import TileLayout, Tiling

_open: dict[str, tuple[Slide, ExitStack]] = {}  # the slide that this process read last


@dataclass(frozen=True)
class Visit:
    """One opening of a slide. The token keeps a reader from serving a later visit with a handle that is out of date."""

    source: SlideSource
    token: str


@dataclass(frozen=True)
class Block:
    tiles: Pixels  # (tiles, px, px, 3); those that are not readable hold anything
    readable: NDArray[np.bool_]
    blue_ratios: NDArray[np.float32]


def load() -> None:
    """To be called, it must be imported, and with it the slide libraries."""


def extent_of(visit: Visit) -> tuple[tuple[int, int], tuple[int, int, int, int]]:
    slide = _opened(visit)
    return slide.size_level0, slide.scanned_level0


def lay(visit: Visit, tiling: Tiling) -> tuple[TileLayout, tuple[str, ...]]:
    """The tiles, and where they are ready-cut, their files' names."""
    slide = _opened(visit)
    layout = visit.source.lay_tiles(slide, tiling)
    if not isinstance(slide, TileFolder):
        return layout, ()
    return layout, tuple(slide.file_at(corner).name for corner in layout.corners.tolist())


def read_block(visit: Visit, corners: Corners, side_level0: int, side_px: int, threads: int, rated: bool) -> Block:
    count, read = len(corners), _opened(visit).tile_reader(corners, side_level0, side_px)
    block = Block(np.empty((count, side_px, side_px, 3), np.uint8), np.zeros(count, bool), np.zeros(count, np.float32))

    def fill(position: int) -> None:
        if (tile := read(position)) is not None:
            block.tiles[position], block.readable[position] = tile, True
            if rated:
                block.blue_ratios[position] = blue_ratio(tile)

    with ThreadPoolExecutor(threads) as pool:
        list((pool.map if threads > 1 else map)(fill, range(count)))
    return block


def _opened(visit: Visit) -> Slide:
    if visit.token not in _open:
        while _open:
            _open.popitem()[1][1].close()
        stack = ExitStack()
        _open[visit.token] = stack.enter_context(visit.source.open()), stack
    return _open[visit.token][0]


def reason_for(error: Exception) -> str:
    """Free of the file's name, which may identify a patient and would end up in a grader."""
    if isinstance(error, SlideError):
        return str(error)
    log.debug("A slide failed.", exc_info=error)
    return f"It could not be read ({getattr(error, 'strerror', None) or type(error).__name__})."
