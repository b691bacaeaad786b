"""The `embed` command."""

from pathlib import Path
from typing import Annotated

from typer import Option

from histograde.cli import options
from histograde.cli.ending import exit_if_any_failed
from histograde.execution.processes import ONE_THREAD, start_spare
from histograde.execution.progress import log


def embed(
    slides: options.SlidesArgument,
    out: options.OutOption,
    encoder: options.EncoderOption = None,
    scale: Annotated[str | None, Option(help="Take this scale's tile size; with neither, tiles are 224 um.")] = None,
    tile_um: options.TileUmOption = None,
    min_tissue: options.MinTissueOption = None,
    context_um: options.ContextUmOption = None,
    filter: options.FilterOption = None,
    like: Annotated[
        Path | None, Option(help="A grader or feature folder whose settings, filter and int8 calibration to take.")
    ] = None,
    mpp: options.MppOption = None,
    table: options.TableOption = None,
    masks: options.MasksOption = None,
    folders: options.FoldersOption = "auto",
    precision: options.PrecisionOption = "auto",
    device: options.DeviceOption = "auto",
    cluster: options.ClusterOption = None,
    slide_column: options.SlideColumnOption = None,
) -> None:
    """Turn slides into feature files, one for each."""
    arguments = dict(locals())
    start_spare(ONE_THREAD, "histograde.features.reading")
    from histograde.workflows.embed import embed

    result = embed(**arguments)
    log.info("%d embedded, %d failed: %s", len(result.files), len(result.failed), result.table)
    exit_if_any_failed(result.failed)
