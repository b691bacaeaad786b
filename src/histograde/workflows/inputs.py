"""Match the slides on disk to a table."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from histograde.cohort.annotations.annotation import Annotation
from histograde.cohort.labels import ColumnNames, SlideRow, label_rows, read_label_table, read_slide_table
from histograde.cohort.patients import (
    check_no_slide_column,
    is_graded_once_a_patient,
    join_slide_table,
    slides_of_patients,
)
from histograde.cohort.table import Table
from histograde.cohort.tile_labels import TileTable
from histograde.execution.errors import Problems
from histograde.execution.files import PathLike
from histograde.scales.scale import Scale
from histograde.slides.discovery import find_slides, source_at
from histograde.slides.sources import SlideSource
from histograde.slides.tiling import check_mpp

Slides = PathLike | Iterable[PathLike]

_PARTLY_GRADED = (
    "Each patient has a grade on one row at most, and the other slides count as unlabelled. "
    "If that grade is the patient's, give --by-patient."
)


@dataclass(frozen=True)
class Inputs:
    sources: list[SlideSource]
    rows: dict[str, SlideRow]  # by slide id; empty with no table
    warnings: list[str]
    # The tile labels that a public data set brings, by slide id. An annotation is read when it is called.
    annotations: dict[str, Callable[[], Annotation]] = field(default_factory=dict)
    tile_tables: dict[str, TileTable] = field(default_factory=dict)


def gather_slides(
    slides: Slides, table: PathLike | None, problems: Problems, *, mpp: float | None, folders: str, columns: ColumnNames
) -> Inputs:
    """The slides that `table` lists, or with no table all that are found."""
    rows = None
    if table is not None:
        with problems.collecting():
            rows = read_slide_table(table, problems, columns)
    return match_slides(slides, rows, problems, mpp=mpp, folders=folders)


def read_cohort(
    slides: Slides,
    labels: PathLike,
    scale: Scale,
    problems: Problems,
    *,
    columns: ColumnNames,
    mpp: float | None,
    folders: str,
    by_patient: bool = False,
    table: PathLike | None = None,
) -> Inputs:
    """The slides that `labels` lists, with their grades.

    `by_patient` says that a grade on any of a patient's rows is the patient's. `table` gives the slides of each
    patient, where `labels` lists patients and the slides' names and folders do not tell.
    """
    rows, warnings = None, []
    with problems.collecting():
        graded = read_label_table(labels, scale, replace(columns, slide=None) if table else columns)
        rows = label_rows(graded, scale, problems, columns.label, by_patient)
        if table is not None:
            rows = join_slide_table(graded, rows, table, columns, problems)
        elif "slide" not in graded.found:
            return _match_patients(slides, graded, rows, problems, mpp=mpp, folders=folders)
        warnings = [_PARTLY_GRADED] if is_graded_once_a_patient(rows) else []
    inputs = match_slides(slides, rows, problems, mpp=mpp, folders=folders)
    return replace(inputs, warnings=[*warnings, *inputs.warnings])


def match_slides(
    slides: Slides, rows: Sequence[SlideRow] | None, problems: Problems, *, mpp: float | None, folders: str
) -> Inputs:
    paths = _checked_paths(slides, mpp, problems)
    by_id = {row.slide_id: row for row in rows or () if row.slide_id}
    found = defaultdict(list)
    for source in find_slides(paths, problems, folders=folders, expected_ids=by_id.keys(), has_mpp=mpp is not None):
        found[source.slide_id].append(source)
    return _match(paths, None if rows is None else by_id, found, problems, mpp)


def _checked_paths(slides: Slides, mpp: float | None, problems: Problems) -> list[Path]:
    paths = [Path(slides)] if isinstance(slides, str | os.PathLike) else [Path(path) for path in slides]
    if not paths:
        problems.add("No slides were given. Name a slide, or a folder of them.")
    if mpp is not None:
        with problems.collecting():
            check_mpp(mpp, "--mpp is")
    return paths


def _match_patients(
    slides: Slides, table: Table, patients: Sequence[SlideRow], problems: Problems, *, mpp: float | None, folders: str
) -> Inputs:
    paths, ids = _checked_paths(slides, mpp, problems), {row.patient for row in patients}
    on_disk = find_slides(paths, problems, folders=folders, expected_ids=ids, has_mpp=mpp is not None)
    check_no_slide_column(table, on_disk, problems)
    pairs = slides_of_patients(patients, on_disk, paths, problems)
    if on_disk and not pairs:
        problems.add(
            f"{table.path.name} lists patients and no slides, and no slide or folder is named after one of them. "
            "Add a column 'slide_id', or name it with --slide-column."
        )
    found = defaultdict(list)
    for source in {source.path: source for source in (*on_disk, *(source for _, source in pairs))}.values():
        found[source.slide_id].append(source)
    inputs = _match(paths, {row.slide_id: row for row, _ in pairs}, found, problems, mpp)
    if pairs and (absent := sorted(ids - {row.patient for row, _ in pairs})):
        inputs.warnings.append(f"Patients with no slide on disk: {some_of(absent)}.")
    return inputs


def _match(
    paths: Sequence[Path],
    rows: dict[str, SlideRow] | None,
    found: Mapping[str, list[SlideSource]],
    problems: Problems,
    mpp: float | None,
) -> Inputs:
    by_id = rows or {}
    sources = []
    for slide_id in found if rows is None else by_id:
        row = by_id.get(slide_id)
        if row and row.mpp is not None:
            with problems.collecting():
                check_mpp(row.mpp, f"Row {row.row} gives")
        candidates = _at_path(row, paths) if row and row.path else found.get(slide_id, [])
        if len(candidates) == 1:
            sources.append(replace(candidates[0], slide_id=slide_id, mpp=(row and row.mpp) or mpp))
        elif candidates:
            clash = " and ".join(str(source.path) for source in candidates)
            cure = "Rename one, or give a table with a 'path' column."
            problems.add(f"{clash} have the same id, '{slide_id}'. {cure}", "same id")
        elif row and (found or row.path):
            problems.add(f"Row {row.row}: {_absence(row, found)}", "not on disk")

    taken = {source.path.resolve() for source in sources}
    unlisted = [s.slide_id for each in found.values() for s in each if s.path.resolve() not in taken]
    warnings = [f"Left out, since the table does not list them: {some_of(unlisted)}."] if unlisted and rows else []
    return Inputs(sources, by_id, warnings)


def some_of(names: Sequence[str], most: int = 5) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def _at_path(row: SlideRow, searched: Sequence[Path]) -> list[SlideSource]:
    """A relative path starts from the table's folder or, failing that, from a folder of slides."""
    assert row.path is not None
    places = [row.path, *(folder / row.written_path for folder in searched)]
    return [source_at(place) for place in places if place.exists()][:1]


def _absence(row: SlideRow, found: Iterable[str]) -> str:
    if row.path:
        return f"{row.path} does not exist. Correct the path, or remove the row."
    key = row.slide_id.casefold().lstrip("0")
    if near := next((slide_id for slide_id in found if slide_id.casefold().lstrip("0") == key), None):
        return f"slide '{row.slide_id}' is not on disk, but '{near}' is. Write the id as the file spells it."
    return f"slide '{row.slide_id}' is not on disk. Add it, or remove the row."
