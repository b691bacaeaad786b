"""Turn a text file or a workbook into rows of text, before anything is known about the header."""

import csv
import io
import re
import warnings
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import date
from functools import partial
from itertools import islice
from pathlib import Path
from typing import IO, Any

from charset_normalizer import from_bytes

from histograde.execution.errors import HistogradeError

MAX_ROWS = 1_000_000
MAX_BYTES = 256 * 2**20
HEADER_ROWS = 100  # How far down the header may be.

_DELIMITERS = ",;\t|"
_ZIP, _OLD_EXCEL = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
_FILLED = re.compile(r"\w")
_FILLED_ROW_END = b"</c></row>"
_EXCEL_ROWS = 2**20


@dataclass(frozen=True)
class Sheet:
    """A Sheet is one way to read a file: a workbook's sheet, or a text file cut at one delimiter."""

    title: str | None
    """A text file has no title."""
    top: list[list[str]]
    """The header is looked for in these first rows."""
    rows: Callable[[], Iterator[list[str]]]
    """This yields empty rows too, so that rows are numbered as a spreadsheet numbers them."""


def read_sheets(path: Path) -> list[Sheet]:
    try:
        _check_size(path, path.stat().st_size)
        # A pipe can be read only once.
        if path.is_file() and _filled_rows(path) > MAX_ROWS + 1:
            raise too_many_rows(path)
        data = path.read_bytes()
    except OSError as error:
        raise HistogradeError(f"Cannot open the table {path} ({error.strerror}). Check the path.") from error
    if data.startswith(_OLD_EXCEL):
        raise HistogradeError(f"{path} is an old or password-protected Excel file. Save it as plain .xlsx or CSV.")
    return _workbook_sheets(path, data) if data.startswith(_ZIP) else _text_sheets(path, data)


def too_many_rows(path: Path) -> HistogradeError:
    return HistogradeError(f"{path} has more than {MAX_ROWS:,} rows. Keep the rows that you need, or split it.")


def _check_size(path: Path, size: int) -> None:
    if size > MAX_BYTES:
        raise HistogradeError(
            f"{path} holds more than {MAX_BYTES >> 20} MiB, too much for a table. "
            "Check that it is the right file, and keep the rows and columns that you need."
        )


def _filled_rows(path: Path) -> int:
    """Count the filled rows roughly, without holding the file, and stop just past the limit."""
    if not zipfile.is_zipfile(path):
        with path.open(encoding="latin-1") as lines:
            return sum(1 for _ in islice(filter(_FILLED.search, lines), MAX_ROWS + 2))
    try:
        with zipfile.ZipFile(path) as book:
            _check_size(path, sum(member.file_size for member in book.infolist()))
            return max((_rows_in(book.open(name)) for name in book.namelist() if "worksheets/" in name), default=0)
    except (EOFError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        raise _damaged(path) from error


def _rows_in(sheet: IO[bytes]) -> int:
    with sheet:
        return sum(chunk.count(_FILLED_ROW_END) for chunk in iter(partial(sheet.read, 2**20), b""))


def _text_sheets(path: Path, data: bytes) -> list[Sheet]:
    decoded = from_bytes(data, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1.0).best()
    if decoded is None or "\0" in (text := str(decoded)):
        raise HistogradeError(f"{path} is not a table that can be read. Save it as .xlsx, or as CSV in UTF-8.")
    start = text[: csv.field_size_limit()]
    return [
        Sheet(
            None,
            list(islice(_text_rows(path, start, delimiter, strict=False), HEADER_ROWS)),
            # Strict, since a quote that is never closed would swallow the rows below it.
            partial(_text_rows, path, text, delimiter, strict=True),
        )
        for delimiter in _DELIMITERS
    ]


def _text_rows(path: Path, text: str, delimiter: str, strict: bool) -> Iterator[list[str]]:
    number = 1
    try:
        for row in csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True, strict=strict):
            yield row
            number += 1
    except csv.Error as error:
        raise HistogradeError(
            f'{path.name}, row {number}: a quotation mark (") is out of place, or a cell is too long ({error}). '
            "Mend the cell, or save the table as .xlsx."
        ) from error


def _workbook_sheets(path: Path, data: bytes) -> list[Sheet]:
    from openpyxl import load_workbook

    try:
        with warnings.catch_warnings(action="ignore"):  # About styles and other features that hold no values.
            workbook = load_workbook(io.BytesIO(data), read_only=True, data_only=True)
    except Exception as error:
        raise _damaged(path) from error
    return [
        Sheet(sheet.title, list(islice(_workbook_rows(path, sheet), HEADER_ROWS)), partial(_workbook_rows, path, sheet))
        for sheet in workbook.worksheets
        if sheet.sheet_state == "visible"
    ]


def _workbook_rows(path: Path, sheet: Any) -> Iterator[list[str]]:
    sheet.reset_dimensions()  # Some programs record too small a size, which would cut rows off.
    try:
        rows = sheet.iter_rows()
        for row in islice(rows, _EXCEL_ROWS):
            yield [_cell_text(cell) for cell in row]
        has_more = next(rows, None) is not None
    except Exception as error:
        raise _damaged(path) from error
    if has_more:
        raise too_many_rows(path)


def _damaged(path: Path) -> HistogradeError:
    # openpyxl has no exception of its own for this: it passes on those of zip, XML and plain Python.
    return HistogradeError(f"{path} is damaged, or is not an Excel workbook. Save it again as .xlsx or CSV.")


def _cell_text(cell: Any) -> str:
    value = cell.value
    if value is None:
        return ""
    if isinstance(value, date):
        return value.isoformat().removesuffix("T00:00:00")
    if isinstance(value, bool) or not isinstance(value, int | float):
        return str(value)
    if not float(value).is_integer():
        return f"{value:.15g}"
    # An id may be stored as 12 and shown as 0012.
    zeros = cell.number_format or ""
    return str(int(value)).zfill(0 if zeros.strip("0") else len(zeros))
