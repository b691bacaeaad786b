"""`histograde compare`: every way of training that a cohort supports, on the same patients."""

import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from pathlib import Path
from typing import Any

import numpy as np

from histograde.cohort.folds import hold_out_patients
from histograde.cohort.inputs import Slides, read_cohort, some_of
from histograde.cohort.labels import ColumnNames, SlideRow
from histograde.encoders.presets import DEFAULT_ENCODER
from histograde.encoders.resolve import resolve_encoder
from histograde.encoders.runtime import gpu_environments
from histograde.evaluation.comparison import Entrant, verdict
from histograde.evaluation.intervals import FEW_PATIENTS
from histograde.execution.errors import HistogradeError, Problems
from histograde.execution.executor import run_all
from histograde.execution.files import PathLike, check_output, claim_output
from histograde.execution.parallel import usable_cores
from histograde.execution.processes import Environment
from histograde.execution.progress import log
from histograde.execution.spreadsheet import write_csv
from histograde.features.configure import new_embedder
from histograde.reports.comparison import write_comparison_page
from histograde.scales.load import load_scale
from histograde.scales.scale import Scale
from histograde.study.results import RESULT_COLUMNS, by_entrant, levels_of, result_rows, write_predictions
from histograde.study.runs import Arm, Outcome, Run, Study
from histograde.study.time_estimate import Estimate, estimate_time
from histograde.training.fit import embedded_again
from histograde.training.initialisation import first_encoder, initialise_encoder
from histograde.training.names import ALL_METHODS, INITS, SCORED_ON_TILES
from histograde.training.presets import NO_FILTER, find_preset
from histograde.training.requirements import AvailableInputs, idle_option_warnings, unmet_requirement
from histograde.training.settings import TrainingSettings, one_of
from histograde.training.tiles.labels import read_tile_labels
from histograde.workflows.labelled import check_enough, embed_cohort, label_warnings, refuse_too_few

TEST_SHARE = 0.25
MAX_REPEATS = 100
_MAX_WORKERS = 4  # each holds its own copy of the bags
_SECONDS_WORTH_WORKERS = 60

Workers = int | Sequence[Environment]


@dataclass(frozen=True)
class CompareResult:
    table: Path  # results.csv
    report: Path
    rows: list[dict[str, Any]]  # as in the table, with None for an undefined kappa
    verdict: str  # on slides
    skipped: dict[tuple[str, str], str]  # reasons, by method and initialisation
    failed: dict[str, str]  # each failed slide's reason, by id


def compare(
    slides: Slides,
    labels: PathLike,
    *,
    out: PathLike,
    scale: PathLike | Scale | None = None,
    grades: str | Sequence[str] | None = None,
    methods: str | Sequence[str] | None = None,
    inits: str | Sequence[str] | None = None,
    repeats: int | None = None,
    encoder: PathLike | None = None,
    preset: str | None = None,
    seed: int = 0,
    folds: int = 5,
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
) -> CompareResult:
    """Train each method from each initialisation `repeats` times, and write how they do on the `test` rows to `out`.

    With no test rows, a quarter of the patients are held out. Runs that `out` already holds are not made again.
    """
    recipe, folder, problems = find_preset(preset, encoder is not None), Path(out), Problems()
    grading, encoder = load_scale(scale or (None if grades else recipe.scale), grades), encoder or recipe.encoder
    settings = recipe.training
    with problems.collecting():
        settings = recipe.training_with(
            **{"folds": folds, "seed": seed, "split_seed": seed, "loss": loss, "rule": rule, "bluest": bluest},
            **{"teacher": teacher, "pseudo_labels": pseudo_labels, "epochs": epochs, "batch_size": batch_size},
            **{"pretrain_epochs": pretrain_epochs, "learning_rate": learning_rate},
        )
    names = _names(recipe.methods if methods is None else methods, ALL_METHODS, "method", problems)
    starts = _names(recipe.inits if inits is None else inits, INITS, "initialisation", problems)
    if not 1 <= (repeats := recipe.repeats if repeats is None else repeats) <= MAX_REPEATS:
        problems.add(f"--repeats is {repeats}. Give 1 to {MAX_REPEATS}.")
    with problems.collecting():
        check_output(folder, "compare")
    columns = ColumnNames(slide_column, label, patient_column, split_column)
    inputs = read_cohort(
        slides, labels, grading, problems,
        columns=columns, mpp=mpp, folders=folders, by_patient=by_patient, table=table, masks=masks,
    )  # fmt: skip
    marked = read_tile_labels(
        inputs, grading, problems, annotations=annotations, tile_labels=tile_labels, classes=classes
    )
    rows = list(inputs.rows.values())
    testing, warnings = _test_patients(rows, settings.split_seed)
    held_out = testing - {row.patient for row in rows if row.split == "test"}
    if rows:
        check_enough([row for row in rows if problems or row.grade is not None], held_out, settings.folds, problems)
    problems.refuse_if_any()

    entrants = {(method, init): replace(settings, method=method, init=init) for init in starts for method in names}
    means = AvailableInputs(
        all(source.kind != "features" for source in inputs.sources), bool(marked), context_um is not None
    )
    skipped = _drop_blocked(entrants, means, {})
    open_sources = [source for source in inputs.sources if inputs.rows[source.slide_id].patient not in testing]
    base = new_embedder(
        inputs.sources,
        encoder=first_encoder(encoder, list(entrants.values())),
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
    claim_output(folder, "compare")
    warnings += [*label_warnings(rows), *marked.warnings, *[NO_FILTER] * (recipe.expects_filter and filter is None)]
    asked = {"loss": loss, "rule": rule, "teacher": teacher, "bluest": bluest or None, "pseudo_labels": pseudo_labels}
    warnings += idle_option_warnings(entrants.values(), grading, pretrain_epochs=pretrain_epochs, **asked)
    for warning in (*inputs.warnings, *warnings):
        log.warning("%s", warning)

    first = min(entrants.values(), key=lambda each: each.start == "simclr")
    embedder = initialise_encoder(base, encoder or DEFAULT_ENCODER, open_sources, first)
    cohort = embed_cohort(inputs, embedder, inputs.rows.keys() if marked else ())
    refuse_too_few(cohort, held_out, settings.folds)
    data = cohort.data
    if any(method in ("auto", *SCORED_ON_TILES) for method, _ in entrants) and not base.settings.context_um:
        data = replace(data, labelled_tiles=marked.placed(data.slides, seed))
    arms = {first.start: (arm := Arm(embedder, data.without(testing), data.of(testing)))}
    if not arm.testing.examples:
        raise HistogradeError("No test slide has a grade and could be read. Mend those, or add test rows.")
    _drop_blocked(
        entrants, replace(means, context=bool(base.settings.context_um)).given(arm.learning, grading), skipped
    )

    study = Study(grading, settings, arms)
    if any(method == "teacher-student" for method, _ in entrants):
        study = study.taught_by(resolve_encoder(settings.teacher))
    runs = [Run(*entrant, repeat) for repeat in range(1, repeats + 1) for entrant in entrants]
    due = [run for run in runs if study.settings_of(run).start not in arms or study.load(folder, run) is None]
    estimate = estimate_time(study, due, arm)
    log.info("%d of %d runs to do: at most about %s in one process.", len(due), len(runs), _span(estimate.seconds))
    for own in entrants.values():
        if own.start not in arms:
            other = initialise_encoder(base, encoder or DEFAULT_ENCODER, open_sources, own)
            arms[own.start] = Arm(other, embedded_again(arm.learning, other), embedded_again(arm.testing, other))
    workers = _workers("cpu" if base.hardware.device == "cpu" else device, estimate)
    outcomes = by_entrant(_carry_out(study, runs, folder, skipped, estimate, workers, cluster))
    if not outcomes:
        raise _nothing_ran(skipped)

    levels = levels_of(outcomes, arm.testing, grading, seed)
    result = CompareResult(
        *(folder / "results.csv", folder / "report.html", result_rows(levels), verdict(levels["slide"].standings)),
        *(skipped, cohort.failed),
    )
    write_csv(result.table, RESULT_COLUMNS, result.rows)
    write_predictions(folder / "predictions.csv", levels["slide"], arm.testing)
    if (count := len({example.row.patient for example in arm.testing.examples})) < FEW_PATIENTS:
        warnings.append(f"With {count} test patients, no interval here is firm. Take the verdict as a hint.")
    if cohort.failed:
        warnings.append(f"Left out, since they failed: {some_of(list(cohort.failed))}.")
    lead = (
        f"The {grading.name} scale, on {Path(encoder or base.settings.encoder.name).name} "
        f"and {base.settings.tiling.tile_um:g} µm tiles. Each method was trained {repeats} times on the same "
        f"{len(arm.learning.examples):,} slides."
    )
    cost = {entrant: float(np.mean([each.seconds for each in own])) for entrant, own in outcomes.items()}
    write_comparison_page(result.report, levels, cost, _by_reason(skipped), lead, warnings, seed)
    return result


def _names(given: str | Sequence[str], choices: Sequence[str], what: str, problems: Problems) -> list[str]:
    names = []
    texts = [text for text in (given.split(",") if isinstance(given, str) else given) if text.strip()]
    for text in texts or [""]:
        with problems.collecting():
            names.append(one_of(text, choices, what))
    return list(dict.fromkeys(names))


def _test_patients(rows: Sequence[SlideRow], seed: int) -> tuple[set[str], list[str]]:
    """And a warning, if they had to be drawn."""
    pool = [(row.patient, row.grade) for row in rows if row.split == "train" and row.grade is not None]
    if (given := {row.patient for row in rows if row.split == "test"}) or len(dict(pool)) < 2:
        return given, []
    patients = [patient for patient, _ in pool]
    held_out = hold_out_patients(patients, [grade for _, grade in pool], TEST_SHARE, seed)
    drawn = {patient for patient, is_out in zip(patients, held_out, strict=True) if is_out}
    return drawn, [f"The table has no test rows, so {len(drawn):,} patients were drawn to test on."]


def _drop_blocked(
    entrants: dict[Entrant, TrainingSettings], means: AvailableInputs, skipped: dict[Entrant, str]
) -> dict[Entrant, str]:
    """Move what the cohort cannot support from `entrants` to `skipped`."""
    blocked = {entrant: reason for entrant, own in entrants.items() if (reason := unmet_requirement(own, means))}
    if students := [entrant for entrant in entrants if entrant[0] == "teacher-student" and entrant not in blocked]:
        try:
            resolve_encoder(entrants[students[0]].teacher)
        except HistogradeError as error:
            blocked |= dict.fromkeys(students, f"It has no --teacher. {error}")
    for entrant in blocked:
        del entrants[entrant]
    skipped |= blocked
    if not entrants:
        raise _nothing_ran(skipped)
    for line in _skip_lines(blocked):
        log.warning("Skipping %s", line)
    return skipped


def _workers(device: str, estimate: Estimate) -> Workers:
    if estimate.seconds < _SECONDS_WORTH_WORKERS or len(estimate.runs) < 2:
        return 1
    if device == "cpu":
        return min(usable_cores(), _MAX_WORKERS, estimate.useful_processes)
    return gpus if len(gpus := gpu_environments()) > 1 and ":" not in device else 1


def _carry_out(
    study: Study,
    runs: Sequence[Run],
    folder: Path,
    skipped: dict[Entrant, str],
    estimate: Estimate,
    workers: Workers,
    cluster: str | None,
) -> dict[Run, Outcome]:
    """Each outcome is saved as it comes. An entrant of which any repeat cannot run is added to `skipped`."""
    outcomes = {run: saved for run in runs if (saved := study.load(folder, run))}
    due, began = [run for run in runs if run not in outcomes], time.monotonic()
    for name in ("results.csv", "predictions.csv", "report.html"):
        (folder / name).unlink(missing_ok=True)
    ended, estimate = set(), replace(estimate, runs={run: estimate.runs[run] for run in due})
    for done, (run, outcome) in enumerate(run_all(study.carry_out, due, workers=workers, cluster=cluster), 1):
        ended.add(run)
        if isinstance(outcome, str):
            log.warning("Skipping %s (%s). %s", run.method, run.init, outcome)
            skipped[run.method, run.init] = outcome
            continue
        study.save(folder, run, outcome)
        outcomes[run] = outcome
        left = _span(estimate.seconds_left(ended, time.monotonic() - began))
        log.info("%d of %d: %s, %s, repeat %d. About %s left.", done, len(due), run.method, run.init, run.repeat, left)
    return {run: outcome for run, outcome in outcomes.items() if (run.method, run.init) not in skipped}


def _by_reason(skipped: Mapping[Entrant, str]) -> dict[str, list[Entrant]]:
    reasons = defaultdict(list)
    for entrant, reason in skipped.items():
        reasons[reason].append(entrant)
    return reasons


def _skip_lines(skipped: Mapping[Entrant, str]) -> list[str]:
    return [
        f"{some_of(['{} ({})'.format(*entrant) for entrant in entrants])}. {reason}"
        for reason, entrants in _by_reason(skipped).items()
    ]


def _nothing_ran(skipped: Mapping[Entrant, str]) -> HistogradeError:
    return HistogradeError("None of the methods can run:" + "".join(f"\n  - {line}" for line in _skip_lines(skipped)))


def _span(seconds: float) -> timedelta:
    return timedelta(seconds=round(seconds))
