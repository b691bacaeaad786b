"""Read a table: find its header and the wanted columns, and give every cell as text."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from histograde.cohort.sheets import MAX_ROWS, Sheet, read_sheets, too_many_rows
from histograde.execution.errors import HistogradeError
from histograde.execution.files import PathLike
from histograde.execution.spreadsheet import from_text

_MAX_LISTED_COLUMNS = 30
_INVISIBLE = " \t\u200b\u200e\u200f\u2060\ufeff\x1a"


class MissingColumn(HistogradeError):
    """The table lacks a column that is needed."""


@dataclass(frozen=True)
class Column:
    """A Column says what to look for: the first of `names` that the table has, or the one that `flag` names."""

    role: str
    names: tuple[str, ...]
    flag: str = ""
    required: bool = False


@dataclass(frozen=True, slots=True)
class Row:
    number: int
    """The row is numbered as a spreadsheet shows it."""
    cells: dict[str, str]


@dataclass(frozen=True)
class Table:
    path: Path
    header: tuple[str, ...]
    found: dict[str, str]
    """This maps each role whose column is there to that column's name."""
    rows: list[Row]

    def column(self, name: str) -> str:
        """Return the column that a user means by `name`, whatever its case and spacing."""
        match = _only_match(self.path, self.header, name)
        if match is None:
            raise HistogradeError(f"{self.path.name} has no column '{name}'. {_list_columns(self.header)}")
        return match

    def cell(self, row: Row, role: str) -> str:
        """Return the row's text for `role`, which is empty if the table has no such column."""
        return row.cells[self.found[role]] if role in self.found else ""

    def place(self, row: Row) -> str:
        """Return the file name and row number with which a message about `row` starts."""
        return f"{self.path.name}, row {row.number}"

    def missing(self, column: Column) -> HistogradeError:
        return _missing(self.path, self.header, [column])


class _Header(NamedTuple):
    sheet: Sheet
    number: int
    names: list[str]
    matches: tuple[int, int]
    """These count the required columns that it has, and the wanted ones in all."""


def read_table(path: PathLike, columns: Sequence[Column] = ()) -> Table:
    """Read CSV, TSV or xlsx. The header is the row that names most of `columns`; rows above it are a title."""
    path = Path(path)
    header = _best_header(path, read_sheets(path), columns)
    names = tuple(name for name in header.names if name)
    found = {}
    for column in columns:
        if match := next(filter(None, (_only_match(path, names, name) for name in column.names)), None):
            found[column.role] = match
    if absent := [column for column in columns if column.required and column.role not in found]:
        raise _missing(path, names, absent)
    rows = list(islice(_rows_below(path, header), MAX_ROWS + 1))
    if len(rows) > MAX_ROWS:
        raise too_many_rows(path)
    if not rows:
        raise HistogradeError(f"{path} has a header and no rows. Check that it is the right file.")
    return Table(path, names, found, rows)


def read_number(text: str) -> float | None:
    """Return the number in a cell, with a decimal point or comma, or None if it holds anything else."""
    text = unicodedata.normalize("NFKC", text)
    if not re.fullmatch(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d{1,2})?", text):
        return None
    return float(text.replace(",", "."))


def header_key(name: str) -> str:
    """Return a key that is the same for "Slide ID", "slide_id" and "SlideId"."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", name).casefold())


def plain_spaces(text: str) -> str:
    """Replace the no-break spaces of text that was copied from a page with plain ones."""
    return text.replace("\xa0", " ").replace("\u202f", " ")


def _clean(cell: str) -> str:
    return from_text(plain_spaces(cell).strip().strip(_INVISIBLE)).strip()


def _best_header(path: Path, sheets: list[Sheet], columns: Sequence[Column]) -> _Header:
    headers = [header for sheet in sheets if (header := _header_of(sheet, columns))]
    if not headers:
        raise HistogradeError(f"{path} is empty. Check that it is the right file.")
    best = max(headers, key=lambda header: (header.matches, _delimiter_score(header)))
    required = sum(column.required for column in columns)
    fitting = [header.sheet.title for header in headers if header.sheet.title and header.matches[0] == required]
    if len(fitting) > 1:
        raise HistogradeError(
            f"{path} has several sheets that could be the table: {', '.join(fitting)}. "
            "Save the one that you mean as its own file, or hide the others."
        )
    return best


def _header_of(sheet: Sheet, columns: Sequence[Column]) -> _Header | None:
    wanted = [(column.required, set(map(header_key, column.names))) for column in columns]
    candidates = []
    for number, row in enumerate(sheet.top, 1):
        names = [_clean(cell) for cell in row]
        if keys := {header_key(name) for name in names if name}:
            present = [required for required, spellings in wanted if spellings & keys]
            candidates.append(_Header(sheet, number, names, (sum(present), len(present))))
    if not candidates:
        return None
    # Where names do not tell, a title is told from the header by filling few of the columns.
    widest = max(sum(map(bool, header.names)) for header in candidates)
    return max(candidates, key=lambda header: (header.matches, 2 * sum(map(bool, header.names)) > widest))


def _delimiter_score(header: _Header) -> tuple[int, int]:
    """Return a score that is highest for the delimiter that cuts the rows as it cuts the header."""
    width = len(header.names)
    return sum(len(row) == width > 1 for row in header.sheet.top[header.number - 1 :]), width


def _rows_below(path: Path, header: _Header) -> Iterator[Row]:
    width = len(header.names)
    for number, raw in islice(enumerate(header.sheet.rows(), 1), header.number, None):
        cells = [_clean(cell) for cell in raw] + [""] * (width - len(raw))
        # In a workbook such a cell is a note in the margin. In a text file the row's cells may all have moved.
        if header.sheet.title is None and any(cells[width:]):
            raise HistogradeError(
                f"{path.name}, row {number}: there are more cells than the header's {width}. "
                "Put quotation marks around a cell that holds the separator, or name every column."
            )
        named = {name: cell for name, cell in zip(header.names, cells, strict=False) if name}
        # Tables that were joined end to end repeat the header.
        if any(named.values()) and cells[:width] != header.names:
            yield Row(number, named)


def _only_match(path: Path, header: Sequence[str], name: str) -> str | None:
    matches = [each for each in header if header_key(each) == header_key(name)]
    if len(matches) > 1:
        raise HistogradeError(
            f"{path.name} has {len(matches)} columns called '{matches[0]}', whatever the case and spacing. "
            "Rename or remove all but one."
        )
    return matches[0] if matches else None


def _missing(path: Path, header: Sequence[str], columns: Sequence[Column]) -> HistogradeError:
    sentences = []
    for column in columns:
        if len(column.names) == 1:
            sentences.append(f"{path.name} has no column '{column.names[0]}'{column.flag and f' ({column.flag})'}.")
        else:
            flag = f", or name it with {column.flag}" if column.flag else ""
            sentences.append(f"{path.name} has no {column.role} column. Call it '{column.names[0]}'{flag}.")
    return MissingColumn(" ".join([*sentences, _list_columns(header)]))


def _list_columns(header: Sequence[str]) -> str:
    more = len(header) - _MAX_LISTED_COLUMNS
    listed = ", ".join(name[:60] for name in header[:_MAX_LISTED_COLUMNS])
    return f"Its columns are: {listed}{f' and {more} more' if more > 0 else ''}."
