"""Write the tables and the page of a run."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from histograde.cohort.matching import Inputs
from histograde.confidence.novelty import has_drifted
from histograde.confidence.policy import Policy
from histograde.execution.progress import log
from histograde.execution.spreadsheet import write_csv
from histograde.features.store import read_bag
from histograde.grader.grader import Call, Grader
from histograde.grader.measurements import measurement_columns
from histograde.grader.pooling import pooled
from histograde.grader.worklist import Case, Entry, cases_of, core_rows, slide_columns
from histograde.reports.grading import write_grading_page
from histograde.reports.record import write_run


@dataclass(frozen=True)
class GradeResult:
    table: Path  # grades.csv
    report: Path
    rows: list[dict[str, Any]]  # as in the table, with None for an empty cell
    cases: list[dict[str, Any]]  # as in cases.csv; empty without patient ids
    failed: dict[str, str]  # each failed slide's reason, by id
    warnings: list[str]


def write_tables(folder: Path, entries: Sequence[Entry], grader: Grader, inputs: Inputs) -> GradeResult:
    scale = grader.settings.scale
    cases = cases_of(entries, scale, partial(_pooled_call, grader) if grader.settings.by_patient else None)
    warnings = [*inputs.warnings, *_untaught_warnings(grader), *_drift_warnings(entries, grader.settings.thresholds)]
    if grader.settings.by_patient and not cases:
        warnings.append("This grader accepts whole cases, not slides. Give --table, with each slide's patient_id.")
    for warning in warnings:
        log.warning("%s", warning)

    header = slide_columns(grader.settings, with_patients=bool(cases))
    rows = [{column: row.get(column) for column in header} for row in (entry.row(scale) for entry in entries)]
    write_csv(folder / "grades.csv", header, rows)
    if cases:
        write_csv(folder / "cases.csv", [field.name for field in fields(Case)], map(asdict, cases))
    if cores := core_rows(entries):
        write_csv(folder / "cores.csv", ["slide_id", "core", "tiles", *measurement_columns(scale)], cores)
    write_run(folder, scale, grader.settings.thresholds.statement, warnings, inputs.sources)
    report = write_grading_page(folder, entries, cases, grader.settings, warnings)
    failed = {entry.slide_id: entry.reason for entry in entries if entry.call is None}
    return GradeResult(folder / "grades.csv", report, rows, list(map(asdict, cases)), failed, warnings)


def _pooled_call(grader: Grader, slides: Sequence[Entry]) -> Call | None:
    bags = [read_bag(slide.bag_path) for slide in sorted(slides, key=lambda each: each.slide_id) if slide.bag_path]
    return grader.call(pooled(bags))[0] if bags else None


def _untaught_warnings(grader: Grader) -> list[str]:
    counts = zip(grader.settings.scale.grades, grader.settings.slides_by_grade, strict=True)
    absent = " or ".join(grade for grade, count in counts if not count)
    return [f"This grader was shown no slide of {absent}, so it cannot be trusted with one."] if absent else []


def _drift_warnings(entries: Sequence[Entry], policy: Policy) -> list[str]:
    graded = [(entry.call.novelty, entry.patient_id or entry.slide_id) for entry in entries if entry.call]
    novelty, patients = np.array([pair[0] for pair in graded]), [pair[1] for pair in graded]
    if not has_drifted(novelty, patients, policy.novelty_reference, policy.reference_patients):
        return []
    promise = "guarantee" if policy.basis == "certified" else "estimated error rate"
    return [
        f"As a whole, these slides differ from the training slides, so the {promise} no longer applies, even to those "
        "accepted. Set new thresholds on labelled slides like these, with `histograde calibrate`."
    ]
