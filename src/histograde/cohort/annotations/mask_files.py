"""Read the pixel values of a PNG or TIFF mask, at no more detail than is asked for."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import tifffile
from numpy.typing import NDArray
from PIL import PngImagePlugin

from histograde.execution.errors import HistogradeError

MAX_PIXELS_AT_ONCE = 250_000_000  # a PNG, or one strip of a TIFF
MAX_TIFF_PIXELS = 4_000_000_000
MAX_VALUES = 64
_MAX_KEPT_PIXELS = 64_000_000
_LOSSY = (tifffile.COMPRESSION.JPEG, tifffile.COMPRESSION.OJPEG)


@dataclass(frozen=True)
class Raster:
    pixels: NDArray[np.integer]  # (height, width): every `step`th pixel of the level that was read
    values: list[int]
    step: int
    size: tuple[int, int]  # the level's width and height


def read_raster(path: Path, width_px: float) -> Raster:
    """Read a mask at `width_px` wide or more, if it has that many. Pixels are subsampled, never averaged."""
    try:
        channels, step, size = (_read_png if path.suffix.lower() == ".png" else _read_tiff)(path, width_px)
    except (LookupError, OSError, RuntimeError, SyntaxError, ValueError) as error:
        raise HistogradeError("It is not a PNG or TIFF mask, or is damaged. Copy or export it again.") from error
    return Raster(np.ascontiguousarray(channels[..., 0]), _values(channels), step, size)


def _step(width: int, height: int, width_px: float) -> int:
    return min(max(int(width / width_px), math.ceil(math.sqrt(width * height / _MAX_KEPT_PIXELS))), width, height)


def _read_png(path: Path, width_px: float) -> tuple[NDArray[np.integer], int, tuple[int, int]]:
    # Not Image.open, whose limit on size suits photographs and can only be moved for the whole process.
    with PngImagePlugin.PngImageFile(path) as image:
        if image.width * image.height > MAX_PIXELS_AT_ONCE:
            raise _too_large(MAX_PIXELS_AT_ONCE)
        step, pixels = _step(*image.size, width_px), np.atleast_3d(np.asarray(image))
        picked = pixels[step // 2 :: step, step // 2 :: step]
        return picked.astype(np.uint8) if picked.dtype == bool else picked, step, image.size


def _read_tiff(path: Path, width_px: float) -> tuple[NDArray[np.integer], int, tuple[int, int]]:
    with tifffile.TiffFile(path) as file:
        page = _level(file, width_px)
        planes, _, height, width, samples = page.shaped
        if page.compression in _LOSSY:
            raise HistogradeError("It is stored as JPEG, which alters a mask's values. Save it with LZW, or as PNG.")
        if page.dtype is None or page.dtype.kind not in "biu":
            raise HistogradeError("Its pixels are not whole numbers. Save it as 8-bit, one value for each class.")
        if width * height > MAX_TIFF_PIXELS:
            raise _too_large(MAX_TIFF_PIXELS)
        if math.prod(page.chunks) > MAX_PIXELS_AT_ONCE * samples:
            raise _too_large(MAX_PIXELS_AT_ONCE)
        step = _step(width, height, width_px)
        rows, columns = np.arange(step // 2, height, step), np.arange(step // 2, width, step)
        picked = np.zeros((len(rows), len(columns), planes * samples), np.promote_types(page.dtype, np.uint8))
        for piece, (plane, _, y, x, _), (_, piece_height, piece_width, _) in page.segments(maxworkers=1):
            if piece is not None:
                down = slice(*np.searchsorted(rows, (y, y + piece_height)))
                across = slice(*np.searchsorted(columns, (x, x + piece_width)))
                picked[down, across, plane : plane + samples] = piece[0][rows[down] - y][:, columns[across] - x]
        return picked, step, (width, height)


def _level(file: tifffile.TiffFile, width_px: float) -> tifffile.TiffPage:
    """Return the smallest pyramid level that is wide enough."""
    series = file.series[0]
    if len(series.pages) > 1 or series.keyframe.imagedepth > 1 or series.keyframe.samplesperpixel > 4:
        raise HistogradeError("It is a stack of planes. Save it as one plane, with one value for each class.")
    levels = [level.keyframe for level in series.levels]
    return next((level for level in reversed(levels) if level.imagewidth >= width_px), levels[0])


def _values(channels: NDArray[np.integer]) -> list[int]:
    flat = channels.reshape(-1, channels.shape[2])
    # A mask is long runs of one value, so the runs' starts are few enough to sort.
    changes = np.zeros(len(flat), bool)
    changes[0] = True
    for channel in flat.T:
        changes[1:] |= channel[1:] != channel[:-1]
    starts = flat[changes]
    values, first, which = np.unique(starts[:, 0], return_index=True, return_inverse=True)
    if len(values) > MAX_VALUES:
        raise HistogradeError(
            f"It has more than {MAX_VALUES} values, so it is a picture or a smoothed mask. Give a mask with one value "
            "for each class, and keep slides out of the annotations folder."
        )
    if (starts != starts[first][which]).any():
        raise HistogradeError(
            "Its classes differ in colour but not in the red channel. Save it as a grey or palette image."
        )
    return values.tolist()


def _too_large(limit: int) -> HistogradeError:
    return HistogradeError(f"It has more than {limit:,} pixels. Save it smaller, or as a tiled, pyramidal TIFF.")
