"""Read slides that are ordinary pictures: one image, such as a TMA core, or a folder of ready-cut tiles."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from openslide import OpenSlide
from PIL import Image, UnidentifiedImageError

from histograde.execution.errors import SlideError
from histograde.slides.base import Corners, Pixels, Slide, TileReader, blank, check_size, on_white, paste, resized
from histograde.slides.names import IMAGE_EXTENSIONS, TIFF_EXTENSIONS, extension_of

_COLOUR_MODES = ("RGB", "RGBA", "RGBX", "P", "CMYK", "YCbCr")


def is_plain_image(path: Path) -> bool:
    return extension_of(path.name) in IMAGE_EXTENSIONS + TIFF_EXTENSIONS and OpenSlide.detect_format(path) is None


def read_image(path: Path) -> Pixels:
    try:
        with Image.open(path) as image:
            check_size(*image.size)
            if image.mode not in _COLOUR_MODES:
                raise SlideError("It is not a colour image. Give the brightfield scan of the stained slide.")
            return on_white(image)
    except Image.DecompressionBombError as error:
        raise SlideError("It is too large for a plain image. Save it as a tiled, pyramidal TIFF.") from error
    except UnidentifiedImageError as error:
        raise SlideError("It is not a slide or image that can be read. Copy it again, or export it as SVS.") from error
    except (OSError, SyntaxError, ValueError) as error:
        raise SlideError("The image is damaged or cut short. Copy it again.") from error


class ImageSlide(Slide):
    """A plain image states no resolution, since the dpi in such files is the screen's or the printer's."""

    def __init__(self, path: Path) -> None:
        self._pixels, self.format_name = read_image(path), f"{path.suffix[1:].upper()} image"
        self.size_level0 = self._pixels.shape[1], self._pixels.shape[0]

    def tile_reader(self, corners: Corners, side_level0: int, side_px: int) -> TileReader:
        def read(index: int) -> Pixels:
            x, y = corners[index].tolist()
            canvas = blank(side_level0, side_level0)
            paste(canvas, self._pixels, -x, -y)
            return resized(canvas, side_px)

        return read


class TileFolder(Slide):
    """A tile folder lays ready-cut tiles out in name order as a contact sheet, which gives each a corner."""

    SIDE = 224
    format_name = "tile folder"

    def __init__(self, files: Sequence[Path]) -> None:
        if not files:
            raise SlideError("The folder holds no tiles.")
        self.files = files
        self._columns = math.ceil(math.sqrt(len(files)))
        self.size_level0 = self._columns * self.SIDE, math.ceil(len(files) / self._columns) * self.SIDE
        rows, columns = np.divmod(np.arange(len(files), dtype=np.int64), self._columns)
        self.corners: Corners = np.column_stack([columns, rows]) * self.SIDE

    def file_at(self, corner: Sequence[int]) -> Path:
        x, y = corner
        return self.files[y // self.SIDE * self._columns + x // self.SIDE]

    def tile_reader(self, corners: Corners, side_level0: int, side_px: int) -> TileReader:
        """Return a reader of whole tiles only: `corners` must be some of this folder's own."""

        def read(index: int) -> Pixels | None:
            try:
                return resized(read_image(self.file_at(corners[index].tolist())), side_px)
            except SlideError:
                return None

        return read
