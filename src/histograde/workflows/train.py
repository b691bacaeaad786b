"""`histograde train`: slides and their grades to a grader."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from histograde.cohort.labels import ColumnNames, SlideRow
from histograde.confidence.goals import DEFAULT_COVERAGE, DEFAULT_MAX_ERROR, Goals
from histograde.execution.errors import HistogradeError, Problems
from histograde.execution.files import PathLike, check_output, claim_output
from histograde.execution.progress import log
from histograde.grader.settings import GraderSettings
from histograde.scales.load import load_scale
from histograde.scales.scale import Scale
from histograde.training.names import check_method
from histograde.workflows.embedding import new_embedder
from histograde.workflows.inputs import Slides, read_cohort
from histograde.workflows.labelled import choose_policy, embed_cohort, label_warnings, set_aside

_FEW_SLIDES = 5


@dataclass(frozen=True)
class TrainResult:
    grader: Path
    report: Path
    method: str  # what `auto` chose, such as "linear + ordinal"
    statement: str  # what the thresholds promise
    metrics: dict[str, Any] | None  # on the test rows, as in metrics.json
    training: dict[str, Any]  # the content of training.json
    failed: dict[str, str]  # each failed slide's reason, by id

    @classmethod
    def of(cls, folder: Path, settings: GraderSettings, figures: dict[str, Any], failed: dict[str, str]) -> Self:
        statement = settings.thresholds.statement
        return cls(folder, folder / "report.html", settings.chosen, statement, figures.get("test"), figures, failed)


def train(
    slides: Slides,
    labels: PathLike,
    *,
    out: PathLike,
    scale: PathLike | Scale | None = None,
    grades: str | Sequence[str] | None = None,
    method: str = "auto",
    encoder: PathLike | None = None,
    seed: int = 0,
    folds: int = 5,
    max_error: float = DEFAULT_MAX_ERROR,
    max_missed: float | None = None,
    certify: bool = False,
    target_auc: float | None = None,
    coverage: float = DEFAULT_COVERAGE,
    bundle_encoder: bool = False,
    tile_um: float | None = None,
    min_tissue: float | None = None,
    mpp: float | None = None,
    folders: str = "auto",
    precision: str = "auto",
    device: str = "auto",
    label: str | None = None,
    slide_column: str | None = None,
    patient_column: str | None = None,
    split_column: str | None = None,
) -> TrainResult:
    """Train a grader and write it to `out`. It never learns from `test` rows: it reports on them."""
    grading, folder, problems = load_scale(scale, grades), Path(out), Problems()
    goals = Goals(max_error, max_missed, target_auc, coverage, certify)
    with problems.collecting():
        method = check_method(method)
    with problems.collecting():
        check_output(folder, "train")
    columns = ColumnNames(slide_column, label, patient_column, split_column)
    inputs = read_cohort(slides, labels, grading, problems, columns=columns, mpp=mpp, folders=folders)
    rows = list(inputs.rows.values())
    aside = set_aside(rows, goals, seed)
    if rows:
        # A faulty row has no grade, but will have once it is mended, so it counts for now.
        _check_enough([row for row in rows if problems or row.grade is not None], aside, folds, problems)
    problems.refuse_if_any()

    embedder = new_embedder(
        inputs.sources,
        encoder=encoder,
        tile_um=tile_um,
        min_tissue=min_tissue,
        default_tile_um=grading.tile_um,
        device=device,
        precision=precision,
    )
    claim_output(folder, "train")
    warnings = label_warnings(rows)
    for warning in (*inputs.warnings, *warnings):
        log.warning("%s", warning)
    cohort = embed_cohort(inputs, embedder)
    _check_enough([example.row for example in cohort.examples], aside, folds, problems)
    if problems:
        for reason, count in Counter(cohort.failed.values()).most_common(3):
            problems.add(f"{count:,} of the slides failed: {reason}")
    problems.refuse_if_any()

    # Only now, so that a refusal does not wait for torch.
    from histograde.reports.training import TrainingRecord
    from histograde.training.fit import fit_grader
    from histograde.workflows.outcome import assess, scored_by, write_grader

    learning = [each for each in cohort.examples if each.row.split != "test" and each.row.patient not in aside]
    fit = fit_grader(
        learning, embedder.kit, grading, method=method, fold_count=folds, seed=seed, device=embedder.hardware.device
    )
    if method == "auto":
        log.info("auto chose %s, by out-of-fold cost.", fit.grader.settings.chosen)
    certifying = scored_by(fit.grader, [each for each in cohort.examples if each.row.patient in aside])
    grader = fit.grader.with_policy(choose_policy(fit.out_of_fold, certifying, grading, goals, seed))
    tested = scored_by(grader, [each for each in cohort.examples if each.row.split == "test"])
    for warning in _rare_grade_warnings(grading, grader.settings.slides_by_grade):
        log.warning("%s", warning)
        warnings.append(warning)
    assessments = assess(grader, {"test": tested, "set_aside": certifying, "out_of_fold": fit.out_of_fold})
    record = TrainingRecord(assessments, cohort.failed_rows, warnings, fit.candidates, fit.curves)
    figures = write_grader(folder, replace(grader, kit=grader.kit.for_travel(bundle_encoder)), record)
    return TrainResult.of(folder, grader.settings, figures, cohort.failed)


def _check_enough(rows: Sequence[SlideRow], aside: Collection[str], folds: int, problems: Problems) -> None:
    if folds < 3:
        raise HistogradeError(f"--folds is {folds}. Give 3 or more: one to judge, one to stop by, and one to learn.")
    learning = [row for row in rows if row.split == "train" and row.patient not in aside]
    if (count := len({row.patient for row in learning})) < folds:
        after = f", after {len(aside)} were set aside for --certify" if aside else ""
        problems.add(
            f"Too few patients for {folds} folds: {count} to train on{after}. "
            "Add slides of other patients, or lower --folds (3 at least)."
        )
    if len(grades := {row.grade for row in learning}) == 1 and None not in grades:
        problems.add("Every training slide has the same grade. Add slides of another.")


def _rare_grade_warnings(scale: Scale, counts: Sequence[int]) -> list[str]:
    absent = [grade for grade, count in zip(scale.grades, counts, strict=True) if not count]
    rare = [f"{grade} ({count})" for grade, count in zip(scale.grades, counts, strict=True) if 0 < count < _FEW_SLIDES]
    return [
        *(
            [f"No training slide is {' or '.join(absent)}, so such a slide will be given another grade."]
            if absent
            else []
        ),
        *([f"Few training slides are {', '.join(rare)}, which is too few to learn a grade well."] if rare else []),
    ]
