"""Run `histograde grade`: give each new slide a grade, a decision and pictures."""

from contextlib import closing
from pathlib import Path

from histograde.cohort.inputs import gather_slides
from histograde.cohort.labels import ColumnNames
from histograde.execution.errors import Problems
from histograde.execution.files import check_output, claim_output
from histograde.features.configure import embedder_for
from histograde.grader.storage import load_grader
from histograde.grader.worklist import by_need
from histograde.options.declare import public
from histograde.reports.record import RUN_FILE
from histograde.reports.slide_files import clear_slide_files
from histograde.runs.grading import SlideGrader
from histograde.runs.tables import GradeResult, write_tables
from histograde.workflows.options import GradeOptions


@public(GradeOptions)
def grade(options: GradeOptions) -> GradeResult:
    """Write `grades.csv`, `report.html` and the pictures to `out`, with a row for every slide."""
    folder, problems = Path(options.out), Problems()
    columns = ColumnNames(slide=options.slide_column, patient=options.patient_column)
    inputs = gather_slides(
        options.slides,
        options.table,
        problems,
        mpp=options.mpp,
        folders=options.folders,
        columns=columns,
        masks=options.masks,
    )
    with problems.collecting():
        check_output(folder, "grade")
    with problems.collecting():
        grader = load_grader(Path(options.grader))
    problems.refuse_if_any()
    embedder = embedder_for(
        grader.setup,
        encoder=options.encoder,
        device=options.device,
        precision=options.precision,
        cluster=options.cluster,
    )
    claim_output(folder, "grade")
    for name in (RUN_FILE, "grades.csv", "cases.csv", "cores.csv", "report.html"):
        (folder / name).unlink(missing_ok=True)
    clear_slide_files(folder)
    patients = {slide_id: row.patient_id for slide_id, row in inputs.rows.items()}
    slide_grader = SlideGrader(grader, Path(options.grader).absolute(), folder.absolute(), patients)
    with closing(embedder.embed(inputs.sources)) as outcomes, closing(slide_grader):
        entries = by_need(slide_grader.entries(outcomes, options.cluster))
    return write_tables(folder, entries, grader, inputs)
