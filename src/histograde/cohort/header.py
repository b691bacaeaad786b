"""Find a table's header, which may lie below a title and take two rows."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

from histograde.cohort.cells import clean_cell, header_key
from histograde.cohort.sheets import MergedCell, Sheet
from histograde.execution.errors import HistogradeError


@dataclass(frozen=True)
class Column:
    """A Column describes a column to look for in a table."""

    role: str  # what it holds, such as the slide's id
    names: tuple[str, ...]  # its usual headings; the first that the table has is taken
    flag: str = ""  # the option by which the user can name another heading
    required: bool = False


class Header(NamedTuple):
    """A Header holds the column names that were found in one sheet."""

    sheet: Sheet
    rows: range
    """These are the numbers of its one or two rows."""
    names: list[str]
    """A column with no heading of its own has an empty name."""
    matches: tuple[int, int]
    """These count the required columns that it has, and the wanted ones in all."""


def find_header(path: Path, sheets: Sequence[Sheet], columns: Sequence[Column]) -> Header:
    """Return the header, among those of all `sheets`, that names most of `columns`."""
    finder = _HeaderFinder(columns)
    headers = [header for sheet in sheets if (header := finder.find(sheet))]
    if not headers:
        raise HistogradeError(f"{path} is empty. Check that it is the right file.")
    required = sum(column.required for column in columns)
    fitting = [header.sheet.title for header in headers if header.sheet.title and header.matches[0] == required]
    if len(fitting) > 1:
        raise HistogradeError(
            f"{path} has several sheets that could be the table: {', '.join(fitting)}. "
            "Save the one that you mean as its own file, or hide the others."
        )
    return max(headers, key=lambda header: (header.matches, _delimiter_score(header)))


def _delimiter_score(header: Header) -> tuple[int, int]:
    """Return a score that is highest for the delimiter that gives the rows as many cells as the header."""
    width = len(header.names)
    return sum(len(row) == width > 1 for row in header.sheet.top[header.rows[0] - 1 :]), width


class _HeaderFinder:
    def __init__(self, columns: Sequence[Column]) -> None:
        self._wanted = [(column.required, set(map(header_key, column.names))) for column in columns]
        self._keys = {key for _, keys in self._wanted for key in keys}

    def find(self, sheet: Sheet) -> Header | None:
        candidates = [
            self._header(sheet, range(number, number + 1), names)
            for number, row in enumerate(sheet.top, 1)
            if any(names := ["" if isinstance(cell, MergedCell) else clean_cell(cell) for cell in row])
        ]
        if not candidates:
            return None
        # Where names do not tell, a title is told from the header by filling few of the columns.
        widest = max(sum(map(bool, header.names)) for header in candidates)
        best = max(candidates, key=lambda header: (header.matches, 2 * sum(map(bool, header.names)) > widest))
        by_number = {header.rows[0]: header for header in candidates}
        if (below := by_number.get(best.rows[0] + 1)) and self._holds_subheadings(best, below):
            both = self._joined(best, below)
            if both.matches[0] >= best.matches[0]:
                return both
        if above := by_number.get(best.rows[0] - 1):
            both = self._joined(above, best)
            if both.matches[0] >= best.matches[0] and self._clarity(both) > self._clarity(best):
                return both
        return best

    def _header(self, sheet: Sheet, rows: range, names: list[str]) -> Header:
        keys = {header_key(name) for name in names if name}
        present = [required for required, spellings in self._wanted if spellings & keys]
        return Header(sheet, rows, names, (sum(present), len(present)))

    def _is_wanted(self, name: str) -> bool:
        return bool(name) and header_key(name) in self._keys

    def _clarity(self, header: Header) -> tuple[bool, int]:
        """Return a key that is highest where no wanted heading occurs twice, and then where most are found."""
        keys = [header_key(name) for name in header.names if self._is_wanted(name)]
        return len(keys) == len(set(keys)), header.matches[1]

    def _holds_subheadings(self, upper: Header, lower: Header) -> bool:
        """Return whether `lower` is the header's second row. It is not if it has a value under a wanted column."""
        pairs = [*zip_longest(upper.names, lower.names, fillvalue=""), ("", "")]
        spans = [bool(sub and not pairs[at + 1][0] and pairs[at + 1][1]) for at, (_, sub) in enumerate(pairs[:-1])]
        own = [pair for pair, wide in zip(pairs, spans, strict=False) if self._is_wanted(pair[0]) and not wide]
        if not own or not all(any(map(str.isalpha, sub)) for sub in lower.names if sub):
            return False
        return all(_adds_nothing(heading, sub) or self._is_wanted(f"{heading} {sub}") for heading, sub in own) and (
            any(spans) or any(sub for _, sub in own) or self._joined(upper, lower).matches > upper.matches
        )

    def _joined(self, upper: Header, lower: Header) -> Header:
        """Name each column by both rows, as in "Gleason primary", or by the row that has a wanted name."""
        cells, uses = upper.sheet.top[upper.rows[0] - 1], Counter(map(header_key, lower.names))
        names, heading = [], ""
        for above, sub in zip_longest(map(clean_cell, cells), lower.names, fillvalue=""):
            # In a text file, a heading over several columns is written in the first alone.
            heading = above or (heading if sub else "")
            if not heading or _adds_nothing(heading, sub):
                names.append(heading or sub)
            elif self._is_wanted(sub) and uses[header_key(sub)] == 1:
                names.append(f"{above} {sub}" if above and self._is_wanted(f"{above} {sub}") else sub)
            else:
                names.append(f"{heading} {sub}")
        return self._header(upper.sheet, range(upper.rows[0], lower.rows[0] + 1), names)


def _adds_nothing(heading: str, sub: str) -> bool:
    """Return whether the cell under a heading is empty, repeats it, or is a remark in brackets."""
    return not sub or header_key(sub) == header_key(heading) or (sub[0] + sub[-1] in ("()", "[]"))
