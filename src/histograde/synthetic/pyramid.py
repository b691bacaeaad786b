"""Write pixels as a JPEG-tiled pyramidal TIFF, as a scanner would."""

from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
import tifffile

from histograde.execution.files import atomic_file

DESCRIPTION = "Synthetic slide drawn by histograde. Not patient tissue."
DOWNSAMPLE = 4
UM_PER_CM = 10_000

Level = tuple[tuple[int, ...], Iterator[np.ndarray]]  # its shape, and its tiles in reading order


def write_pyramid(
    path: Path, pixels: np.ndarray, mpp: float | None, *, tile: int = 256, levels: int = 3, quality: int = 85
) -> None:
    """Write (height, width, 3) RGB bytes as a slide that OpenSlide opens as `generic-tiff`.

    `mpp` is level 0's micrometres per pixel; with `None` the file states no physical size. Each level's sides are
    a quarter of the last's, rounded down, and the pyramid stops early when nothing would be left.
    """
    pyramid = [pixels]
    while len(pyramid) < levels and min(pyramid[-1].shape[:2]) >= DOWNSAMPLE:
        # Readers take the scale from the ratio of sizes, so the whole image is shrunk, odd edge included.
        size = [length // DOWNSAMPLE for length in pyramid[-1].shape[1::-1]]
        pyramid.append(cv2.resize(pyramid[-1], size, interpolation=cv2.INTER_AREA))
    write_levels(path, [(level.shape, _tiles(level, tile)) for level in pyramid], mpp, DESCRIPTION, tile, quality)


def write_levels(path: Path, levels: list[Level], mpp: float | None, description: str, tile: int, quality: int) -> None:
    with atomic_file(path) as temporary, tifffile.TiffWriter(temporary, bigtiff=levels[0][0][0] > 50_000) as tiff:
        for level, (shape, tiles) in enumerate(levels):
            tiff.write(
                tiles,
                shape=shape,
                dtype=np.uint8,
                photometric="rgb",
                tile=(tile, tile),
                compression="jpeg",
                compressionargs={"level": quality},
                # OpenSlide takes a later page for a level only if it is marked as a reduced image.
                subfiletype=tifffile.FILETYPE.REDUCEDIMAGE if level else 0,
                resolution=None if mpp is None else (UM_PER_CM / (mpp * DOWNSAMPLE**level),) * 2,
                resolutionunit=None if mpp is None else tifffile.RESUNIT.CENTIMETER,
                description=description,
                metadata=None,
            )


def _tiles(pixels: np.ndarray, side: int) -> Iterator[np.ndarray]:
    """Yield whole tiles, row by row. Padding repeats the edge, since JPEG would smear black into the picture."""
    for y in range(0, pixels.shape[0], side):
        for x in range(0, pixels.shape[1], side):
            part = pixels[y : y + side, x : x + side]
            yield cv2.copyMakeBorder(part, 0, side - part.shape[0], 0, side - part.shape[1], cv2.BORDER_REPLICATE)
