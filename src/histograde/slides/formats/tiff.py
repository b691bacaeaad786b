"""Read OME-TIFF, and any other TIFF that is not in a scanner vendor's format, through tifffile."""

import math
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np
import tifffile
from openslide import OpenSlide, OpenSlideError

from histograde.execution.errors import SlideError
from histograde.slides.base import FLUORESCENCE, Slide, check_size, downsamples_of
from histograde.slides.formats.images import ImageSlide
from histograde.slides.formats.ome import read_ome
from histograde.slides.formats.stored_tiles import SharedFile, StoredPyramid
from histograde.slides.formats.tiff_levels import Series, sample_format_of, size_of, stored_level
from histograde.slides.formats.tiff_structure import DAMAGED, TIFFFILE_ERRORS, is_tiff, open_whole_tiff
from histograde.slides.formats.tiff_tags import imagej_order, tagged_size_um
from histograde.slides.formats.whole_slide import WholeSlide, bounds_of

_ASSOCIATED_IMAGES = ("label", "macro", "overview", "thumbnail")
_LARGEST_ASSOCIATED_PX = 4096
_MAX_CHANNELS = 8
_GREYS = (tifffile.PHOTOMETRIC.MINISBLACK, tifffile.PHOTOMETRIC.MINISWHITE)


class NotRgbError(Exception):
    """The TIFF's colours, such as a palette's, need another reader. The arguments are its pixel size and source."""


def is_generic_tiff(path: Path) -> bool:
    return is_tiff(path) and OpenSlide.detect_format(path) in (None, "generic-tiff")


def open_tiff(path: Path) -> Slide:
    try:
        return TiffSlide(path)
    except NotRgbError as error:
        slide = WholeSlide(path) if OpenSlide.detect_format(path) else ImageSlide(path)
        slide.pixel_size_um, slide.mpp_source = error.args
        return slide


class TiffSlide(StoredPyramid):
    def __init__(self, path: Path) -> None:
        with ExitStack() as stack:
            self._file = SharedFile(path)
            stack.callback(self._file.close)
            try:
                self._read_layout(stack.enter_context(open_whole_tiff(path)))
            except TIFFFILE_ERRORS as error:
                raise SlideError(DAMAGED) from error
            self._closing = stack.pop_all()

    def _read_layout(self, tiff: tifffile.TiffFile) -> None:
        check_size(tiff.pages.first.imagewidth, tiff.pages.first.imagelength)
        # Before tifffile parses the XML, which it does without guarding against entities.
        described = read_ome(tiff.ome_metadata or "") if tiff.is_ome else {}
        pyramid = _pyramid(tiff.series)
        page, self.size_level0 = pyramid[0].keyframe, size_of(pyramid[0])
        check_size(*self.size_level0)
        ome = described.get(self.size_level0)
        if ome and ome.pixel_size_um:
            self.pixel_size_um, self.mpp_source = ome.pixel_size_um, "OME-XML"
        elif size := tagged_size_um(tiff, page):
            self.pixel_size_um, self.mpp_source = size, "TIFF tags"
        if ome and ome.is_fluorescence:
            raise SlideError(FLUORESCENCE)
        order = _rgb_order(pyramid[0], ome.rgb_order if ome else imagej_order(tiff))
        if order is None:
            raise NotRgbError(self.pixel_size_um, self.mpp_source)
        # The smallest level shows the most of the slide in a few tiles.
        alike = [level for level in pyramid if (level.dtype, level.axes) == (pyramid[0].dtype, pyramid[0].axes)]
        sample_format = sample_format_of(alike[-1], self._file, order, ome.significant_bits if ome else 0)
        self._levels = [stored_level(level, self._file, sample_format) for level in alike]
        self._downsamples = downsamples_of([level.size for level in self._levels])
        self.format_name = "OME-TIFF" if tiff.is_ome else "tiled TIFF" if page.is_tiled else "TIFF"
        self.icc_profile = page.iccprofile
        if 0 in page.databytecounts and not tiff.is_ome:
            # QuPath opens a sparse TIFF through OpenSlide, and counts from the corner of the tiles that are there.
            with suppress(OpenSlideError), OpenSlide(tiff.filehandle.path) as handle:
                self.bounds_level0 = bounds_of(handle.properties)

    def __exit__(self, *error: object) -> None:
        self._closing.close()


def _pyramid(every_series: Sequence[Series]) -> list[Series]:
    """Return the scan's levels, largest first. Some writers store each as an image of its own, beside the label's."""
    scans = [series for series in every_series if not any(word in series.name.lower() for word in _ASSOCIATED_IMAGES)]
    main, *others = sorted(scans or every_series, key=lambda series: -math.prod(size_of(series)))
    (width, height), levels = size_of(main), list(main.levels)
    for series in others:
        across, down = size_of(series)
        same_shape = abs(across * height - down * width) <= width + height and 1.5 * across <= width
        if same_shape and series.keyframe.is_tiled and series.axes == main.axes:
            levels.append(series)
        elif not same_shape and max(across, down) > min(_LARGEST_ASSOCIATED_PX, max(width, height) // 2):
            raise SlideError("It holds several scans. Export each as a file of its own.")
    return sorted(levels, key=lambda series: -size_of(series)[0])


def _rgb_order(series: Series, channel_order: tuple[int, ...] | None) -> tuple[int, ...] | None:
    """Return the channels of red, green and blue, or None for colours that another reader must convert."""
    page, channels = series.keyframe, dict(zip(series.axes, series.shape, strict=True)).get("C", 1)
    is_rgb = page.photometric == tifffile.PHOTOMETRIC.RGB or (
        page.photometric == tifffile.PHOTOMETRIC.YCBCR and page.compression == tifffile.COMPRESSION.JPEG
    )
    is_grey = page.photometric in _GREYS
    if not is_rgb and not (channel_order and is_grey and channels * page.samplesperpixel == 3):
        if channels > 1:
            raise SlideError(f"It has {channels} channels that are not red, green and blue. {FLUORESCENCE}")
        if is_grey:
            raise SlideError("It is not a colour image. Give the brightfield scan of the stained slide.")
        if len(series.pages) == 1:
            return None
    if series.size != math.prod(page.shape) * (3 if is_grey and page.samplesperpixel == 1 else 1):
        raise SlideError("It holds several planes or scans. Export the one in focus as a file of its own.")
    if page.dtype not in (np.uint8, np.uint16) or page.bitspersample < 8:
        raise SlideError(f"Its pixels are {page.bitspersample}-bit {page.dtype} numbers. Export it as 8-bit RGB.")
    if (is_rgb and not 3 <= page.samplesperpixel <= _MAX_CHANNELS) or page.imagedepth > 1:
        raise SlideError(DAMAGED)
    return (0, 1, 2) if is_rgb else channel_order
