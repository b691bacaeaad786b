"""The `agreement` command."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from histograde.cli.evaluate import DrawsOption
from histograde.cli.options import (
    GradesOption,
    OutOption,
    PatientColumnOption,
    ScaleOption,
    SeedOption,
    SlideColumnOption,
)
from histograde.execution.progress import log

MOST_PAIRS_SHOWN = 10


def agreement(
    table: Annotated[Path, Argument(help="A row for each slide, a column for each rater.", show_default=False)],
    raters: Annotated[str, Option(help="The raters' columns, as A,B,... A model is one more.", show_default=False)],
    out: OutOption,
    scale: ScaleOption = None,
    grades: GradesOption = None,
    confidence: Annotated[str | None, Option(help="The column of a model's confidence.")] = None,
    model: Annotated[str | None, Option(help="The rater that the confidence belongs to.")] = None,
    slide_column: SlideColumnOption = None,
    patient_column: PatientColumnOption = None,
    draws: DrawsOption = 10_000,
    seed: SeedOption = 0,
) -> None:
    """Measure how far raters agree: kappa for every pair, and Krippendorff's alpha over all."""
    from histograde.evaluation.intervals import Estimate
    from histograde.workflows.agreement import agreement

    result = agreement(
        table,
        raters=raters,
        scale=scale,
        grades=grades,
        out=out,
        confidence=confidence,
        model=model,
        slide_column=slide_column,
        patient_column=patient_column,
        draws=draws,
        seed=seed,
    )
    figures = {
        f"{pair['a']} and {pair['b']} (n = {pair['n']:,}), quadratic kappa": pair["kappa_quadratic"]
        for pair in result.pairs[:MOST_PAIRS_SHOWN]
    }
    for name, figure in (figures | {"All raters, Krippendorff's ordinal alpha": result.alpha["ordinal"]}).items():
        log.info("%s: %s", name, Estimate(**figure) if figure else "undefined")
    log.info("Report: %s", result.report)
