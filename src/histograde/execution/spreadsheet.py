"""Write CSV files that a spreadsheet opens safely."""

import csv
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TextIO

from histograde.execution.files import atomic_file

# A spreadsheet runs a cell that starts with one of these signs; a leading apostrophe keeps it text.
_FORMULA = re.compile(r"'*[=+\-@\t\r]")


def as_text(cell: str) -> str:
    return f"'{cell}" if _FORMULA.match(cell) else cell


def from_text(cell: str) -> str:
    """Undo `as_text`, so that an id survives the trip through one of our tables."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


class _UnixLines:
    """This file wrapper ends each row that a CSV writer gives it with a line feed alone."""

    def __init__(self, file: TextIO) -> None:
        self._file = file

    def write(self, row: str) -> int:
        return self._file.write(row[:-2] + "\n")


def write_csv(path: Path, columns: Sequence[str], rows: Iterable[Mapping[str, object]]) -> None:
    """Write `rows` atomically. A missing value or `None` is an empty cell."""
    with atomic_file(path) as temporary, temporary.open("w", encoding="utf-8", newline="") as file:
        # The writer quotes only those line breaks that are in its own terminator, so it is given both.
        writer = csv.writer(_UnixLines(file), lineterminator="\r\n")
        writer.writerow(map(as_text, columns))
        for row in rows:
            cells = (row.get(column) for column in columns)
            writer.writerow(as_text(cell) if isinstance(cell, str) else cell for cell in cells)


def write_xlsx(path: Path, columns: Sequence[str], rows: Iterable[Mapping[str, object]]) -> None:
    """Write `rows` atomically as a workbook, in which text stays text even where it looks like a formula."""
    from openpyxl import Workbook
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, WriteOnlyCell

    workbook = Workbook(write_only=True)
    sheet = workbook.create_sheet()
    sheet.freeze_panes = "A2"

    def cell_of(value: object) -> object:
        if not isinstance(value, str):
            return value
        cell = WriteOnlyCell(sheet, ILLEGAL_CHARACTERS_RE.sub(" ", value))
        cell.data_type = "s"
        return cell

    sheet.append([cell_of(column) for column in columns])
    for row in rows:
        sheet.append([cell_of(row.get(column)) for column in columns])
    with atomic_file(path) as temporary:
        workbook.save(temporary)
