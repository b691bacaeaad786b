"""Settle whether a TIFF's JPEG tiles hold RGB or YCbCr. The TIFF's tag and the tiles' markers are each often wrong."""

from contextlib import suppress

import numpy as np
import simplejpeg
import tifffile
from numpy.typing import NDArray

from histograde.slides.formats.stored_tiles import SharedFile

_START, _JFIF, _ADOBE = b"\xff\xd8", b"\xff\xe0", b"\xff\xee"
_ADOBE_BODY = b"\x00\x0eAdobe\x00\x64\x00\x00\x00\x00"  # and one byte more: 0 for RGB, 1 for YCbCr
_SAMPLED_TILES = 4


def is_colour_jpeg(page: tifffile.TiffPage) -> bool:
    return (
        page.compression == tifffile.COMPRESSION.JPEG
        and page.photometric in (tifffile.PHOTOMETRIC.RGB, tifffile.PHOTOMETRIC.YCBCR)
        and page.planarconfig == tifffile.PLANARCONFIG.CONTIG
        and (page.samplesperpixel, page.bitspersample) == (3, 8)
    )


def whole_jpeg(tile: bytes, tables: bytes | None, is_ycbcr: bool) -> bytes:
    """Join a stored tile to the page's shared tables, under one Adobe marker that states the colour space outright."""
    shared = _split_markers(tables)[1][:-2] if tables else b""
    return _START + _ADOBE + _ADOBE_BODY + bytes([is_ycbcr]) + shared + _split_markers(tile)[1]


def holds_ycbcr(page: tifffile.TiffPage, file: SharedFile) -> bool:
    """Tell whether the tiles are YCbCr. Unless the tag and their own marker agree, their samples decide."""
    tagged, marked, pieces = page.photometric == tifffile.PHOTOMETRIC.YCBCR, None, []
    # The longest tiles are those with tissue.
    for number in np.argsort(page.databytecounts)[: -_SAMPLED_TILES - 1 : -1]:
        with suppress(ValueError, IndexError):  # a damaged tile is counted when it is read
            tile = file.read(page.dataoffsets[number], page.databytecounts[number])
            if (marked := _split_markers(tile)[0]) == tagged:
                return tagged
            jpeg = whole_jpeg(tile, page.jpegtables, is_ycbcr=False)
            height, width, _, subsampling = simplejpeg.decode_jpeg_header(jpeg)
            if subsampling != "444":  # only chroma is ever stored at a lower resolution
                return True
            if height <= page.chunks[0] and width <= page.chunks[1]:
                pieces.append(simplejpeg.decode_jpeg(jpeg, min_height=64, min_width=64).reshape(-1, 3))
    verdicts = _looks_like_ycbcr(np.concatenate(pieces)) if pieces else None, marked, tagged
    return next(verdict for verdict in verdicts if verdict is not None)


def _looks_like_ycbcr(samples: NDArray[np.uint8]) -> bool | None:
    """Judge unconverted samples. Chroma stays near 128 and varies little, while green varies much.

    On H&E from four sources, the second channel varies at least 0.63 times as much as the first in RGB, and at most
    0.40 times in YCbCr.
    """
    first, second, third = samples.std(axis=0)
    if np.quantile(samples[:, 1:].min(axis=1), 0.99) > 190 or (first > 3 and second > 0.55 * first):
        return False
    is_steady = max(second, third) < max(0.7 * first, 3) and np.abs(samples[:, 1:].mean(axis=0) - 128).max() < 50
    return True if is_steady else None


def _split_markers(jpeg: bytes) -> tuple[bool | None, bytes]:
    """Return whether the leading markers say YCbCr, or None if there are none, and the JPEG after them."""
    position, marked = len(_START), None
    while (marker := jpeg[position : position + 2]) in (_JFIF, _ADOBE):
        position += 2 + int.from_bytes(jpeg[position + 2 : position + 4], "big")
        marked = marker == _JFIF or jpeg[position - 1 : position] != b"\0"
    return marked, jpeg[position:]
