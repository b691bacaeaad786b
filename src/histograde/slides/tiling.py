"""Decide which squares of a slide are its tiles."""

import math
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict

from histograde.execution.errors import HistogradeError, SlideError
from histograde.slides.base import Corners, Slide
from histograde.slides.images import TileFolder
from histograde.slides.masks import read_mask
from histograde.slides.overview import Overview, read_overview
from histograde.slides.tissue import Mask, find_tissue, is_dark_field

# Raise this when tissue finding, tiling or reading changes, so that bags made the old way are not reused.
PIPELINE_VERSION = 1

PLAUSIBLE_MPP = (0.05, 5.0)
PLAUSIBLE_TILE_UM = (16.0, 2048.0)
MAX_SIDE_LEVEL0 = 500_000
_MIN_TILE_LEVEL0 = 32


class Tiling(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    tile_um: float = 224.0
    min_tissue: float = 0.25

    def model_post_init(self, context: object) -> None:
        low, high = PLAUSIBLE_TILE_UM
        if not low <= self.tile_um <= high:
            raise HistogradeError(f"--tile-um is {self.tile_um:g}. Give micrometres between {low:g} and {high:g}.")
        if not 0 < self.min_tissue <= 1:
            raise HistogradeError(f"--min-tissue is {self.min_tissue:g}. Give a share above 0 and at most 1.")


@dataclass(frozen=True)
class TileLayout:
    corners: Corners  # in reading order
    side_level0: int
    mpp: float | None  # None for ready-cut tiles
    tissue_shares: NDArray[np.float64]  # for each tile, how much of the slide's tissue it holds
    tissue_fractions: NDArray[np.float64]  # for each tile, how much of it is tissue
    damaged_tiles: int  # the area that could not be searched for tissue, in tiles
    blurred_tiles: int = 0  # how many more hold tissue that is out of focus


def check_mpp(mpp: float, source: str) -> None:
    low, high = PLAUSIBLE_MPP
    if not low <= mpp <= high:
        raise SlideError(
            f"{source} {mpp:.4g} um/px, which no slide scan has (20x is about 0.5, 40x about 0.25). "
            "Give the true value with --mpp or the table's mpp column."
        )


def lay_tiles(slide: Slide, tiling: Tiling, mpp: float | None = None, mask: Path | None = None) -> TileLayout:
    """Find the tissue and cover it with a grid. `mpp` overrules what the file says, and `mask` what we find."""
    if isinstance(slide, TileFolder):
        return _keep_ready_cut(slide, tiling)
    if max(slide.size_level0) > MAX_SIDE_LEVEL0:
        raise SlideError(f"It is over {MAX_SIDE_LEVEL0:,} px on a side. Export its sections one by one.")
    mpp = _resolution(slide, mpp)
    side = round(tiling.tile_um / mpp)
    if side < _MIN_TILE_LEVEL0:
        raise SlideError(f"At {mpp:.3g} um/px a tile is only {side} px across. Give a finer scan.")
    overview = read_overview(slide, side)
    tissue = _tissue_of(overview, mpp) if mask is None else read_mask(mask, slide, overview)
    if not tissue.any():
        raise SlideError(_why_empty(overview))
    # The grid is centred on the tissue, not fixed to the scan's corner, so a margin of glass changes no tile.
    left, top, width, height = (n * overview.downsample for n in cv2.boundingRect(tissue.astype(np.uint8)))
    grid = np.meshgrid(_centred_steps(left, width, side), _centred_steps(top, height, side))
    corners = np.stack(grid, axis=-1).reshape(-1, 2).astype(np.int64)
    return _keep_tissue(corners, side, mpp, tissue, overview, tiling)


def _centred_steps(start: int, length: int, side: int) -> NDArray[np.int64]:
    """Tile edges over a stretch. A leftover of under a quarter tile is shared between the ends, not given a tile."""
    count = max(math.ceil(length / side - 0.25), 1)
    # A multiple of 8 falls on a whole pixel at every size that JPEG decodes to.
    first = max(start + (length - count * side) // 2, 0) // 8 * 8
    return first + side * np.arange(count, dtype=np.int64)


def _resolution(slide: Slide, given: float | None) -> float:
    mpp = given if given is not None else slide.stated_mpp()
    if mpp is None:
        raise SlideError("The file states no resolution. Give its um/px with --mpp or the table's mpp column.")
    check_mpp(mpp, "The file states" if given is None else "It was given")
    return mpp


def _keep_ready_cut(folder: TileFolder, tiling: Tiling) -> TileLayout:
    overview = read_overview(folder, folder.SIDE)
    tissue = _tissue_of(overview, tiling.tile_um / folder.SIDE)
    if not tissue.any():
        raise SlideError(_why_empty(overview))
    return _keep_tissue(folder.corners, folder.SIDE, None, tissue, overview, tiling)


def _tissue_of(overview: Overview, mpp_level0: float) -> Mask:
    if is_dark_field(overview.pixels):
        raise SlideError("It is dark all over, like a fluorescence scan or a mask. Give the brightfield scan.")
    return find_tissue(overview.pixels, mpp_level0 * overview.downsample)


def _why_empty(overview: Overview) -> str:
    if overview.damaged_level0:
        return "The file is damaged, and what can be read shows no tissue. Copy or scan it again."
    return "No stained tissue was found."


def _keep_tissue(
    corners: Corners, side: int, mpp: float | None, tissue: Mask, overview: Overview, tiling: Tiling
) -> TileLayout:
    sums = cv2.integral(tissue.astype(np.uint8))
    starts, ends = (np.rint(edge / overview.downsample).astype(int) for edge in (corners, corners + side))
    (x0, y0), (x1, y1) = (np.minimum(edge, tissue.shape[::-1]).T for edge in (starts, ends))
    covered = sums[y1, x1] - sums[y0, x1] - sums[y1, x0] + sums[y0, x0]
    fractions = covered / np.maximum((ends - starts).prod(axis=1), 1)
    kept = fractions >= tiling.min_tissue
    if not kept.any():
        raise SlideError(f"Too little tissue: no tile is {tiling.min_tissue:.0%} tissue.")
    damaged = math.ceil(overview.damaged_level0 / side**2)
    return TileLayout(corners[kept], side, mpp, covered[kept] / sums[-1, -1], fractions[kept], damaged)
