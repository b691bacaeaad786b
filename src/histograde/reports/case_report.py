"""Make one printable page for each case, from nothing but the files of a grading run."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import multimode
from typing import Any

from histograde.cohort.table import read_number, read_table
from histograde.execution.errors import HistogradeError
from histograde.grader.case_figures import case_figures
from histograde.grader.measurements import Measurements, measure
from histograde.grader.tile_assignment import best_fitting_score
from histograde.reports.outlines import outlined_core
from histograde.reports.page import data_uri, render
from histograde.reports.pictures import encoded, picture_path
from histograde.reports.record import GraderNotes, TileRecord, read_run, read_tiles
from histograde.scales.gleason import USUAL_SCORES
from histograde.scales.scale import Scale
from histograde.slides.formats.images import read_image
from histograde.slides.names import file_stem
from histograde.slides.overview import Overview

CASES_FOLDER = "cases"

Cells = Mapping[str, Any]
# By slide id: the grade's index, or None where the slide cannot be graded, and the Gleason score if one was given.
ReviewedGrades = Mapping[str, tuple[int | None, str | None]]


@dataclass(frozen=True)
class _ReportedSlide:
    cells: Cells  # its row of grades.csv
    grade: int | None
    gleason_score: str | None
    status: str  # accept, review, failed or reviewed
    measurements: Measurements | None
    pictures: Sequence[str]  # a data URI for each core


def case_report_path(folder: Path, patient_id: str) -> Path:
    return folder / CASES_FOLDER / f"{file_stem(patient_id)}.html"


def render_case_report(folder: Path, patient_id: str, reviewed: ReviewedGrades | None = None) -> str:
    """Return the page of a finished run's case. A slide in `reviewed` is measured again, with the reviewed grade."""
    cases, rows = (_rows_of(folder / name, patient_id) for name in ("cases.csv", "grades.csv"))
    if not cases or not rows:
        raise HistogradeError(f"{folder} has no case '{patient_id}'. Give a patient_id from its cases.csv.")
    run = read_run(folder)
    return case_page(run.scale, run.graders, cases[0], [(row, folder) for row in rows], reviewed or {})


def case_page(
    scale: Scale,
    graders: Mapping[str, GraderNotes],
    case: Cells,
    rows: Sequence[tuple[Cells, Path]],
    reviewed: ReviewedGrades,
) -> str:
    """Return a case's page, from its row of `cases.csv`, and each slide's row with the folder of its evidence."""
    return render("case.html", **case_contents(scale, graders, case, rows, reviewed))


def case_contents(
    scale: Scale,
    graders: Mapping[str, GraderNotes],
    case: Cells,
    rows: Sequence[tuple[Cells, Path]],
    reviewed: ReviewedGrades,
) -> dict[str, Any]:
    """Return all that a case's page shows, which the review app shows too."""
    slides = [_slide(folder, scale, row, reviewed) for row, folder in rows]
    slides.sort(key=lambda slide: re.sub("[0-9]+", lambda digits: digits[0].zfill(20), slide.cells["slide_id"]))
    measured = [slide.measurements for slide in slides if slide.measurements]
    is_reviewed, grade = any(slide.status == "reviewed" for slide in slides), case["grade"]
    if is_reviewed:
        found = [scale.grades[slide.grade] for slide in slides if slide.grade is not None]
        grade = max(found, key=scale.grades.index, default=None) if scale.ordered else commonest_class(found)
    used = {slide.cells.get("grader_id") for slide in slides}
    return {
        "scale": scale,
        "graders": {name: notes for name, notes in graders.items() if name in used},
        "case": case,
        "grade": grade,
        "slides": slides,
        "graded_on": max((slide.cells.get("graded_at") or "")[:10] for slide in slides),
        "is_reviewed": is_reviewed,
        "figures": case_figures(measured, scale, grade),
        "answers": [
            (question, answer, read_number(str(case.get(f"chance_{question}"))))
            for column, answer in case.items()
            if answer and (question := column.removeprefix("answer_")) != column
        ],
    }


def commonest_class(classes: Iterable[str]) -> str | None:
    """Return a reviewed case's unordered class: that of most of its slides, or all that are equally common."""
    return "; ".join(sorted(multimode(classes))) or None


def stored_measurements(
    folder: Path, scale: Scale, slide_id: str, grade: int, gleason_score: str | None
) -> Measurements | None:
    """Measure a graded slide again, to agree with this grade. Return None if its tiles were not classified."""
    return _measured(_stored_tiles(folder, slide_id), scale, grade, gleason_score)


def _stored_tiles(folder: Path, slide_id: str) -> TileRecord | None:
    try:
        return read_tiles(folder, slide_id)
    except FileNotFoundError:  # the slide failed
        return None


def _measured(record: TileRecord | None, scale: Scale, grade: int, score: str | None) -> Measurements | None:
    if record is None or (tiles := record.classified) is None:
        return None
    if scale.scoring == "gleason" and score is None:
        score = best_fitting_score(tiles.probabilities, tiles.tissue, grade, USUAL_SCORES[grade])
    return measure(tiles, scale, grade, score)


def _rows_of(path: Path, patient_id: str) -> list[Cells]:
    rows = read_table(path).rows if path.exists() else []
    return [row.cells for row in rows if row.cells.get("patient_id") == patient_id]


def _slide(folder: Path, scale: Scale, row: Cells, reviewed: ReviewedGrades) -> _ReportedSlide:
    slide_id = row["slide_id"]
    if slide_id in reviewed:
        (grade, score), status = reviewed[slide_id], "reviewed"
        if grade is None:
            return _ReportedSlide(row, None, None, status, None, ())
    elif row.get("grade"):
        grade, score, status = scale.read(row["grade"]).grade, row.get("gleason_score") or None, row["decision"]
    else:
        return _ReportedSlide(row, None, None, "failed", None, ())
    record = _stored_tiles(folder, slide_id)
    measurements = _measured(record, scale, grade, score)
    if record is None or record.classified is None or measurements is None:
        is_stated = status == "reviewed" or row.get("gleason_score_basis") == "predicted"
        return _ReportedSlide(row, grade, score if is_stated else None, status, None, ())
    if status != "reviewed":
        measurements = measurements.unless_contradicted()
    thumbnail, downsample = picture_path(folder, "thumbnails", slide_id), record.thumbnail_downsample
    overview = Overview(read_image(thumbnail), downsample, 0) if downsample and thumbnail.exists() else None
    pictures = [
        data_uri(encoded(outlined_core(overview, record.classified, core), ".jpg"), "image/jpeg")
        for core in measurements.cores
    ]
    return _ReportedSlide(row, grade, measurements.gleason_score, status, measurements, pictures)
