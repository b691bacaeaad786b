"""The fast reader: a TIFF's stored JPEG tiles, each decoded once and straight to a smaller size.

libjpeg-turbo can decode at 1/2, 1/4 or 1/8 size by leaving out fine frequencies, which skips most of the work that
OpenSlide does only for a resize to throw it away.
"""

import math
import threading
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

import numpy as np
import simplejpeg
import tifffile
from numpy.typing import NDArray

from histograde.slides.base import DOWNSAMPLE_TOLERANCE, Pixels, blank, paste, resized

_START, _JFIF, _ADOBE = b"\xff\xd8", b"\xff\xe0", b"\xff\xee"
# The decoder guesses the colour space from markers that Aperio leaves out. An Adobe marker states it outright.
_COLOUR_MARKERS = {
    tifffile.PHOTOMETRIC.RGB: _ADOBE + b"\x00\x0eAdobe\x00\x64\x00\x00\x00\x00\x00",
    tifffile.PHOTOMETRIC.YCBCR: _ADOBE + b"\x00\x0eAdobe\x00\x64\x00\x00\x00\x00\x01",
}


@dataclass(frozen=True)
class JpegLevel:
    """Where one pyramid level's tiles lie in the file. Sizes are in that level's pixels."""

    size: tuple[int, int]
    stored_size: tuple[int, int]
    offsets: Sequence[int]
    byte_counts: Sequence[int]
    header: bytes  # what makes a stored tile a whole JPEG: its start, the colour space and the shared tables


def find_jpeg_levels(path: Path, level_sizes: Sequence[tuple[int, int]]) -> dict[int, JpegLevel]:
    """Those of OpenSlide's levels that are stored as plain 8-bit colour JPEG tiles, by level number."""
    try:
        with tifffile.TiffFile(path) as tiff:
            tiled = [page for page in tiff.pages if isinstance(page, tifffile.TiffPage) and page.is_tiled]
            levels = {}
            for level, size in enumerate(level_sizes):
                pages = [page for page in tiled if (page.imagewidth, page.imagelength) == size]
                # With several planes of one size, only OpenSlide knows which is the level.
                if len(pages) == 1 and _is_plain_jpeg(page := pages[0]):
                    tables = _without_colour_markers(page.jpegtables)[:-2] if page.jpegtables else b""
                    header = _START + _COLOUR_MARKERS[tifffile.PHOTOMETRIC(page.photometric)] + tables
                    stored_size = page.tilewidth, page.tilelength
                    levels[level] = JpegLevel(size, stored_size, page.dataoffsets, page.databytecounts, header)
            return levels
    except ValueError:  # tifffile is stricter than OpenSlide, which then reads the file alone
        return {}


def _is_plain_jpeg(page: tifffile.TiffPage) -> bool:
    stored_count = math.ceil(page.imagewidth / page.tilewidth) * math.ceil(page.imagelength / page.tilelength)
    return (
        page.compression == tifffile.COMPRESSION.JPEG
        and page.photometric in _COLOUR_MARKERS
        and page.planarconfig == tifffile.PLANARCONFIG.CONTIG
        and (page.samplesperpixel, page.bitspersample) == (3, 8)
        and page.tilewidth % 8 == page.tilelength % 8 == 0
        and len(page.dataoffsets) == len(page.databytecounts) == stored_count
    )


def _without_colour_markers(jpeg: bytes) -> bytes:
    """`jpeg` less its start and the markers that would overrule the TIFF's word on the colour space."""
    position = len(_START)
    while jpeg[position : position + 2] in (_JFIF, _ADOBE):
        position += 2 + int.from_bytes(jpeg[position + 2 : position + 4], "big")
    return jpeg[position:]


@dataclass
class _StoredTile:
    readers_left: int
    lock: threading.Lock = field(default_factory=threading.Lock)
    decoded: bool = False
    pixels: Pixels | None = None


class ScaledJpegReader:
    """Reads squares of one level. A decoded tile is kept just until the last square that needs it has been read."""

    def __init__(
        self, file: BinaryIO, level: JpegLevel, corners: NDArray[np.floating], side: float, side_px: int
    ) -> None:
        """`corners` and `side` are in the level's pixels."""
        self._file, self._level, self._side_px = file, level, side_px
        self._file_lock, self._table_lock = threading.Lock(), threading.Lock()
        shrink = max((n for n in (1, 2, 4, 8) if n <= side / side_px * DOWNSAMPLE_TOLERANCE), default=1)
        # From here on, everything is in decoded pixels.
        self._corners = np.rint(corners / shrink).astype(int).tolist()
        self._side = round(side / shrink)
        self._width, self._height = (math.ceil(length / shrink) for length in level.size)
        self._stored_width, self._stored_height = (length // shrink for length in level.stored_size)
        self._columns = math.ceil(self._width / self._stored_width)
        self._readers = Counter(number for corner in self._corners for number in self._stored_under(*corner))
        self._held: dict[int, _StoredTile] = {}

    def __call__(self, index: int) -> Pixels | None:
        x, y = self._corners[index]
        canvas, damaged = blank(self._side, self._side), False
        # The last stored tiles are padded, often with black, past the image's edge.
        inside = canvas[: max(self._height - y, 0), : max(self._width - x, 0)]
        # Backwards, because the first stored tiles are those that the thread on the left neighbour is decoding.
        for number in reversed(self._stored_under(x, y)):
            pixels = self._take(number)
            if pixels is None:
                damaged = True
                continue
            row, column = divmod(number, self._columns)
            paste(inside, pixels, column * self._stored_width - x, row * self._stored_height - y)
        return None if damaged else resized(canvas, self._side_px)

    def _stored_under(self, x: int, y: int) -> list[int]:
        right, bottom = min(x + self._side, self._width), min(y + self._side, self._height)
        columns = range(max(x, 0) // self._stored_width, math.ceil(right / self._stored_width))
        rows = range(max(y, 0) // self._stored_height, math.ceil(bottom / self._stored_height))
        return [row * self._columns + column for row in rows for column in columns]

    def _take(self, number: int) -> Pixels | None:
        with self._table_lock:
            stored = self._held.pop(number, None) or _StoredTile(self._readers[number])
            stored.readers_left -= 1
            if stored.readers_left > 0:
                self._held[number] = stored
        with stored.lock:
            if not stored.decoded:
                stored.pixels, stored.decoded = self._decode(number), True
            return stored.pixels

    def _decode(self, number: int) -> Pixels | None:
        width, height, length = self._stored_width, self._stored_height, self._level.byte_counts[number]
        if length == 0:  # scanners leave out tiles of bare glass
            return blank(width, height)
        with self._file_lock:
            self._file.seek(self._level.offsets[number])
            data = self._file.read(length)
        try:
            jpeg = self._level.header + _without_colour_markers(data)
            pixels = simplejpeg.decode_jpeg(jpeg, min_width=width, min_height=height)
        except ValueError:
            return None
        return pixels if pixels.shape[:2] == (height, width) else None
