"""Read the visible sheets of an Excel workbook as rows of the text that Excel shows."""

import io
import re
import warnings
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date
from functools import partial
from itertools import islice
from pathlib import Path
from typing import IO, Any, NamedTuple

from defusedxml.ElementTree import iterparse
from openpyxl import load_workbook
from openpyxl.utils.cell import coordinate_to_tuple, range_boundaries

from histograde.cohort.cells import UNCALCULATED
from histograde.cohort.sheets import HEADER_ROWS, MergedCell, Sheet, check_size, too_many_rows
from histograde.execution.errors import HistogradeError

_FILLED_ROW_END = b"</c></row>"
_EXCEL_ROWS = 2**20
_RECALCULATE_ON_OPENING = re.compile(rb'fullCalcOnLoad="(1|true)"')


class _Markup(NamedTuple):
    """A _Markup holds, by row number, what openpyxl's streaming reader does not tell of a sheet."""

    merges: dict[int, list[tuple[int, int, int]]]
    """Each merge that starts in a row is given by its first column, last column and last row."""
    uncalculated: dict[int, list[int]]
    """These are the columns whose formula has no stored result."""


def workbook_sheets(path: Path, file: IO[bytes]) -> list[Sheet]:
    with _refusing_damage(path):
        with zipfile.ZipFile(file) as book:
            check_size(path, sum(member.file_size for member in book.infolist()))
            for name in book.namelist():
                if "worksheets/" in name:
                    check_size(path, 0, rows=_count_filled_rows(book.open(name)))
            settings = b"".join(book.read(name) for name in book.namelist() if name.endswith("workbook.xml"))
        file.seek(0)
        with warnings.catch_warnings(action="ignore"):  # About styles and other features that hold no values.
            workbook = load_workbook(io.BytesIO(file.read()), read_only=True, data_only=True)
        never_opened = _RECALCULATE_ON_OPENING.search(settings) is not None
        readers = {
            sheet.title: partial(_rows, path, sheet, _read_markup(sheet, never_opened))
            for sheet in workbook.worksheets
            if sheet.sheet_state == "visible"
        }
    return [Sheet(title, list(islice(rows(), HEADER_ROWS)), rows) for title, rows in readers.items()]


@contextmanager
def _refusing_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except HistogradeError:
        raise
    # openpyxl has no exception of its own for this: it passes on those of zip, XML and plain Python.
    except Exception as error:
        raise HistogradeError(
            f"{path} is damaged, or is not an Excel workbook. Save it again as .xlsx or CSV."
        ) from error


def _count_filled_rows(sheet: IO[bytes]) -> int:
    with sheet:
        return sum(chunk.count(_FILLED_ROW_END) for chunk in iter(partial(sheet.read, 2**20), b""))


def _read_markup(sheet: Any, never_opened: bool) -> _Markup:
    merges, formulas, without_result = defaultdict(list), defaultdict(list), defaultdict(list)
    number, has_results = 0, False
    with sheet._get_source() as source:
        for _, element in iterparse(source):
            namespace, _, tag = element.tag.rpartition("}")
            if tag == "mergeCell":
                left, top, right, bottom = range_boundaries(element.attrib["ref"])
                merges[top].append((left, right, bottom))
            elif tag == "row":
                number, column = int(float(element.get("r", number + 1))), 0
                for cell in element if next(element.iter(namespace + "}f"), None) is not None else ():
                    column = coordinate_to_tuple(cell.attrib["r"])[1] if "r" in cell.attrib else column + 1
                    if cell.find("{*}f") is not None:
                        result = cell.findtext("{*}v", cell.findtext("{*}is"))
                        formulas[number].append(column)
                        has_results |= result not in (None, "", "0")
                        if result is None or (not result and cell.get("t") not in ("str", "inlineStr")):
                            without_result[number].append(column)
                element.clear()
    # XlsxWriter, and pandas through it, store 0 for every formula, which would be read as benign.
    return _Markup(merges, formulas if never_opened and not has_results else without_result)


def _rows(path: Path, sheet: Any, markup: _Markup) -> Iterator[list[str]]:
    sheet.reset_dimensions()  # Some programs record too small a size, which would cut rows off.
    merged: dict[int, tuple[int, str]] = {}  # For each column in a merge, the merge's last row and its text.
    width = 0
    with _refusing_damage(path):
        for number, row in enumerate(sheet.iter_rows(), 1):
            if number > _EXCEL_ROWS:
                raise too_many_rows(path)
            cells, width = [_cell_text(cell) for cell in row], max(width, len(row))
            for column in markup.uncalculated.get(number, ()):
                _put(cells, column, UNCALCULATED)
            for left, right, bottom in markup.merges.get(number, ()):
                text = cells[left - 1] if left <= len(cells) else ""
                merged |= dict.fromkeys(range(left, min(right, width) + 1), (bottom, MergedCell(text)))
                merged[left] = bottom, text
            if merged and any(cells):
                merged = {column: merge for column, merge in merged.items() if merge[0] >= number}
                for column, (_, text) in merged.items():
                    _put(cells, column, text)
            yield cells


def _put(cells: list[str], column: int, text: str) -> None:
    cells += [""] * (column - len(cells))
    cells[column - 1] = text


def _cell_text(cell: Any) -> str:
    value = cell.value
    if value is None:
        return ""
    if isinstance(value, date):
        return value.isoformat().removesuffix("T00:00:00")
    if isinstance(value, bool) or not isinstance(value, int | float):
        return str(value).replace("_x000D_", "\r")
    if not float(value).is_integer():
        return f"{value:.15g}"
    # An id may be stored as 12 and shown as 0012.
    zeros = cell.number_format or ""
    return str(int(value)).zfill(0 if zeros.strip("0") else len(zeros))
