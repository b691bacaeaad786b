"""Stream a text file as rows of text, before anything is known about its header, and enforce a table's limits."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import IO

from charset_normalizer import from_bytes

from histograde.execution.errors import HistogradeError

MAX_ROWS = 1_000_000
MAX_BYTES = 256 * 2**20
HEADER_ROWS = 100  # How far down the header may be.

_MAX_LINE = 2**22
_DELIMITERS = ",;\t|"
_FILLED = re.compile(r"\w")


@dataclass(frozen=True)
class Sheet:
    """A Sheet is one way to read a file: a workbook's sheet, or a text file cut at one delimiter."""

    title: str | None
    """A text file has no title."""
    top: list[list[str]]
    """The header is looked for in these first rows."""
    rows: Callable[[], Iterator[list[str]]]
    """This yields empty rows too, so that rows are numbered as a spreadsheet numbers them."""


class MergedCell(str):
    """A MergedCell repeats the text of the cell to its left, with which it is merged."""


def too_many_rows(path: Path) -> HistogradeError:
    return HistogradeError(f"{path} has more than {MAX_ROWS:,} rows. Keep the rows that you need, or split it.")


def check_size(path: Path, size: int, rows: int = 0) -> None:
    if size > MAX_BYTES:
        raise HistogradeError(
            f"{path} holds more than {MAX_BYTES >> 20} MiB, too much for a table. "
            "Check that it is the right file, and keep the rows and columns that you need."
        )
    if rows > MAX_ROWS + 1:
        raise too_many_rows(path)


def text_sheets(path: Path, open_file: Callable[[], IO[bytes]]) -> list[Sheet]:
    """Return one Sheet for each delimiter that the file may use."""
    with io.TextIOWrapper(open_file(), "latin-1") as file:
        filled = filter(_FILLED.search, iter(partial(file.readline, _MAX_LINE), ""))
        check_size(path, 0, rows=sum(1 for _ in islice(filled, MAX_ROWS + 2)))
    with open_file() as binary:
        # Blocks of plain ASCII say nothing of the encoding, so they need not be held.
        blocks = iter(partial(binary.read, 256), b"")
        sample = b"".join([binary.read(4096), *(block for block in blocks if not block.isascii())])
    match = from_bytes(sample, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1.0).best()
    if match is None:
        raise _not_a_table(path)
    open_text = partial(_open_text, path, open_file, match.encoding.replace("utf_8", "utf_8_sig"))
    with open_text() as text:
        start = list(_lines(path, io.StringIO(text.read(csv.field_size_limit()), newline="")))

    def rows(delimiter: str) -> Iterator[list[str]]:
        with open_text() as text:
            # Strict, since a quote that is never closed would swallow the rows below it.
            yield from _split(path, _lines(path, text), delimiter, strict=True)

    return [
        Sheet(None, list(islice(_split(path, start, delimiter, strict=False), HEADER_ROWS)), partial(rows, delimiter))
        for delimiter in _DELIMITERS
    ]


@contextmanager
def _open_text(path: Path, open_file: Callable[[], IO[bytes]], encoding: str) -> Iterator[IO[str]]:
    try:
        with io.TextIOWrapper(open_file(), encoding, newline="") as text:
            yield text
    except UnicodeError as error:
        raise _not_a_table(path) from error


def _lines(path: Path, text: IO[str]) -> Iterator[str]:
    for line in iter(partial(text.readline, _MAX_LINE), ""):
        if "\0" in line or len(line) == _MAX_LINE:
            raise _not_a_table(path)
        yield line


def _split(path: Path, lines: Iterable[str], delimiter: str, strict: bool) -> Iterator[list[str]]:
    number = 1
    try:
        for row in csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict):
            yield row
            number += 1
    except csv.Error as error:
        raise HistogradeError(
            f'{path.name}, row {number}: a quotation mark (") is out of place, or a cell is too long ({error}). '
            "Mend the cell, or save the table as .xlsx."
        ) from error


def _not_a_table(path: Path) -> HistogradeError:
    return HistogradeError(f"{path} is not a table that can be read. Save it as .xlsx, or as CSV in UTF-8.")
