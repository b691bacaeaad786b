"""The `pretrain` command."""

import os
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from histograde.cli import options
from histograde.execution.progress import log


def pretrain(
    slides: Annotated[list[Path], Argument(help="Slides, or folders of slides or tile folders.", show_default=False)],
    out: options.OutOption,
    encoder: Annotated[
        str | None, Option(help="The network to train: a preset, a hub id or a folder; resnet18 unless given.")
    ] = None,
    init: Annotated[str, Option(help="Start from its pretrained weights, or from random ones.")] = "pretrained",
    table: Annotated[Path | None, Option(help="A table of the slides to take. Its test rows are left out.")] = None,
    scale: Annotated[str | None, Option(help="Take the tile size of this scale.")] = None,
    epochs: Annotated[int, Option(help="Passes over the tiles.")] = 10,
    batch_size: Annotated[int, Option(help="Tiles in a step, in all processes together.")] = 32,
    tiles_per_slide: Annotated[int, Option(help="The most tiles to draw from one slide.")] = 64,
    input_px: Annotated[
        int | None, Option(help="The side in pixels at which the encoder sees a tile, now and afterwards.")
    ] = None,
    learning_rate: Annotated[
        float | None, Option(help="The peak rate; 0.0001 from pretrained weights, 0.001 from random ones.")
    ] = None,
    temperature: Annotated[float, Option(help="Of the contrastive loss.")] = 0.2,
    tile_um: options.TileUmOption = None,
    min_tissue: options.MinTissueOption = None,
    mpp: options.MppOption = None,
    masks: options.MasksOption = None,
    folders: options.FoldersOption = "auto",
    slide_column: options.SlideColumnOption = None,
    patient_column: options.PatientColumnOption = None,
    split_column: options.SplitColumnOption = None,
    device: options.DeviceOption = "auto",
    seed: options.SeedOption = 0,
) -> None:
    """Train an encoder on your own slides, with no labels (SimCLR). Run it again to resume."""
    from histograde.workflows.pretrain import pretrain

    result = pretrain(
        slides,
        out=out,
        encoder=encoder,
        init=init,
        table=table,
        scale=scale,
        epochs=epochs,
        batch_size=batch_size,
        tiles_per_slide=tiles_per_slide,
        input_px=input_px,
        learning_rate=learning_rate,
        temperature=temperature,
        tile_um=tile_um,
        min_tissue=min_tissue,
        mpp=mpp,
        masks=masks,
        folders=folders,
        slide_column=slide_column,
        patient_column=patient_column,
        split_column=split_column,
        device=device,
        seed=seed,
    )
    if os.environ.get("RANK", "0") == "0":  # under torchrun, one process speaks for all
        log.info("Loss: %.3f in the first epoch, %.3f in the last.", result.losses[0], result.losses[-1])
        log.info("Encoder: %s", result.encoder.folder)
        if result.failed:
            raise Exit(1)
