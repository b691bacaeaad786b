"""Decode a TIFF's stored JPEG tiles straight to a smaller size. This is the fast reader.

libjpeg-turbo can decode at 1/2, 1/4 or 1/8 size by leaving out fine frequencies, which skips most of the work that
OpenSlide does only for a resize to throw it away.
"""

import math

import simplejpeg
import tifffile

from histograde.slides.base import Pixels, blank
from histograde.slides.formats.jpeg_colour import holds_ycbcr, is_colour_jpeg, whole_jpeg
from histograde.slides.formats.stored_tiles import SharedFile, StoredLevel, shrunk

_MAX_SHRINK = 8


def is_plain_jpeg(page: tifffile.TiffPage) -> bool:
    if not (page.is_tiled and is_colour_jpeg(page)):
        return False
    stored_count = math.ceil(page.imagewidth / page.tilewidth) * math.ceil(page.imagelength / page.tilelength)
    return (
        page.tilewidth % _MAX_SHRINK == page.tilelength % _MAX_SHRINK == 0
        and len(page.dataoffsets) == len(page.databytecounts) == stored_count
    )


def jpeg_level(page: tifffile.TiffPage, file: SharedFile) -> StoredLevel:
    offsets, byte_counts, stored_size = page.dataoffsets, page.databytecounts, (page.tilewidth, page.tilelength)
    tables, is_ycbcr = page.jpegtables, holds_ycbcr(page, file)

    def decode(number: int, shrink: int) -> Pixels | None:
        width, height = (length // min(shrink, _MAX_SHRINK) for length in stored_size)
        try:
            if byte_counts[number] == 0:  # scanners leave out tiles of bare glass
                return blank(stored_size[0] // shrink, stored_size[1] // shrink)
            jpeg = whole_jpeg(file.read(offsets[number], byte_counts[number]), tables, is_ycbcr)
            # A buffer of the right size keeps a damaged header from asking for gigabytes.
            pixels = simplejpeg.decode_jpeg(
                jpeg, min_width=width, min_height=height, buffer=bytearray(3 * width * height)
            )
        except ValueError:
            return None
        return shrunk(pixels, max(shrink // _MAX_SHRINK, 1)) if pixels.shape[:2] == (height, width) else None

    return StoredLevel((page.imagewidth, page.imagelength), stored_size, decode)
