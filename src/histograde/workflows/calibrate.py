"""`histograde calibrate`: new thresholds for a grader, from another lab's labelled slides, with no training."""

from pathlib import Path

from histograde.cohort.labels import ColumnNames
from histograde.confidence.goals import DEFAULT_COVERAGE, DEFAULT_MAX_ERROR, Goals
from histograde.execution.errors import HistogradeError, Problems
from histograde.execution.files import PathLike, check_output, claim_output
from histograde.execution.progress import log
from histograde.grader.storage import load_grader
from histograde.reports.training import TrainingRecord
from histograde.workflows.embedding import embedder_for
from histograde.workflows.inputs import Slides, read_cohort
from histograde.workflows.labelled import choose_policy, embed_cohort, label_warnings, set_aside
from histograde.workflows.outcome import assess, scored_by, write_grader
from histograde.workflows.train import TrainResult

_MIN_PATIENTS = 5


def calibrate(
    grader: PathLike,
    slides: Slides,
    labels: PathLike,
    *,
    out: PathLike,
    max_error: float | None = None,
    max_missed: float | None = None,
    certify: bool = False,
    target_auc: float | None = None,
    coverage: float = DEFAULT_COVERAGE,
    seed: int = 0,
    encoder: PathLike | None = None,
    by_patient: bool = False,
    table: PathLike | None = None,
    masks: PathLike | None = None,
    mpp: float | None = None,
    folders: str = "auto",
    precision: str = "auto",
    device: str = "auto",
    label: str | None = None,
    slide_column: str | None = None,
    patient_column: str | None = None,
    split_column: str | None = None,
) -> TrainResult:
    """Write to `out` a copy of `grader` that gives the same grades, with thresholds set on these slides.

    The grader must not have been trained on them. `test` rows are only reported on.
    """
    original, folder, problems = load_grader(Path(grader)), Path(out), Problems()
    goals = Goals(DEFAULT_MAX_ERROR if max_error is None else max_error, max_missed, target_auc, coverage, certify)
    scale = original.settings.scale
    if folder.resolve() == Path(grader).resolve():
        problems.add("--out is the grader itself. Give a new folder, so that the original is kept.")
    with problems.collecting():
        check_output(folder, "train")
    columns = ColumnNames(slide_column, label, patient_column, split_column)
    inputs = read_cohort(
        slides,
        labels,
        scale,
        problems,
        columns=columns,
        mpp=mpp,
        folders=folders,
        by_patient=by_patient,
        table=table,
        masks=masks,
    )
    problems.refuse_if_any()
    embedder = embedder_for(original.kit, encoder=encoder, device=device, precision=precision)
    claim_output(folder, "train")
    rows = list(inputs.rows.values())
    warnings = label_warnings(rows)
    for warning in (*inputs.warnings, *warnings):
        log.warning("%s", warning)

    cohort, aside = embed_cohort(inputs, embedder), set_aside(rows, goals, seed)
    usable = [each for each in cohort.material.examples if each.row.split != "test" and each.row.patient not in aside]
    seen = scored_by(original, usable)
    if seen is None or len(set(seen.patients)) < _MIN_PATIENTS:
        raise HistogradeError(f"Thresholds need the slides of {_MIN_PATIENTS} patients or more outside the test rows.")
    certifying = scored_by(original, [each for each in cohort.material.examples if each.row.patient in aside])
    focus = original.settings.thresholds.focus
    renewed = original.with_policy(choose_policy(seen, certifying, scale, goals, seed, usual_focus=focus))
    tested = scored_by(renewed, [each for each in cohort.material.examples if each.row.split == "test"])
    assessments = assess(renewed, {"test": tested, "set_aside": certifying, "calibration": seen})
    figures = write_grader(folder, renewed, TrainingRecord(assessments, cohort.failed_rows, warnings))
    return TrainResult.of(folder, renewed.settings, figures, cohort.failed)
