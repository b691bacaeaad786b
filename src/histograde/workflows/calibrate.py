"""`histograde calibrate`: new thresholds for a grader, from another lab's labelled slides, with no training."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from histograde.cohort.inputs import Slides, read_cohort, some_of
from histograde.cohort.labels import ColumnNames
from histograde.confidence.goals import DEFAULT_COVERAGE
from histograde.execution.errors import HistogradeError, Problems
from histograde.execution.files import PathLike, check_output, claim_output
from histograde.execution.progress import log
from histograde.features.configure import embedder_for
from histograde.grader.settings import GraderSettings
from histograde.grader.storage import load_grader
from histograde.reports.training import TrainingRecord
from histograde.training.dataset import Example, ScoredExamples
from histograde.training.fit import is_pooled
from histograde.workflows.labelled import choose_policy, embed_cohort, goals_of, label_warnings, set_aside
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

    Slides that it was trained on are refused. `test` rows are only reported on.
    """
    original, folder, problems = load_grader(Path(grader)), Path(out), Problems()
    goals = goals_of(max_error, max_missed, target_auc, coverage, certify)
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
    embedder = embedder_for(original.setup, encoder=encoder, device=device, precision=precision)
    claim_output(folder, "train")
    rows = list(inputs.rows.values())
    warnings = label_warnings(rows)
    for warning in (*inputs.warnings, *warnings):
        log.warning("%s", warning)

    cohort, aside = embed_cohort(inputs, embedder), set_aside(rows, goals, seed)
    usable = [each for each in cohort.data.examples if each.row.split != "test" and each.row.patient not in aside]
    seen = scored_by(original, usable)
    if seen is None or len(set(seen.patients)) < _MIN_PATIENTS:
        raise HistogradeError(f"Thresholds need the slides of {_MIN_PATIENTS} patients or more outside the test rows.")
    for warning in _check_fit_to_calibrate(cohort.data.examples, seen, original.settings):
        log.warning("%s", warning)
        warnings.append(warning)
    certifying = scored_by(original, [each for each in cohort.data.examples if each.row.patient in aside])
    focus = original.settings.thresholds.focus
    renewed = original.with_policy(choose_policy(seen, certifying, scale, goals, seed, usual_focus=focus))
    renewed = replace(renewed, settings=renewed.settings.model_copy(update={"by_patient": is_pooled(usable)}))
    tested = scored_by(renewed, [each for each in cohort.data.examples if each.row.split == "test"])
    assessments = assess(renewed, {"test": tested, "set_aside": certifying, "calibration": seen})
    figures = write_grader(folder, renewed, TrainingRecord(assessments, cohort.failed_rows, warnings))
    return TrainResult.of(folder, renewed.settings, figures, cohort.failed)


def _check_fit_to_calibrate(examples: Sequence[Example], seen: ScoredExamples, settings: GraderSettings) -> list[str]:
    """Refuse slides on which any threshold would look safe, and give warnings of lesser gaps."""
    problems, known, scale = Problems(), set(settings.trained_on), settings.scale
    if learned := [slide.row.slide_id for each in examples for slide in each.slides if slide.digest in known]:
        problems.add(f"The grader was trained on {some_of(learned)}, so it is too sure of them. Remove those rows.")
    grades = set(seen.truth.tolist())
    cancers = {grade for grade in grades if grade >= scale.cancer_index}
    if len(grades) < 2 or not cancers or (scale.cancer_index and cancers == grades):
        problems.add(
            f"The slides are all {' or '.join(scale.grades[grade] for grade in sorted(grades))}, so they cannot show "
            f"how the grader errs. Add slides on both sides of {scale.cancer_from}, in the mix that the lab sees."
        )
    problems.refuse_if_any()
    absent = " or ".join(name for grade, name in enumerate(scale.grades) if grade not in grades)
    return [f"No slide that set the thresholds is {absent}, so they say nothing of such slides."] * bool(absent)
