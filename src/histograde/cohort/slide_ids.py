"""Work out each row's slide id from a column of ids, file names or paths."""

import os
import re
from collections import defaultdict

from histograde.cohort.table import Row, Table
from histograde.slides.names import extension_of, slide_id_of

_ROOTED = re.compile(r"/|\.\.?/|[A-Za-z]:/")


def path_in_slide_column(table: Table, row: Row) -> str:
    """Return the row's slide cell, with forward slashes, if it is a path. An id such as `S21/1234` is not one."""
    column = table.found["slide"]
    text = row.cells[column].replace("\\", "/")
    if column == table.found.get("path"):
        return text
    if "/" not in text or column == table.found.get("patient") or table.cell(row, "path"):
        return ""
    is_path = extension_of(text) or _ROOTED.match(text) or os.path.exists(table.path.parent / text)  # noqa: PTH110
    return text if is_path else ""


def slide_ids(table: Table) -> list[str]:
    """Return each row's slide id. Paths to files of one name keep as many folders as tell them apart."""
    ids = []
    namesakes: dict[str, dict[int, tuple[str, ...]]] = defaultdict(dict)
    for index, row in enumerate(table.rows):
        if parts := tuple(filter(None, slide_id_of(path_in_slide_column(table, row).rstrip("/")).split("/"))):
            namesakes[parts[-1]][index] = tuple(part for part in parts if part != ".")
        ids.append(parts[-1] if parts else slide_id_of(table.cell(row, "slide")))
    for paths in namesakes.values():
        different, depth = set(paths.values()), 1
        while len({parts[-depth:] for parts in different}) < len(different):
            depth += 1
        for index, parts in paths.items():
            ids[index] = "/".join(parts[-depth:])
    return ids
