"""Pixels to a JPEG-tiled pyramidal TIFF, as a scanner would write it."""

from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
import tifffile

from histograde.execution.files import atomic_file

DESCRIPTION = "Synthetic slide drawn by histograde. Not patient tissue."
DOWNSAMPLE = 4
UM_PER_CM = 10_000


def write_pyramid(
    path: Path, pixels: np.ndarray, mpp: float | None, *, tile: int = 256, levels: int = 3, quality: int = 85
) -> None:
    """Write (height, width, 3) RGB bytes as a slide that OpenSlide opens as `generic-tiff`.

    `mpp` is level 0's micrometres per pixel; with `None` the file states no physical size. Each level's sides are
    a quarter of the last's, rounded down, and the pyramid stops early when nothing would be left.
    """
    with atomic_file(path) as temporary, tifffile.TiffWriter(temporary) as tiff:
        for level in range(levels):
            per_cm = None if mpp is None else UM_PER_CM / (mpp * DOWNSAMPLE**level)
            tiff.write(
                _tiles(pixels, tile),
                shape=pixels.shape,
                dtype=pixels.dtype,
                photometric="rgb",
                tile=(tile, tile),
                compression="jpeg",
                compressionargs={"level": quality},
                # OpenSlide takes a later page for a level only if it is marked as a reduced image.
                subfiletype=tifffile.FILETYPE.REDUCEDIMAGE if level else 0,
                resolution=None if per_cm is None else (per_cm, per_cm),
                resolutionunit=None if per_cm is None else tifffile.RESUNIT.CENTIMETER,
                description=DESCRIPTION,
                metadata=None,
            )
            height, width = pixels.shape[0] // DOWNSAMPLE, pixels.shape[1] // DOWNSAMPLE
            if not (height and width):
                break
            # Readers take the scale from the ratio of sizes, so the whole image is shrunk, odd edge included.
            pixels = cv2.resize(pixels, (width, height), interpolation=cv2.INTER_AREA)


def _tiles(pixels: np.ndarray, side: int) -> Iterator[np.ndarray]:
    """Whole tiles, row by row. Padding repeats the edge, since JPEG would smear black padding into the picture."""
    for y in range(0, pixels.shape[0], side):
        for x in range(0, pixels.shape[1], side):
            part = pixels[y : y + side, x : x + side]
            yield cv2.copyMakeBorder(part, 0, side - part.shape[0], 0, side - part.shape[1], cv2.BORDER_REPLICATE)
