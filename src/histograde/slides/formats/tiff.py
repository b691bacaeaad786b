"""Read OME-TIFF, and every other TIFF that is no scanner's own format, through tifffile."""

import math
import struct
from collections.abc import Sequence
from contextlib import ExitStack
from functools import lru_cache
from pathlib import Path

import numpy as np
import tifffile
from numpy.typing import NDArray
from openslide import OpenSlide
from PIL import Image

from histograde.execution.errors import SlideError
from histograde.slides.base import FLUORESCENCE, Pixels, Slide, blank, check_size, downsamples_of, on_white
from histograde.slides.formats.images import ImageSlide
from histograde.slides.formats.jpeg_tiles import is_plain_jpeg, jpeg_level
from histograde.slides.formats.ome import MICROMETRES_IN, OmeImage, read_ome
from histograde.slides.formats.stored_tiles import SharedFile, StoredLevel, StoredPyramid, magic_number, shrunk
from histograde.slides.formats.whole_slide import WholeSlide

MAX_UNTILED_PIXELS = 180_000_000  # as for plain images
_MAGIC_NUMBERS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_DAMAGED = "The TIFF is damaged or cut short. Copy it again."
_SIDE_PICTURES = ("label", "macro", "overview", "thumbnail")
_LARGEST_SIDE_PICTURE_PX = 4096
_UNITS: dict[int, float] = {tifffile.RESUNIT.CENTIMETER: 10_000.0, tifffile.RESUNIT.INCH: 25_400.0}
_GREYS = (tifffile.PHOTOMETRIC.MINISBLACK, tifffile.PHOTOMETRIC.MINISWHITE)

Series = tifffile.TiffPageSeries


class NotRgbError(SlideError):
    """The TIFF has colours that tifffile does not convert, such as a palette's or a printer's."""


def is_generic_tiff(path: Path) -> bool:
    is_tiff = magic_number(path) in _MAGIC_NUMBERS and path.suffix.lower() != ".ndpi"
    return is_tiff and OpenSlide.detect_format(path) in (None, "generic-tiff")


def open_tiff(path: Path) -> Slide:
    try:
        return TiffSlide(path)
    except NotRgbError:
        return WholeSlide(path) if OpenSlide.detect_format(path) else ImageSlide(path)


class TiffSlide(StoredPyramid):
    def __init__(self, path: Path) -> None:
        with ExitStack() as stack:
            self._file = SharedFile(path)
            stack.callback(self._file.close)
            try:
                # Left to itself, tifffile opens whatever other files the XML names.
                self._read_layout(stack.enter_context(tifffile.TiffFile(path, _multifile=False)))
            except (ValueError, LookupError, TypeError, ArithmeticError, RuntimeError, struct.error) as error:
                raise SlideError(_DAMAGED) from error
            self._closing = stack.pop_all()

    def _read_layout(self, tiff: tifffile.TiffFile) -> None:
        check_size(tiff.pages.first.imagewidth, tiff.pages.first.imagelength)
        # Before tifffile parses the XML, which it does without guarding against entities.
        described = read_ome(tiff.ome_metadata or "") if tiff.is_ome else {}
        pyramid = _pyramid(tiff.series)
        page, self.size_level0 = pyramid[0].keyframe, _size(pyramid[0])
        check_size(*self.size_level0)
        ome = described.get(self.size_level0)
        _check_colours(pyramid[0], ome)
        self._levels = [_stored_level(level, self._file, tiff.is_ome) for level in pyramid]
        self._downsamples = downsamples_of([level.size for level in self._levels])
        self.format_name = "OME-TIFF" if tiff.is_ome else "tiled TIFF" if page.is_tiled else "TIFF"
        if ome and ome.pixel_size_um:
            self.pixel_size_um, self.mpp_source = ome.pixel_size_um, "OME-XML"
        else:
            unit = _UNITS.get(page.resolutionunit) or MICROMETRES_IN.get((tiff.imagej_metadata or {}).get("unit", ""))
            # Writers with nothing to say put 1, or a screen's or printer's dots per inch.
            if unit and min(page.resolution) > 0 and not (unit == 25_400 and page.resolution[0] <= 600):
                self.pixel_size_um = unit / page.resolution[0], unit / page.resolution[1]
                self.mpp_source = "TIFF tags"

    def __exit__(self, *error: object) -> None:
        self._closing.close()


def _size(series: Series) -> tuple[int, int]:
    return series.keyframe.imagewidth, series.keyframe.imagelength


def _pyramid(every_series: Sequence[Series]) -> list[Series]:
    """Return the scan's levels, largest first. Some writers store each as an image of its own, beside the label's."""
    scans = [series for series in every_series if not any(word in series.name.lower() for word in _SIDE_PICTURES)]
    main, *others = sorted(scans or every_series, key=lambda series: -math.prod(_size(series)))
    (width, height), levels = _size(main), list(main.levels)
    for series in others:
        across, down = _size(series)
        same_shape = abs(across * height - down * width) <= width + height and 1.5 * across <= width
        if same_shape and series.keyframe.is_tiled and series.axes == main.axes:
            levels.append(series)
        elif not same_shape and max(across, down) > min(_LARGEST_SIDE_PICTURE_PX, max(width, height) // 2):
            raise SlideError("It holds several scans. Export each as a file of its own.")
    return sorted(levels, key=lambda series: -_size(series)[0])


def _check_colours(series: Series, ome: OmeImage | None) -> None:
    page, sizes = series.keyframe, dict(zip(series.axes, series.shape, strict=True))
    channels = sizes.get("C", 1)
    if ome and ome.is_fluorescence:
        raise SlideError(FLUORESCENCE)
    is_rgb = page.photometric == tifffile.PHOTOMETRIC.RGB or (
        page.photometric == tifffile.PHOTOMETRIC.YCBCR and page.compression == tifffile.COMPRESSION.JPEG
    )
    if not is_rgb and not (ome and ome.channels_may_be_rgb and channels * page.samplesperpixel == 3):
        if channels > 1:
            raise SlideError(f"It has {channels} channels that are not red, green and blue. {FLUORESCENCE}")
        if page.photometric in _GREYS:
            raise SlideError("It is not a colour image. Give the brightfield scan of the stained slide.")
        raise NotRgbError("Its colours are not RGB. Export it as 8-bit RGB.")
    if len(series.pages) != (1 if is_rgb or page.samplesperpixel == 3 else 3):
        raise SlideError("It holds several planes or scans. Export the one in focus as a file of its own.")
    if page.dtype not in (np.uint8, np.uint16):
        raise SlideError(f"Its pixels are {page.dtype} numbers. Export it as 8-bit RGB.")


def _stored_level(series: Series, file: SharedFile, is_ome: bool) -> StoredLevel:
    page, size = series.keyframe, _size(series)
    if page.compression not in tifffile.TIFF.DECOMPRESSORS:
        raise SlideError(f"Its compression ({int(page.compression)}) cannot be read. Export it with JPEG or LZW.")
    stored_size = (page.tilewidth, page.tilelength) if page.is_tiled else (size[0], min(page.rowsperstrip, size[1]))
    if math.prod(stored_size if page.is_tiled else size) > MAX_UNTILED_PIXELS:
        raise SlideError("It is too large for a plain image. Save it as a tiled, pyramidal TIFF.")
    if is_plain_jpeg(page):
        # Bio-Formats tags a file as RGB and then writes ordinary JPEGs, which are not.
        return jpeg_level(page, file, markers_decide=is_ome)
    count = math.ceil(size[0] / stored_size[0]) * math.ceil(size[1] / stored_size[1])
    # Each colour may be stored apart: as a run of the page's tiles, or as a page.
    runs = page.samplesperpixel if page.planarconfig == tifffile.PLANARCONFIG.SEPARATE else 1
    pages = [each for each in series.pages if each is not None and len(each.dataoffsets) == runs * count]
    if len(pages) < len(series.pages):
        raise SlideError("Part of it is missing, or in other files. Copy it again, or export it as one file.")
    decompress, tables = page.decode, page.jpegtables

    @lru_cache(maxsize=1)  # a whole picture is often one strip
    def full_size(number: int) -> Pixels:
        planes = []
        for each in pages:
            for index in range(number, runs * count, count):
                if each.databytecounts[index] == 0:
                    return blank(*stored_size)
                data = file.read(each.dataoffsets[index], each.databytecounts[index])
                planes.append(np.asarray(decompress(data, index, jpegtables=tables)[0])[0])
        return _as_rgb(planes[0] if len(planes) == 1 else np.concatenate(planes, axis=2), page)

    def decode(number: int, shrink: int) -> Pixels | None:
        try:
            return shrunk(full_size(number), shrink)
        except (ValueError, RuntimeError):  # every codec's error is one of these
            return None

    return StoredLevel(size, stored_size, decode)


def _as_rgb(samples: NDArray[np.integer], page: tifffile.TiffPage) -> Pixels:
    pixels = (samples >> (page.bitspersample - 8)).astype(np.uint8) if page.bitspersample > 8 else samples
    if page.extrasamples and page.extrasamples[0] != tifffile.EXTRASAMPLE.UNSPECIFIED:
        mode = "RGBa" if page.extrasamples[0] == tifffile.EXTRASAMPLE.ASSOCALPHA else "RGBA"
        return on_white(Image.frombytes(mode, pixels.shape[1::-1], pixels[..., :4].tobytes()))
    return np.ascontiguousarray(pixels[..., :3], np.uint8)
