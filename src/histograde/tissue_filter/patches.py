"""Cut images and their masks into the patches that the tissue filter learns from. This imports no torch."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from histograde.features.reading import SlideHandle
from histograde.slides.base import Pixels, Slide, resized
from histograde.slides.discovery import MAX_TILE_PX
from histograde.slides.formats.images import ImageSlide, read_image
from histograde.slides.sources import SlideSource
from histograde.slides.tiling import Tiling, lay_tiles
from histograde.tissue_filter.masks import MaskCoding, open_mask


@dataclass(frozen=True)
class PatchCutter:
    coding: MaskCoding
    patch_px: int
    um_per_px: float
    patches_per_slide: int
    rng: np.random.Generator

    def patches(self, source: SlideSource, image: Path, mask: Path) -> Iterator[Pixels | None]:
        """Yield red, green, blue and mask patches of `image` (the source, or one of its tiles), or None if damaged."""
        if source.kind == "tiles":
            yield self._whole(image, mask)
            return
        with source.open() as slide:
            if isinstance(slide, ImageSlide) and source.mpp is None and max(slide.size_level0) <= MAX_TILE_PX:
                yield self._whole(image, mask)
            else:
                yield from self._cut(slide, source.mpp, mask)

    def _whole(self, image: Path, mask: Path) -> Pixels:
        pixels = read_image(image)
        size = pixels.shape[1], pixels.shape[0]
        with open_mask(mask, self.coding, size) as opened:
            return np.dstack([resized(pixels, self.patch_px), opened.under((0, 0, *size), self.patch_px)])

    def _cut(self, slide: Slide, mpp: float | None, mask: Path) -> Iterator[Pixels | None]:
        """Yield patches of tissue only, since the filter is never asked about bare glass."""
        layout = lay_tiles(slide, Tiling(tile_um=self.patch_px * self.um_per_px), mpp)
        side = layout.side_level0
        corners = layout.corners[np.sort(self.rng.permutation(len(layout.corners))[: self.patches_per_slide])]
        with (
            open_mask(mask, self.coding, slide.size_level0) as opened,
            closing(slide.read_tiles(corners, side, self.patch_px)) as tiles,
        ):
            for (x, y), tile in zip(corners.tolist(), tiles, strict=True):
                yield None if tile is None else np.dstack([tile, opened.under((x, y, side, side), self.patch_px)])


def cut_in_reader(handle: SlideHandle, cutter: PatchCutter, mask: Path) -> tuple[list[Pixels | None], PatchCutter]:
    """Cut a slide in a reader process. Return the cutter too, whose random state and seen mask values have moved on."""
    return list(cutter.patches(handle.source, handle.source.path, mask)), cutter
