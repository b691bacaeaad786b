"""Hold a table's cells by column, so that memory follows the columns that are used and not the file's size."""

from collections import Counter
from collections.abc import Collection, ItemsView, Iterator, Mapping, ValuesView
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any

from histograde.cohort.cells import clean_cell
from histograde.cohort.header import Header
from histograde.cohort.sheets import MAX_ROWS, MergedCell, too_many_rows
from histograde.execution.errors import HistogradeError

FEW_VALUES = 30
_CELLS_AT_ONCE = 20_000
# Columns that nobody asked for are held up to this size. In a larger table they are read again if they are needed.
_SPARE_BYTES = 32 * 2**20
_BYTES_A_CELL = 60


class ColumnStore:
    def __init__(self, path: Path, header: Header, wanted: Collection[str]) -> None:
        self._path, self._header = path, header
        self.positions = {name: position for position, name in enumerate(header.names) if name}
        self.row_numbers: list[int] = []
        self.held: dict[str, list[str]] = {name: [] for name in self.positions}
        counts = {position: Counter[str]() for position in range(max(map(len, header.sheet.top)))}
        spare = 0
        for numbers, columns in self._batches():
            self.row_numbers += numbers
            if len(self.row_numbers) > MAX_ROWS:
                raise too_many_rows(path)
            self._append(self.held, columns)
            unasked = [columns[self.positions[name]] for name in self.held if name not in wanted]
            spare += sum(sum(map(len, column)) + _BYTES_A_CELL * len(column) for column in unasked)
            if spare > _SPARE_BYTES:
                self.held = {name: cells for name, cells in self.held.items() if name in wanted}
            for position in counts.keys() & range(len(columns)):
                counts[position].update(columns[position])
                if len(counts[position]) > FEW_VALUES:
                    del counts[position]
        self.value_counts = {position: Counter[str]() for position in counts}
        """This counts the values of each column, by position, that has few different ones."""
        for position, counted in counts.items():
            for text, count in counted.items():
                self.value_counts[position][clean_cell(text)] += count

    def load(self, names: Collection[str]) -> None:
        """Read those of `names` that are not held yet, in one pass over the file."""
        loaded: dict[str, list[str]] = {name: [] for name in names if name not in self.held}
        if loaded:
            for _, columns in self._batches():
                self._append(loaded, columns)
            self.held |= loaded

    def _append(self, held: dict[str, list[str]], columns: list[tuple[str, ...]]) -> None:
        for name, cells in held.items():
            column = columns[self.positions[name]]
            # Equal cells share one string.
            cells += map({text: clean_cell(text) for text in set(column)}.__getitem__, column)

    def _batches(self) -> Iterator[tuple[list[int], list[tuple[str, ...]]]]:
        """Yield the rows a few at a time, as their numbers and their columns."""
        rows, width = self._rows(), len(self._header.names)
        while batch := list(islice(rows, _CELLS_AT_ONCE // width + 1)):
            columns = list(zip_longest(*(cells for _, cells in batch), fillvalue=""))
            yield [number for number, _ in batch], columns + [("",) * len(batch)] * (width - len(columns))

    def _rows(self) -> Iterator[tuple[int, list[str]]]:
        header, width = self._header, len(self._header.names)
        first = min(self.positions.values())
        headings = [_headings(header.sheet.top[number - 1][:width]) for number in header.rows]
        starts = {heading[first] if first < len(heading) else "" for heading in headings}
        for number, cells in islice(enumerate(header.sheet.rows(), 1), header.rows[-1], None):
            # In a workbook such a cell is a note in the margin. In a text file the row's cells may all have moved.
            if header.sheet.title is None and len(cells) > width and any(map(clean_cell, cells[width:])):
                raise HistogradeError(
                    f"{self._path.name}, row {number}: there are more cells than the header's {width}. "
                    "Put quotation marks around a cell that holds the separator, or name every column."
                )
            start = clean_cell(cells[first]) if first < len(cells) else ""
            is_filled = start or any(clean_cell(cell) for name, cell in zip(header.names, cells, strict=False) if name)
            # Tables that were joined end to end repeat the header.
            if is_filled and not (start in starts and _headings(cells[:width]) in headings):
                yield number, cells


def _headings(cells: list[str]) -> list[str]:
    names = ["" if isinstance(cell, MergedCell) else clean_cell(cell) for cell in cells]
    while names and not names[-1]:
        names.pop()
    return names


class RowCells(Mapping[str, str]):
    """RowCells maps each column's name to one row's text."""

    __slots__ = ("_index", "_store")

    def __init__(self, store: ColumnStore, index: int) -> None:
        self._store, self._index = store, index

    def __getitem__(self, name: str) -> str:
        if name not in self._store.held and name in self._store.positions:
            self._store.load([name])
        return self._store.held[name][self._index]

    def __iter__(self) -> Iterator[str]:
        return iter(self._store.positions)

    def __len__(self) -> int:
        return len(self._store.positions)

    def values(self) -> ValuesView[str]:
        self._store.load(self._store.positions)
        return super().values()

    def items(self) -> ItemsView[str, str]:
        self._store.load(self._store.positions)
        return super().items()

    def __reduce__(self) -> tuple[Any, ...]:
        # A worker process is sent the row, and not the whole table.
        return dict, ({name: cells[self._index] for name, cells in self._store.held.items()},)

    def __repr__(self) -> str:
        return repr(self.__reduce__()[1][0])
