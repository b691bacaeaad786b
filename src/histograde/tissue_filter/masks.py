"""Find each image's mask, and read the part of it that lies under a patch."""

import math
import os
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np
import openslide
from numpy.typing import NDArray
from PIL import Image

from histograde.execution.errors import SlideError
from histograde.slides.names import extension_of, slide_id_of

_JPEG_NOISE = 25


class MaskFolder:
    """A MaskFolder finds masks. Each has its image's relative path, any image extension, and may end in `_mask`."""

    def __init__(self, images: Path, masks: Path) -> None:
        self._images = images
        self._files: dict[str, list[Path]] = defaultdict(list)
        for folder, _, names in os.walk(masks, followlinks=True):
            for path in (Path(folder, name) for name in sorted(names) if extension_of(name)):
                self._files[_key(path, masks).removesuffix("_mask")].append(path)

    def mask_of(self, image: Path) -> Path | None:
        found = self._files.get(_key(image, self._images), [])
        if len(found) > 1:
            raise SlideError(f"It has two masks, {found[0].name} and {found[1].name}. Remove one.")
        return found[0] if found else None


def _key(path: Path, root: Path) -> str:
    return unicodedata.normalize("NFC", os.path.relpath(path.with_name(slide_id_of(path.name)), root))


class MaskCoding:
    """A MaskCoding says which pixel values mark the tissue of interest: those given, or else all but 0."""

    def __init__(self, values: Collection[int] | None) -> None:
        self._values = values
        self.seen: set[int] = set()  # other than 0, when no values were given

    def marked(self, image: Image.Image, is_jpeg: bool) -> NDArray[np.bool_]:
        """Return the marked pixels. Given values are a palette image's indices, or a colour image's red channel."""
        if image.mode in ("RGBA", "LA"):
            layer = image.convert("RGBA")
            image = Image.alpha_composite(Image.new("RGBA", layer.size, "black"), layer).convert("RGB")
        elif image.mode == "P" and self._values is None and _has_grey_palette(image):
            image = image.convert("L")  # a PNG optimiser may have put white first
        channels = np.atleast_3d(np.asarray(image))
        if self._values is not None:
            if is_jpeg:
                raise SlideError("Its mask is a JPEG, which blurs the values that --mask-values names. Save it as PNG.")
            return np.isin(channels[..., 0], list(self._values))
        brightest = channels.max(axis=2)
        if is_jpeg:
            return brightest > _JPEG_NOISE
        self.seen.update(int(value) for value in np.unique(brightest) if value)
        return brightest > 0


def _has_grey_palette(image: Image.Image) -> bool:
    return not np.ptp(np.reshape(image.getpalette() or [], (-1, 3)), axis=1).any()


class Mask:
    """A Mask covers the whole of its image, and may have fewer pixels than it."""

    def __init__(
        self, pyramid: openslide.OpenSlide | Image.Image, coding: MaskCoding, size_level0: tuple[int, int]
    ) -> None:
        self._pyramid, self._coding = pyramid, coding
        width, height = pyramid.size if isinstance(pyramid, Image.Image) else pyramid.dimensions
        self._scale = width / size_level0[0], height / size_level0[1]
        if not math.isclose(*self._scale, rel_tol=0.02):
            raise SlideError(
                f"It is {size_level0[0]} by {size_level0[1]} px and its mask {width} by {height}, another shape. "
                "Export the mask of the whole image."
            )

    def under(self, box_level0: tuple[int, int, int, int], side_px: int) -> NDArray[np.uint8]:
        """Return how much of each pixel is marked, from 0 to 255, in a box given as left, top, width and height."""
        x, y, width, height = (round(n * scale) for n, scale in zip(box_level0, self._scale * 2, strict=True))
        if isinstance(self._pyramid, Image.Image):
            region = self._pyramid.crop((x, y, x + max(width, 1), y + max(height, 1)))
        else:
            level = self._pyramid.get_best_level_for_downsample(width / side_px)
            downsample = self._pyramid.level_downsamples[level]
            size = max(round(width / downsample), 1), max(round(height / downsample), 1)
            region = self._pyramid.read_region((x, y), level, size)
        marked = self._coding.marked(region, getattr(self._pyramid, "format", None) == "JPEG").astype(np.uint8) * 255
        return np.asarray(cv2.resize(marked, (side_px, side_px), interpolation=cv2.INTER_AREA), np.uint8)


@contextmanager
def open_mask(path: Path, coding: MaskCoding, size_level0: tuple[int, int]) -> Iterator[Mask]:
    try:
        with openslide.OpenSlide(path) if openslide.OpenSlide.detect_format(path) else Image.open(path) as pyramid:
            yield Mask(pyramid, coding, size_level0)
    except Image.DecompressionBombError as error:
        raise SlideError("Its mask is too large for a plain image. Save it smaller, or as a tiled TIFF.") from error
    except (OSError, SyntaxError, openslide.OpenSlideError) as error:
        raise SlideError("Its mask is damaged, or is not an image. Export it again as PNG or TIFF.") from error
