"""`histograde train` turns slides and their grades into a grader."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from histograde.encoders.resolve import resolve_encoder
from histograde.execution.errors import Problems
from histograde.execution.output import check_output, locked_output
from histograde.grader.settings import GraderSettings
from histograde.options.declare import public
from histograde.reports.training import write_grader
from histograde.training.build import TrainingRecord, assess, build_grader, certification_patients, score
from histograde.training.prepare import plan_training
from histograde.training.requirements import require
from histograde.workflows.options import TrainOptions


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


@public(TrainOptions)
def train(options: TrainOptions) -> TrainResult:
    """Train a grader and write it to `out`. It never learns from `test` rows: it reports on them.

    What is left as None comes from `preset`, or else is the default that its description gives.
    """
    folder, problems = Path(options.out), Problems()
    plan = plan_training(options, problems, method=options.method, init=options.init)
    settings, goals = plan.settings, options.goals(plan.preset.target_auc)
    aside = certification_patients(plan.rows, goals, settings.split_seed)
    held_out = plan.test_patients | aside
    plan.check_size(held_out, problems)
    with problems.collecting():
        check_output(folder, "train")
    with problems.collecting():
        require(settings, plan.available)
    problems.refuse_if_any()

    base = plan.base_embedder([settings], held_out)
    if settings.spec.needs_teacher:
        resolve_encoder(settings.teacher)  # a download that is going to fail should do so first
    with locked_output(folder, "train"):
        uses_tiles = settings.spec.uses_tile_labels and not base.settings.context_um
        warnings = plan.warn([settings], uses_tiles)
        embedder = plan.initialised(base, settings, held_out)
        with_tiles = {row.patient for row in plan.rows if uses_tiles} - held_out
        cohort = plan.embed(embedder, [settings], held_out, with_tiles)
        require(
            settings, plan.available.of_embedded(cohort.data.without(held_out), plan.scale, base.settings.context_um)
        )

        built = build_grader(cohort.data.without(plan.test_patients), aside, embedder, plan.scale, settings, goals)
        grader, fit = built.grader, built.fit
        tested = score(grader, fit.with_own_features(cohort.data.of(plan.test_patients)).examples)
        assessments = assess(grader, {"test": tested, **built.scored})
        record = TrainingRecord(assessments, cohort.failed_rows, warnings + built.warnings, fit.candidates, fit.curves)
        figures = write_grader(folder, replace(grader, setup=grader.setup.for_travel(options.bundle_encoder)), record)
        fit.discard_tuned()
        return TrainResult.of(folder, grader.settings, figures, cohort.failed)
