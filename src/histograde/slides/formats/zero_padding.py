"""Notice a copy that stopped in a file of its final size, whose end is then all zeros.

Zeros are also black pixels, which some scanners put where they did not scan. A black margin begins with a whole row, or
continues one that the row above has too. A copy stops in the middle of a row, under a row that is whole.
"""

import os
from typing import BinaryIO

_MIN_ZERO_BYTES = 256
_BLOCK_BYTES = 1 << 16
_FEW_ROWS = 2  # a picture that was turned a little ends in a thin wedge of black
_ROW_END_BYTES = 8  # a pixel of four 16-bit samples, or one of three bytes with a row's padding


def written_size(file: BinaryIO) -> int:
    """Return the file's size less the zeros that it ends in. A few zeros are an ordinary ending, and count."""
    size = end = file.seek(0, os.SEEK_END)
    while end:
        start = file.seek(max(end - _BLOCK_BYTES, 0))
        end = start + len(file.read(end - start).rstrip(b"\0"))
        if end > start:
            break
    return end if size - end >= _MIN_ZERO_BYTES else size


def stops_within_row(file: BinaryIO, written: int, pixels_start: int, pixels_end: int, row_bytes: int) -> bool:
    """Tell whether uncompressed pixels were cut off at `written`, and are not merely black from there on."""
    if not pixels_start < written < pixels_end or file.seek(0, os.SEEK_END) - written <= _FEW_ROWS * row_bytes:
        return False
    column = (written - pixels_start) % row_bytes
    file.seek(max(written - column - _ROW_END_BYTES, 0))
    return 0 < column < row_bytes - _ROW_END_BYTES and any(file.read(_ROW_END_BYTES))
