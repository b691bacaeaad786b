"""What every kind of slide offers.

Names carry their units: `_um` is micrometres, `_level0` is pixels of the slide's full resolution, and `_px` is pixels
of the picture that is returned. A corner is a tile's top left, x then y, in level-0 pixels.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from histograde.execution.parallel import ordered_map, usable_cores

Pixels = NDArray[np.uint8]  # (height, width, 3), RGB
Corners = NDArray[np.int64]  # (tiles, 2)
TileReader = Callable[[int], Pixels | None]

WHITE = 255
# Levels are often a hair off their nominal downsample (4.0003), which must not push the reader to a larger one.
DOWNSAMPLE_TOLERANCE = 1.02
_TILES_AHEAD_FOR_EACH_CORE = 4


class Slide(AbstractContextManager["Slide"], ABC):
    size_level0: tuple[int, int]  # width, height

    @property
    def scanned_level0(self) -> tuple[int, int, int, int]:
        """Left, top, width and height of the part that holds pixels. Some formats set it on a much larger canvas."""
        return (0, 0, *self.size_level0)

    def stated_mpp(self) -> float | None:
        """The micrometres per level-0 pixel that the file gives, if any."""
        return None

    @abstractmethod
    def tile_reader(self, corners: Corners, side_level0: int, side_px: int) -> TileReader:
        """A thread-safe function from a position in `corners`, asked for once, to its pixels; None if damaged.

        Whatever lies outside the slide, or is transparent, is white.
        """

    def read_tiles(self, corners: Corners, side_level0: int, side_px: int) -> Generator[Pixels | None, None, None]:
        """The tiles in order, read on all cores a little ahead of the caller."""
        read, cores = self.tile_reader(corners, side_level0, side_px), usable_cores()
        with ThreadPoolExecutor(cores, thread_name_prefix="histograde-read") as pool:
            yield from ordered_map(pool, read, range(len(corners)), ahead=_TILES_AHEAD_FOR_EACH_CORE * cores)

    def __exit__(self, *error: object) -> None:
        return None


def resized(pixels: Pixels, side_px: int) -> Pixels:
    if pixels.shape[:2] == (side_px, side_px):
        return pixels
    # Averaging over areas does not alias when it shrinks, but it makes blocks when it enlarges.
    method = cv2.INTER_AREA if min(pixels.shape[:2]) >= side_px else cv2.INTER_CUBIC
    return np.asarray(cv2.resize(pixels, (side_px, side_px), interpolation=method), np.uint8)


def on_white(image: Image.Image) -> Pixels:
    if image.has_transparency_data:
        layer = image.convert("RGBA")
        image = Image.new("RGB", layer.size, (WHITE,) * 3)
        image.paste(layer, mask=layer)
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


def paste(canvas: Pixels, piece: Pixels, x: int, y: int) -> None:
    """Copy the part of `piece` that falls on `canvas` when its top left is at (x, y)."""
    left, top = max(x, 0), max(y, 0)
    right, bottom = min(x + piece.shape[1], canvas.shape[1]), min(y + piece.shape[0], canvas.shape[0])
    if left < right and top < bottom:
        canvas[top:bottom, left:right] = piece[top - y : bottom - y, left - x : right - x]


def blank(width: int, height: int) -> Pixels:
    return np.full((height, width, 3), WHITE, np.uint8)
