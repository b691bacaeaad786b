"""The `train-filter` command."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from histograde.cli.options import (
    DeviceOption,
    FoldersOption,
    MppOption,
    OutOption,
    PatientColumnOption,
    SeedOption,
    SlideColumnOption,
    SplitColumnOption,
)
from histograde.execution.errors import HistogradeError
from histograde.execution.progress import log


def train_filter(
    images: Annotated[Path, Argument(help="A folder of slides, images or tile folders.", show_default=False)],
    masks: Annotated[Path, Argument(help="A folder of masks, named and nested as the images are.", show_default=False)],
    out: OutOption,
    table: Annotated[
        Path | None, Option(help="A table of the slides to take. Its test rows are scored, and never learned from.")
    ] = None,
    mask_values: Annotated[
        str | None, Option(help="The masks' values for the tissue of interest, as 2,3,4; all but 0 unless given.")
    ] = None,
    filter_mpp: Annotated[float, Option(help="The micrometres per pixel at which slides are cut into patches.")] = 1.0,
    patches_per_slide: Annotated[int, Option(help="The most patches to cut from one slide.")] = 200,
    steps: Annotated[int, Option(help="Training steps, of 16 patches each.")] = 1500,
    mpp: MppOption = None,
    folders: FoldersOption = "auto",
    slide_column: SlideColumnOption = None,
    patient_column: PatientColumnOption = None,
    split_column: SplitColumnOption = None,
    device: DeviceOption = "auto",
    seed: SeedOption = 0,
) -> None:
    """Learn the tissue of interest from masks, so that --filter can keep only its tiles."""
    try:
        values = None if mask_values is None else [int(value) for value in mask_values.split(",")]
    except ValueError as error:
        raise HistogradeError(f"--mask-values is {mask_values!r}. Give whole numbers, as in 2,3,4.") from error
    from histograde.workflows.train_filter import train_filter

    result = train_filter(
        images,
        masks,
        out=out,
        table=table,
        mask_values=values,
        filter_mpp=filter_mpp,
        patches_per_slide=patches_per_slide,
        steps=steps,
        mpp=mpp,
        folders=folders,
        slide_column=slide_column,
        patient_column=patient_column,
        split_column=split_column,
        device=device,
        seed=seed,
    )
    for name, overlap in (("Validation", result.validation), ("Test", result.test)):
        if overlap is not None:
            dice = "undefined" if overlap.dice is None else f"{overlap.dice:.3f}"
            floor = overlap.dice_marking_everything
            log.info("%s Dice: %s on %d patches; marking everything gives %.3f.", name, dice, overlap.patches, floor)
    log.info("Filter: %s", result.folder)
    if result.failed:
        raise Exit(1)
