"""Tables of slides: their ids, patients, grades and splits, with every fault reported by its row."""

import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from histograde.cohort import columns as usual
from histograde.cohort.grade_columns import Disagreement, GradeReader, grade_columns
from histograde.cohort.table import Column, Row, Table, header_key, read_number, read_table
from histograde.execution.errors import HistogradeError, Problems
from histograde.execution.files import PathLike
from histograde.scales.scale import Reading, Scale
from histograde.slides.names import slide_id_of

Split = Literal["train", "val", "test"]

_SPLITS: dict[str, Split] = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
    "testing": "test",
}
_MPP_UNIT = re.compile(r"\s*[uµμ]m(\s*/\s*(px|pixel))?$", re.IGNORECASE)
_NO_NUMBER = ("", "na", "n/a", "nan")  # As R and pandas write a missing value.


@dataclass(frozen=True)
class ColumnNames:
    """The columns named by --slide-column, --label, --patient-column and --split-column. None means the usual name."""

    slide: str | None = None
    label: str | None = None
    patient: str | None = None
    split: str | None = None


@dataclass(frozen=True)
class SlideRow:
    row: int
    """As a spreadsheet shows it."""
    slide_id: str
    patient_id: str | None = None
    grade: int | None = None
    """None where the cell is empty, or the row has a problem."""
    patterns: tuple[int, int] | None = None
    split: Split = "train"
    dataset: str | None = None
    mpp: float | None = None
    path: Path | None = None
    """Already joined to the table's folder."""
    written_path: str = ""
    cells: Mapping[str, str] = field(default_factory=dict)

    @property
    def patient(self) -> str:
        """What keeps slides together in a fold. With no patient column, each slide stands alone."""
        return self.patient_id or f"slide/{self.slide_id}"


_USUAL_NAMES = ColumnNames()


def read_labels(
    path: PathLike, scale: Scale, problems: Problems, columns: ColumnNames = _USUAL_NAMES
) -> list[SlideRow]:
    """Every row of a label table. Faulty rows are added to `problems`, and come back without a grade."""
    table = read_table(path, [*_slide_columns(columns), *grade_columns(scale, columns.label)])
    reader = _RowReader(table, problems, GradeReader(table, scale, columns.label))
    return [reader.read(row) for row in table.rows]


def read_slide_table(path: PathLike, problems: Problems, columns: ColumnNames = _USUAL_NAMES) -> list[SlideRow]:
    """As `read_labels`, for a table that need have no grades."""
    table = read_table(path, _slide_columns(columns))
    reader = _RowReader(table, problems, grades=None)
    return [reader.read(row) for row in table.rows]


def _slide_columns(names: ColumnNames) -> list[Column]:
    return [
        usual.named(usual.SLIDE, names.slide),
        usual.named(usual.PATIENT, names.patient),
        usual.named(usual.SPLIT, names.split),
        usual.DATASET,
        usual.MPP,
        usual.PATH,
    ]


class _RowReader:
    """Reads rows in order, and remembers what a later row could contradict."""

    def __init__(self, table: Table, problems: Problems, grades: GradeReader | None) -> None:
        self._table = table
        self._problems = problems
        self._grades = grades
        self._faulty_row = 0
        self._row_of_slide: dict[str, int] = {}
        self._first_spelling: dict[str, tuple[str, int]] = {}
        self._rows_by_split: dict[str, dict[Split, int]] = {}
        if grades and "split" not in table.found:
            self._check_for_unnamed_split()

    def read(self, row: Row) -> SlideRow:
        slide_id, patient_id = self._slide_id(row), self._patient_id(row)
        split, mpp, reading = self._split(row, patient_id), self._mpp(row), self._reading(row)
        if self._faulty_row == row.number:
            reading = None
        path = self._table.cell(row, "path").replace("\\", "/")
        return SlideRow(
            row=row.number,
            slide_id=slide_id,
            patient_id=patient_id,
            grade=reading.grade if reading else None,
            patterns=reading.patterns if reading else None,
            split=split,
            dataset=self._table.cell(row, "dataset") or None,
            mpp=mpp,
            path=self._table.path.parent / path if path else None,
            written_path=path,
            cells=row.cells,
        )

    def _report(self, row: Row, kind: str, message: str) -> None:
        self._faulty_row = row.number
        self._problems.add(f"{self._table.place(row)}: {message}", kind)

    def _check_for_unnamed_split(self) -> None:
        """A split under an unusual name would be missed, and its test slides learned from."""
        for name in self._table.header:
            splits = {_SPLITS.get(header_key(text)) for text in {row.cells[name] for row in self._table.rows} if text}
            if None not in splits and "test" in splits and len(splits) > 1:
                self._problems.add(
                    f"{self._table.path.name}: column '{name}' looks like a split into train and test. "
                    f"Use it with --split-column '{name}', or remove it."
                )

    def _slide_id(self, row: Row) -> str:
        name = self._table.cell(row, "slide")
        if self._table.found["slide"] == self._table.found.get("path"):
            name = Path(name.replace("\\", "/")).name
        slide_id = slide_id_of(name)
        if not slide_id:
            self._report(row, "empty id", "the slide id is empty. Fill it in, or remove the row.")
        elif (first := self._row_of_slide.setdefault(slide_id, row.number)) != row.number:
            self._report(
                row,
                "duplicate id",
                f"slide '{slide_id}' is also in row {first}. Keep one row. If these are two slides, "
                "give each its own id, and its file in a 'path' column.",
            )
        return slide_id

    def _patient_id(self, row: Row) -> str | None:
        patient_id = unicodedata.normalize("NFC", self._table.cell(row, "patient"))
        if not patient_id:
            if "patient" in self._table.found:
                self._report(row, "empty patient", "the patient is empty. Fill it in on every row.")
            return None
        key = "".join(patient_id.casefold().split())
        spelling, first = self._first_spelling.setdefault(key, (patient_id, row.number))
        if spelling != patient_id:
            self._report(
                row,
                "patient spelled two ways",
                f"patient '{patient_id}' is '{spelling}' in row {first}, but for case or spacing. "
                "Spell one patient one way, and give two patients clearly different ids.",
            )
        return patient_id

    def _split(self, row: Row, patient_id: str | None) -> Split:
        if "split" not in self._table.found:
            return "train"
        text = self._table.cell(row, "split")
        split = _SPLITS.get(header_key(text))
        if split is None:
            fault = (
                f"'{text}' in column '{self._table.found['split']}' is not a split" if text else "the split is empty"
            )
            self._report(row, "bad split", f"{fault}. Write train, val or test.")
            return "train"
        seen = self._rows_by_split.setdefault(patient_id, {}) if patient_id else {}
        if seen and split not in seen:
            other, first = next(iter(seen.items()))
            self._report(
                row,
                "patient in two splits",
                f"patient '{patient_id}' is in {split} here and in {other} in row {first}. "
                "Put all of a patient's slides in one split.",
            )
        seen.setdefault(split, row.number)
        return split

    def _mpp(self, row: Row) -> float | None:
        text = self._table.cell(row, "mpp")
        if text.casefold() in _NO_NUMBER:
            return None
        mpp = read_number(_MPP_UNIT.sub("", text))
        if mpp is None or mpp <= 0:
            self._report(
                row, "bad mpp", f"'{text}' is not a resolution. Write micrometres per pixel, such as 0.25, or nothing."
            )
            return None
        return mpp

    def _reading(self, row: Row) -> Reading | None:
        try:
            return self._grades.read(row) if self._grades else None
        except HistogradeError as error:
            self._report(row, "grades disagree" if isinstance(error, Disagreement) else "unknown grade", str(error))
            return None
