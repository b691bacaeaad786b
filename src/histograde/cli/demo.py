"""The `demo` command."""

import shlex
from pathlib import Path
from typing import Annotated

from typer import Option

from histograde.cli.options import SeedOption
from histograde.execution.progress import log


def demo(
    out: Annotated[Path, Option(help="The folder to write.")] = Path("histograde-demo"),
    encoder: Annotated[str, Option(help="As for train. The default is the quickest.")] = "resnet18",
    seed: SeedOption = 0,
) -> None:
    """Draw synthetic slides, train on them and grade new ones."""
    from histograde.workflows.demo import demo

    result = demo(out=out, encoder=encoder, seed=seed)
    log.info("The slides are synthetic, so the figures say nothing of real tissue. One is blank, and fails on purpose.")
    log.info("Training report: %s", result.training.report)
    log.info("Open this in a browser: %s", result.report)
    log.info("Then review the slides: %s", shlex.join(["histograde", "review", str(result.report.parent)]))
