"""`histograde calibrate`: new thresholds for a grader, from another lab's labelled slides, with no training."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from histograde.cohort.inputs import some_of
from histograde.execution.errors import HistogradeError, Problems
from histograde.execution.output import check_output, locked_output
from histograde.execution.progress import log
from histograde.features.configure import embedder_for
from histograde.features.matching_folder import with_matching_features
from histograde.grader.settings import GraderSettings
from histograde.grader.storage import load_grader
from histograde.options.declare import public
from histograde.reports.training import write_grader
from histograde.training.build import TrainingRecord, assess, certification_patients, score, with_thresholds
from histograde.training.dataset import Example, ScoredExamples
from histograde.training.fit import is_pooled
from histograde.training.prepare import embed_cohort, label_warnings, read_labelled_slides
from histograde.workflows.options import CalibrateOptions
from histograde.workflows.train import TrainResult

_MIN_PATIENTS = 5


@public(CalibrateOptions)
def calibrate(options: CalibrateOptions) -> TrainResult:
    """Write to `out` a copy of `grader` that gives the same grades, with thresholds set on these slides.

    Slides that it was trained on are refused. `test` rows are only reported on.
    """
    original, folder, problems = load_grader(Path(options.grader)), Path(options.out), Problems()
    goals, seed = options.goals(), options.seed
    if folder.resolve() == Path(options.grader).resolve():
        problems.add("--out is the grader itself. Give a new folder, so that the original is kept.")
    with problems.collecting():
        check_output(folder, "train")
    options = replace(options, slides=with_matching_features(options.slides, original.setup.settings))
    inputs = read_labelled_slides(options, original.settings.scale, problems)
    problems.refuse_if_any()
    embedder = embedder_for(original.setup, encoder=options.encoder, device=options.device, precision=options.precision)
    with locked_output(folder, "train"):
        rows = list(inputs.rows.values())
        warnings = label_warnings(rows)
        for warning in (*inputs.warnings, *warnings):
            log.warning("%s", warning)

        cohort, aside = embed_cohort(inputs, embedder), certification_patients(rows, goals, seed)
        usable = [each for each in cohort.data.examples if each.row.split != "test" and each.row.patient not in aside]
        seen = score(original, usable)
        if seen is None or len(set(seen.patients)) < _MIN_PATIENTS:
            raise HistogradeError(
                f"Thresholds need the slides of {_MIN_PATIENTS} patients or more outside the test rows."
            )
        for warning in _check_fit_to_calibrate(cohort.data.examples, seen, original.settings):
            log.warning("%s", warning)
            warnings.append(warning)
        certifying = score(original, [each for each in cohort.data.examples if each.row.patient in aside])
        focus = original.settings.thresholds.focus
        renewed = with_thresholds(original, seen, certifying, goals, seed, usual_focus=focus)
        renewed = replace(renewed, settings=renewed.settings.model_copy(update={"by_patient": is_pooled(usable)}))
        tested = score(renewed, [each for each in cohort.data.examples if each.row.split == "test"])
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
        wanted = f"on both sides of {scale.cancer_from}" if scale.cancer_index else "of the other grades"
        problems.add(
            f"The slides are all {' or '.join(scale.grades[grade] for grade in sorted(grades))}, so they cannot show "
            f"how the grader errs. Add slides {wanted}, in the mix that the lab sees."
        )
    problems.refuse_if_any()
    absent = " or ".join(name for grade, name in enumerate(scale.grades) if grade not in grades)
    return [f"No slide that set the thresholds is {absent}, so they say nothing of such slides."] if absent else []
