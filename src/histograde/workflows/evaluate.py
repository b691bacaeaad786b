"""The `evaluate` command compares predictions with true grades."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, get_args

from histograde.cohort.datasets.catalogue import read_true_grades
from histograde.cohort.grade_columns import grade_columns
from histograde.cohort.labels import ColumnNames, Split
from histograde.cohort.predictions import PredictionTable, read_predictions
from histograde.cohort.table import Column, header_key, read_table
from histograde.evaluation.bootstrap import DRAWS, check_draws
from histograde.evaluation.findings import evaluate_slides
from histograde.evaluation.matching import MatchedSlides, match_slides
from histograde.evaluation.summary import Summary
from histograde.execution.errors import HistogradeError, Problems
from histograde.execution.files import PathLike, claim_output, write_text
from histograde.execution.progress import log
from histograde.reports.evaluation import write_evaluation_page, write_outcomes
from histograde.scales.load import load_scale
from histograde.scales.scale import Scale


@dataclass(frozen=True)
class Evaluation:
    metrics: dict[str, Any]
    """This is the content of `metrics.json`."""
    summary: Summary
    report: Path


def evaluate(
    predictions: PathLike,
    labels: PathLike,
    *,
    scale: PathLike | Scale | None = None,
    grades: str | Sequence[str] | None = None,
    out: PathLike,
    predicted: str | None = None,
    label: str | None = None,
    by: str | None = None,
    split: str | None = None,
    threshold: float | None = None,
    slide_column: str | None = None,
    patient_column: str | None = None,
    split_column: str | None = None,
    draws: int = DRAWS,
    seed: int = 0,
) -> Evaluation:
    """Judge a table of predictions, and write `metrics.json`, `slides.csv` and `report.html` in `out`.

    `predicted` and `label` name the columns of grades; the two tables may be one file. `by` names a column to break
    the results down by, `split` keeps the rows of one split, and `threshold` accepts slides from that confidence up.
    """
    grading, folder = load_scale(scale, grades), Path(out)
    check_draws(draws)
    if split is not None and split not in get_args(Split):
        raise HistogradeError(f"'{split}' is not a split. Give --split train, val or test.")
    if threshold is not None and not math.isfinite(threshold):
        raise HistogradeError(f"{threshold} is not a confidence. Give --threshold a number such as 0.5.")
    columns = ColumnNames(slide_column, label, patient_column, split_column)
    match = _read_and_match(Path(predictions), Path(labels), grading, predicted, columns, split)
    claim_output(folder, "evaluate")
    findings = evaluate_slides(match, grading, by, threshold, draws, seed)
    for warning in findings.warnings:
        log.warning("%s", warning)
    metrics, report = findings.to_json(), folder / "report.html"
    write_text(folder / "metrics.json", json.dumps(metrics, indent=2, allow_nan=False) + "\n")
    write_outcomes(folder / "slides.csv", findings, grading)
    write_evaluation_page(report, findings, grading, Path(labels).name)
    return Evaluation(metrics, findings.summary, report)


def _read_and_match(
    predictions: Path, labels: Path, scale: Scale, predicted: str | None, columns: ColumnNames, split: str | None
) -> MatchedSlides:
    problems = Problems()
    source = read_predictions(predictions, scale, problems, predicted, columns.slide)
    if labels.exists() and labels.samefile(predictions):
        _refuse_self_comparison(source, scale, columns.label)
    elif columns.slide and header_key(columns.slide) == header_key(source.table.found["slide"]):
        # The flag may have been meant for the predictions alone.
        found = read_table(labels, [Column("slide", (columns.slide,)), *grade_columns(scale, columns.label)]).found
        columns = replace(columns, slide=found.get("slide"))
    rows = []
    with problems.collecting():
        rows = read_true_grades(labels, scale, problems, columns, source.slide_ids)
    problems.refuse_if_any()
    return match_slides(source, rows, split)


def _refuse_self_comparison(source: PredictionTable, scale: Scale, label: str | None) -> None:
    label_names = {header_key(name) for column in grade_columns(scale, label) for name in column.names}
    if source.column and header_key(source.column) in label_names:
        raise HistogradeError(
            f"Column '{source.column}' of {source.table.path.name} would be both the prediction and the true grade. "
            "Name the two columns with --predicted and --label."
        )
