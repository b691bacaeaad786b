"""`histograde grade`: a grader and new slides to grades, decisions and pictures."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import asdict, dataclass, fields, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from histograde.cohort.inputs import Slides, gather_slides
from histograde.cohort.labels import ColumnNames
from histograde.confidence.novelty import has_drifted
from histograde.confidence.policy import Policy
from histograde.execution.errors import HistogradeError, Problems, SlideError
from histograde.execution.executor import run_all
from histograde.execution.files import PathLike, check_output, claim_output
from histograde.execution.parallel import ordered_map
from histograde.execution.progress import log, progress
from histograde.execution.spreadsheet import write_csv
from histograde.features.configure import embedder_for
from histograde.features.embedder import Embedded, Failed
from histograde.features.readers import Readers
from histograde.features.store import read_bag
from histograde.features.workers import LOST, EmbedTask, located
from histograde.grader.grader import Call, Grader
from histograde.grader.measurements import measurement_columns
from histograde.grader.pooling import pooled
from histograde.grader.settings import GraderSettings
from histograde.grader.storage import load_grader
from histograde.grader.worklist import Case, Entry, by_need, cases_of, core_rows, slide_columns
from histograde.reports.grading import write_grading_page
from histograde.reports.record import RUN_FILE, write_run
from histograde.reports.slide_files import clear_slide_files, write_slide_files


@dataclass(frozen=True)
class GradeResult:
    table: Path  # grades.csv
    report: Path
    rows: list[dict[str, Any]]  # as in the table, with None for an empty cell
    cases: list[dict[str, Any]]  # as in cases.csv; empty without patient ids
    failed: dict[str, str]  # each failed slide's reason, by id
    warnings: list[str]


def grade(
    grader: PathLike,
    slides: Slides,
    *,
    out: PathLike,
    mpp: float | None = None,
    table: PathLike | None = None,
    masks: PathLike | None = None,
    encoder: PathLike | None = None,
    folders: str = "auto",
    precision: str = "auto",
    device: str = "auto",
    cluster: str | None = None,
    slide_column: str | None = None,
    patient_column: str | None = None,
) -> GradeResult:
    """Write `grades.csv`, `report.html` and the pictures to `out`, with a row for every slide.

    `encoder` says where the grader's own encoder is, on a machine that cannot download it.
    """
    folder, problems = Path(out), Problems()
    columns = ColumnNames(slide=slide_column, patient=patient_column)
    inputs = gather_slides(slides, table, problems, mpp=mpp, folders=folders, columns=columns, masks=masks)
    with problems.collecting():
        check_output(folder, "grade")
    with problems.collecting():
        loaded = load_grader(Path(grader))
    problems.refuse_if_any()
    embedder, scale = (
        embedder_for(loaded.setup, encoder=encoder, device=device, precision=precision, cluster=cluster),
        loaded.settings.scale,
    )
    claim_output(folder, "grade")
    for name in (RUN_FILE, "grades.csv", "cases.csv", "cores.csv", "report.html"):
        (folder / name).unlink(missing_ok=True)
    clear_slide_files(folder)

    patients = {slide_id: row.patient_id for slide_id, row in inputs.rows.items()}
    judge = _Judge(loaded, Path(grader).absolute(), folder.absolute(), patients)
    with closing(embedder.embed(inputs.sources)) as outcomes, closing(judge):
        if cluster is not None:
            entries = by_need(_judge_on_cluster(judge, outcomes, cluster))
        else:
            # The encoder goes on with the next slide while this one's pictures are drawn.
            with ThreadPoolExecutor(1, thread_name_prefix="histograde-judge") as thread:
                entries = by_need(ordered_map(thread, judge.entry, outcomes, ahead=2))
    cases = cases_of(entries, scale, partial(_pooled_call, loaded) if loaded.settings.by_patient else None)
    warnings = [*inputs.warnings, *_untaught_warnings(loaded), *_drift_warnings(entries, loaded.settings.thresholds)]
    if loaded.settings.by_patient and not cases:
        warnings.append("This grader accepts whole cases, not slides. Give --table, with each slide's patient_id.")
    for warning in warnings:
        log.warning("%s", warning)

    header = slide_columns(loaded.settings, with_patients=bool(cases))
    rows = [{column: row.get(column) for column in header} for row in (entry.row(scale) for entry in entries)]
    write_csv(folder / "grades.csv", header, rows)
    if cases:
        write_csv(folder / "cases.csv", [field.name for field in fields(Case)], map(asdict, cases))
    if cores := core_rows(entries):
        write_csv(folder / "cores.csv", ["slide_id", "core", "tiles", *measurement_columns(scale)], cores)
    write_run(folder, scale, loaded.settings.thresholds.statement, warnings, inputs.sources)
    report = write_grading_page(folder, entries, cases, loaded.settings, warnings)
    failed = {entry.slide_id: entry.reason for entry in entries if entry.call is None}
    return GradeResult(folder / "grades.csv", report, rows, list(map(asdict, cases)), failed, warnings)


class _Judge:
    """From a slide's bag to its entry and its files. A worker loads the grader from its folder."""

    def __init__(self, grader: Grader, place: Path, out: Path, patients: Mapping[str, str | None]) -> None:
        self._grader, self._place, self._out, self._patients = grader, place, out, patients
        self._readers = Readers(feeding_gpu=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return _restored_judge, (self._place, self._grader.settings, self._out, self._patients)

    def __call__(self, order: EmbedTask) -> Entry:
        return self.entry(Embedded(order.source, order.path, read_bag(order.path, order.source.mpp)))

    def entry(self, outcome: Embedded | Failed) -> Entry:
        slide_id, grader = outcome.source.slide_id, self._grader
        patient = self._patients.get(slide_id)
        if isinstance(outcome, Failed):
            return Entry(slide_id, patient, None, outcome.reason)
        try:
            call, evidence = grader.call(outcome.bag)
        except SlideError as error:
            return Entry(slide_id, patient, None, str(error))
        if grader.settings.by_patient and call.accepted:
            call = replace(
                call, accepted=False, reason="This grader learned from whole patients: see the slide's case."
            )
        source = self._readers.guarded(outcome.source)
        write_slide_files(self._out, source, outcome.bag, call, evidence, grader.settings)
        return Entry(slide_id, patient, call, call.reason, outcome.bag.facts(), outcome.path)

    def close(self) -> None:
        self._readers.close()


def _restored_judge(place: Path, settings: GraderSettings, out: Path, patients: Mapping[str, str | None]) -> _Judge:
    if not (place.is_dir() and out.is_dir()):
        raise HistogradeError(f"The workers cannot see {place} and {out}. Put both on a disk that they share.")
    if (grader := load_grader(place)).settings.model_dump_json() != settings.model_dump_json():
        raise HistogradeError(f"The grader {place} changed during the run. Run the same command again.")
    return _Judge(grader, place, out, patients)


def _judge_on_cluster(judge: _Judge, outcomes: Iterable[Embedded | Failed], cluster: str) -> Iterator[Entry]:
    orders = []
    for outcome in outcomes:
        if isinstance(outcome, Failed):
            yield judge.entry(outcome)
        else:
            orders.append(EmbedTask(located(outcome.source), outcome.path.absolute()))
    with progress("Grading", len(orders)) as advance:
        finished = run_all(
            judge, orders, cluster=cluster, if_lost=lambda order: judge.entry(Failed(order.source, LOST))
        )
        for _, entry in finished:
            advance(1)
            yield entry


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
