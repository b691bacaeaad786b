"""Decode a TIFF's stored JPEG tiles straight to a smaller size. This is the fast reader.

libjpeg-turbo can decode at 1/2, 1/4 or 1/8 size by leaving out fine frequencies, which skips most of the work that
OpenSlide does only for a resize to throw it away.
"""

import math
from collections.abc import Sequence
from pathlib import Path

import simplejpeg
import tifffile

from histograde.slides.base import Pixels, blank
from histograde.slides.formats.stored_tiles import SharedFile, StoredLevel, shrunk

_START, _JFIF, _ADOBE = b"\xff\xd8", b"\xff\xe0", b"\xff\xee"
# The decoder guesses the colour space from markers that Aperio leaves out. An Adobe marker states it outright.
_COLOUR_MARKERS = {
    tifffile.PHOTOMETRIC.RGB: _ADOBE + b"\x00\x0eAdobe\x00\x64\x00\x00\x00\x00\x00",
    tifffile.PHOTOMETRIC.YCBCR: _ADOBE + b"\x00\x0eAdobe\x00\x64\x00\x00\x00\x00\x01",
}
_MAX_SHRINK = 8


def find_jpeg_levels(path: Path, file: SharedFile, level_sizes: Sequence[tuple[int, int]]) -> dict[int, StoredLevel]:
    """Return those of OpenSlide's levels that are stored as plain 8-bit colour JPEG tiles, by level number."""
    try:
        with tifffile.TiffFile(path) as tiff:
            tiled = [page for page in tiff.pages if isinstance(page, tifffile.TiffPage) and page.is_tiled]
            levels = {}
            for level, size in enumerate(level_sizes):
                pages = [page for page in tiled if (page.imagewidth, page.imagelength) == size]
                # With several planes of one size, only OpenSlide knows which is the level.
                if len(pages) == 1 and is_plain_jpeg(pages[0]):
                    levels[level] = jpeg_level(pages[0], file)
            return levels
    except ValueError:  # tifffile is stricter than OpenSlide, which then reads the file alone
        return {}


def is_plain_jpeg(page: tifffile.TiffPage) -> bool:
    if not page.is_tiled:
        return False
    stored_count = math.ceil(page.imagewidth / page.tilewidth) * math.ceil(page.imagelength / page.tilelength)
    return (
        page.compression == tifffile.COMPRESSION.JPEG
        and page.photometric in _COLOUR_MARKERS
        and page.planarconfig == tifffile.PLANARCONFIG.CONTIG
        and (page.samplesperpixel, page.bitspersample) == (3, 8)
        and page.tilewidth % _MAX_SHRINK == page.tilelength % _MAX_SHRINK == 0
        and len(page.dataoffsets) == len(page.databytecounts) == stored_count
    )


def jpeg_level(page: tifffile.TiffPage, file: SharedFile, markers_decide: bool = False) -> StoredLevel:
    """Decode in the colour space that the TIFF states, or with `markers_decide` that a tile's own marker does."""
    tables = _without_colour_markers(page.jpegtables)[:-2] if page.jpegtables else b""
    # What makes a stored tile a whole JPEG: its start, the colour space and the shared tables.
    header = _START + _COLOUR_MARKERS[tifffile.PHOTOMETRIC(page.photometric)] + tables
    offsets, byte_counts, stored_size = page.dataoffsets, page.databytecounts, (page.tilewidth, page.tilelength)

    def decode(number: int, shrink: int) -> Pixels | None:
        width, height = (length // min(shrink, _MAX_SHRINK) for length in stored_size)
        try:
            if byte_counts[number] == 0:  # scanners leave out tiles of bare glass
                return blank(stored_size[0] // shrink, stored_size[1] // shrink)
            data = file.read(offsets[number], byte_counts[number])
            jpeg = header + (data[len(_START) :] if markers_decide else _without_colour_markers(data))
            # A buffer of the right size keeps a damaged header from asking for gigabytes.
            pixels = simplejpeg.decode_jpeg(
                jpeg, min_width=width, min_height=height, buffer=bytearray(3 * width * height)
            )
        except ValueError:
            return None
        return shrunk(pixels, max(shrink // _MAX_SHRINK, 1)) if pixels.shape[:2] == (height, width) else None

    return StoredLevel((page.imagewidth, page.imagelength), stored_size, decode)


def _without_colour_markers(jpeg: bytes) -> bytes:
    """Strip a JPEG's start, and the markers that would overrule the colour space that the TIFF states."""
    position = len(_START)
    while jpeg[position : position + 2] in (_JFIF, _ADOBE):
        position += 2 + int.from_bytes(jpeg[position + 2 : position + 4], "big")
    return jpeg[position:]
