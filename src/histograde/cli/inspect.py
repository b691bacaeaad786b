"""The `inspect` command."""

from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from histograde.cli import options
from histograde.cli.ending import SOME_FAILED
from histograde.execution.progress import log


def inspect(
    slides: options.SlidesArgument,
    labels: Annotated[Path | None, Option(help="A table of grades to check the slides against.")] = None,
    out: Annotated[Path | None, Option(help="A folder for a page of pictures, a CSV and the masks.")] = None,
    scale: options.ScaleOption = None,
    grades: options.GradesOption = None,
    tile_um: options.TileUmOption = None,
    min_tissue: options.MinTissueOption = None,
    mpp: options.MppOption = None,
    masks: options.MasksOption = None,
    folders: options.FoldersOption = "auto",
    encoder: Annotated[str | None, Option(help="Time this encoder here, for a closer estimate.")] = None,
    device: options.DeviceOption = "auto",
    by_patient: Annotated[bool, Option("--by-patient", help="A grade on any row is the whole patient's.")] = False,
    table: options.TableOption = None,
    label: options.LabelOption = None,
    slide_column: options.SlideColumnOption = None,
    patient_column: options.PatientColumnOption = None,
    split_column: options.SplitColumnOption = None,
) -> None:
    """Show each slide's format, resolution and tissue, and what does not fit the table, before any long work."""
    arguments = dict(locals())
    from histograde.workflows.inspect import inspect

    result = inspect(**arguments)
    print(result)
    if result.report is not None:
        log.info("Pictures of the tissue: %s", result.report)
    if result.failed or result.problems:
        raise Exit(SOME_FAILED)
