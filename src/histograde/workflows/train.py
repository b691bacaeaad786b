"""`histograde train`: slides and their grades to a grader."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from histograde.cohort.inputs import Slides, read_cohort
from histograde.cohort.labels import ColumnNames
from histograde.confidence.goals import DEFAULT_COVERAGE
from histograde.encoders.presets import DEFAULT_ENCODER
from histograde.encoders.resolve import resolve_encoder
from histograde.execution.errors import HistogradeError, Problems
from histograde.execution.files import PathLike, check_output, claim_output
from histograde.execution.progress import log
from histograde.features.configure import new_embedder
from histograde.grader.settings import GraderSettings
from histograde.reports.training import TrainingRecord
from histograde.scales.load import load_scale
from histograde.scales.scale import Scale
from histograde.training.fit import fit_grader
from histograde.training.initialisation import first_encoder, initialise_encoder
from histograde.training.names import NEED_TILE_LABELS
from histograde.training.presets import NO_FILTER, find_preset
from histograde.training.requirements import AvailableInputs, idle_option_warnings, unmet_requirement
from histograde.training.safeguards import add_safeguards
from histograde.training.settings import TrainingSettings
from histograde.training.tiles.labels import read_tile_labels
from histograde.workflows.labelled import (
    check_enough,
    choose_policy,
    embed_cohort,
    goals_of,
    label_warnings,
    refuse_too_few,
    set_aside,
)
from histograde.workflows.outcome import assess, scored_by, write_grader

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
    method: str | None = None,
    encoder: PathLike | None = None,
    init: str | None = None,
    preset: str | None = None,
    seed: int = 0,
    folds: int = 5,
    max_error: float | None = None,
    max_missed: float | None = None,
    certify: bool = False,
    target_auc: float | None = None,
    coverage: float = DEFAULT_COVERAGE,
    annotations: PathLike | None = None,
    tile_labels: PathLike | None = None,
    classes: str | Mapping[str, str] | None = None,
    by_patient: bool = False,
    table: PathLike | None = None,
    loss: str | None = None,
    rule: str | None = None,
    bluest: bool | None = None,
    teacher: str | None = None,
    pseudo_labels: int | None = None,
    epochs: int | None = None,
    pretrain_epochs: int | None = None,
    learning_rate: float | None = None,
    batch_size: int | None = None,
    bundle_encoder: bool = False,
    filter: PathLike | None = None,
    masks: PathLike | None = None,
    tile_um: float | None = None,
    context_um: float | None = None,
    min_tissue: float | None = None,
    mpp: float | None = None,
    folders: str = "auto",
    precision: str = "auto",
    device: str = "auto",
    cluster: str | None = None,
    label: str | None = None,
    slide_column: str | None = None,
    patient_column: str | None = None,
    split_column: str | None = None,
) -> TrainResult:
    """Train a grader and write it to `out`. It never learns from `test` rows: it reports on them.

    What is left as None comes from `preset`, or else is the usual: `method` "auto" and `max_error` 0.05.
    """
    recipe, folder, problems = find_preset(preset, encoder is not None), Path(out), Problems()
    grading, encoder = load_scale(scale or (None if grades else recipe.scale), grades), encoder or recipe.encoder
    if max_error is None and target_auc is None and not certify:
        target_auc = recipe.target_auc
    goals = goals_of(max_error, max_missed, target_auc, coverage, certify)
    settings = recipe.training
    with problems.collecting():
        settings = recipe.training_with(
            **{"method": method, "init": init, "folds": folds, "seed": seed, "split_seed": seed, "loss": loss},
            **{"rule": rule, "bluest": bluest, "teacher": teacher, "pseudo_labels": pseudo_labels, "epochs": epochs},
            **{"pretrain_epochs": pretrain_epochs, "learning_rate": learning_rate, "batch_size": batch_size},
        )
    with problems.collecting():
        check_output(folder, "train")
    columns = ColumnNames(slide_column, label, patient_column, split_column)
    inputs = read_cohort(
        slides, labels, grading, problems,
        columns=columns, mpp=mpp, folders=folders, by_patient=by_patient, table=table, masks=masks,
    )  # fmt: skip
    marked = read_tile_labels(
        inputs, grading, problems, annotations=annotations, tile_labels=tile_labels, classes=classes
    )
    rows = list(inputs.rows.values())
    aside = set_aside(rows, goals, settings.split_seed)
    if rows:
        # A faulty row has no grade, but will have once it is mended, so it counts for now.
        check_enough([row for row in rows if problems or row.grade is not None], aside, settings.folds, problems)
    has_pixels = all(source.kind != "features" for source in inputs.sources)
    means = AvailableInputs(has_pixels, bool(marked or annotations or tile_labels), context_um is not None)
    with problems.collecting():
        _check_means(settings, means)
    problems.refuse_if_any()

    testing = {row.patient for row in rows if row.split == "test"}
    unseen_patients = testing | aside
    open_sources = [source for source in inputs.sources if inputs.rows[source.slide_id].patient not in unseen_patients]
    embedder = new_embedder(
        inputs.sources,
        encoder=first_encoder(encoder, [settings]),
        tile_um=tile_um,
        min_tissue=min_tissue,
        default_tile_um=grading.tile_um,
        device=device,
        precision=precision,
        filter=filter,
        context_um=context_um,
        cluster=cluster,
        out=folder,
        calibrate_on=open_sources,
    )
    if settings.method == "teacher-student":
        resolve_encoder(settings.teacher)  # a download that is going to fail should do so first
    claim_output(folder, "train")
    uses_tiles = settings.method in ("auto", *NEED_TILE_LABELS) and not embedder.settings.context_um
    warnings = [*label_warnings(rows), *(marked.warnings if uses_tiles else [])]
    if (annotations or tile_labels) and not uses_tiles:
        warnings.append(f"{settings.method} does not learn from the tile labels. For one that does, try supervised.")
    asked = {"loss": loss, "rule": rule, "teacher": teacher, "bluest": bluest or None, "pseudo_labels": pseudo_labels}
    warnings += idle_option_warnings([settings], grading, pretrain_epochs=pretrain_epochs, **asked)
    if recipe.expects_filter and filter is None:
        warnings.append(NO_FILTER)
    for warning in (*inputs.warnings, *warnings):
        log.warning("%s", warning)

    embedder = initialise_encoder(embedder, encoder or DEFAULT_ENCODER, open_sources, settings)
    ungraded = {source.slide_id for source in open_sources if uses_tiles}
    if settings.method != "teacher-student":
        ungraded &= marked.annotations.keys() | marked.tables.keys()
    cohort = embed_cohort(inputs, embedder, ungraded)
    refuse_too_few(cohort, aside, settings.folds)
    learning = cohort.data.without(unseen_patients)
    if uses_tiles:
        learning = replace(learning, labelled_tiles=marked.placed(learning.slides, seed)).without(unseen_patients)
    _check_means(settings, replace(means, context=bool(embedder.settings.context_um)).given(learning, grading))

    fit = fit_grader(learning, embedder, grading, settings)
    if settings.method == "auto":
        log.info("auto chose %s, by out-of-fold cost.", fit.grader.settings.chosen)
    grader, out_of_fold = add_safeguards(fit)
    unseen = fit.as_it_sees(cohort.data.of(unseen_patients))
    certifying = scored_by(grader, unseen.of(aside).examples)
    grader = grader.with_policy(choose_policy(out_of_fold, certifying, grading, goals, seed))
    tested = scored_by(grader, unseen.of(testing).examples)
    for warning in _rare_grade_warnings(grading, grader.settings.slides_by_grade):
        log.warning("%s", warning)
        warnings.append(warning)
    warnings += [warning for models in fit.tile_models for warning in models.warnings]
    assessments = assess(grader, {"test": tested, "set_aside": certifying, "out_of_fold": out_of_fold})
    record = TrainingRecord(assessments, cohort.failed_rows, warnings, fit.candidates, fit.curves)
    figures = write_grader(folder, replace(grader, setup=grader.setup.for_travel(bundle_encoder)), record)
    fit.discard_tuned()
    return TrainResult.of(folder, grader.settings, figures, cohort.failed)


def _check_means(settings: TrainingSettings, means: AvailableInputs) -> None:
    if reason := unmet_requirement(settings, means):
        raise HistogradeError(f"Cannot train {settings.method} with --init {settings.init}. {reason}")


def _rare_grade_warnings(scale: Scale, counts: Sequence[int]) -> list[str]:
    absent = [grade for grade, count in zip(scale.grades, counts, strict=True) if not count]
    rare = [f"{grade} ({count})" for grade, count in zip(scale.grades, counts, strict=True) if 0 < count < _FEW_SLIDES]
    return [
        *(
            [f"No training slide is {' or '.join(absent)}, so this grader cannot be trusted with one."]
            if absent
            else []
        ),
        *([f"Few training slides are {', '.join(rare)}, which is too few to learn a grade well."] if rare else []),
    ]
