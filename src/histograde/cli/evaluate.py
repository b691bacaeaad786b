"""The `evaluate` command."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from histograde.cli.options import (
    GradesOption,
    LabelOption,
    OutOption,
    PatientColumnOption,
    ScaleOption,
    SeedOption,
    SlideColumnOption,
    SplitColumnOption,
)
from histograde.execution.progress import log

DrawsOption = Annotated[int, Option(help="Bootstrap draws of patients, for the 95% intervals.")]


def evaluate(
    predictions: Annotated[Path, Argument(help="A grades.csv, or another tool's table.", show_default=False)],
    labels: Annotated[Path, Argument(help="A table of true grades; it may be the same file.", show_default=False)],
    out: OutOption,
    scale: ScaleOption = None,
    grades: GradesOption = None,
    by: Annotated[str | None, Option(help="A column of either table to break the results down by.")] = None,
    split: Annotated[str | None, Option(help="Keep only the rows of this split: train, val or test.")] = None,
    threshold: Annotated[
        float | None, Option(help="Accept from this confidence up, in place of the table's own decisions.")
    ] = None,
    predicted: Annotated[str | None, Option(help="The column of predicted grades.")] = None,
    label: LabelOption = None,
    slide_column: SlideColumnOption = None,
    patient_column: PatientColumnOption = None,
    split_column: SplitColumnOption = None,
    draws: DrawsOption = 10_000,
    seed: SeedOption = 0,
) -> None:
    """Judge predictions against true grades: kappa, AUC and more, each with its interval."""
    from histograde.workflows.evaluate import evaluate

    result = evaluate(
        predictions,
        labels,
        scale=scale,
        grades=grades,
        out=out,
        predicted=predicted,
        label=label,
        by=by,
        split=split,
        threshold=threshold,
        slide_column=slide_column,
        patient_column=patient_column,
        split_column=split_column,
        draws=draws,
        seed=seed,
    )
    summary = result.summary
    left_out = sum(result.metrics["left_out"].values())
    column = result.metrics["predicted_column"]
    log.info("Predictions: %s", f"column '{column}'" if column else "the most probable grades")
    log.info("%s", f"Slides: {summary.n:,} evaluated, {left_out:,} left out. Ranges are 95% intervals.")
    log.info("Quadratic kappa: %s", summary.kappa_quadratic or "undefined")
    log.info("Accuracy: %s", summary.accuracy)
    if summary.auc_macro:
        log.info("Macro AUC: %s", summary.auc_macro)
    if decisions := summary.decisions:
        log.info(
            "Accepted: %d, of which wrong: %d. Cancers accepted as not cancer: %d of %d.",
            decisions.accepted,
            decisions.errors_among_accepted,
            decisions.cancers_accepted_as_not_cancer,
            decisions.cancers,
        )
    log.info("Report: %s", result.report)
