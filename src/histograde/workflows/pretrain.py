"""`histograde pretrain`: slides with no labels to an encoder."""

from pathlib import Path

from histograde.cohort.inputs import Slides, gather_slides
from histograde.cohort.labels import ColumnNames
from histograde.execution.errors import Problems
from histograde.execution.files import PathLike, check_output, claim_output
from histograde.execution.progress import log
from histograde.pretraining.processes import joined_processes
from histograde.pretraining.simclr import LEARNING_RATES, Pretrained, SimclrSettings, pretrain_encoder
from histograde.scales.load import load_scale
from histograde.slides.tiling import Tiling

DEFAULT_ENCODER = "resnet18"
_USUAL = SimclrSettings()


def pretrain(
    slides: Slides,
    *,
    out: PathLike,
    encoder: PathLike | None = None,
    init: str = _USUAL.init,
    table: PathLike | None = None,
    scale: PathLike | None = None,
    tile_um: float | None = None,
    min_tissue: float | None = None,
    mpp: float | None = None,
    masks: PathLike | None = None,
    epochs: int = _USUAL.epochs,
    batch_size: int = _USUAL.batch_size,
    tiles_per_slide: int = _USUAL.tiles_per_slide,
    input_px: int | None = None,
    learning_rate: float | None = None,
    temperature: float = _USUAL.temperature,
    seed: int = 0,
    device: str = "auto",
    folders: str = "auto",
    slide_column: str | None = None,
    patient_column: str | None = None,
    split_column: str | None = None,
) -> Pretrained:
    """Train `encoder` (ResNet-18 unless given) by SimCLR, and write it to `out` for any command's `--encoder`.

    The table's `test` rows are never opened. `scale` only sets the tile size. Under `torchrun`, the processes share
    the work, and `batch_size` counts the tiles of all of them.
    """
    folder, problems = Path(out), Problems()
    if init not in LEARNING_RATES:
        problems.add(f"--init is {init!r}. Give {' or '.join(LEARNING_RATES)}.")
    columns = ColumnNames(slide=slide_column, patient=patient_column, split=split_column)
    inputs = gather_slides(slides, table, problems, mpp=mpp, folders=folders, columns=columns, masks=masks)
    test_ids = {slide_id for slide_id, row in inputs.rows.items() if row.split == "test"}
    sources = [source for source in inputs.sources if source.slide_id not in test_ids]
    if inputs.sources and not sources:
        problems.add("Every slide in the table is a test slide, and those are never learned from. Add train rows.")
    problems.refuse_if_any()
    if tile_um is None:
        tile_um = (_USUAL.tiling if scale is None else load_scale(scale)).tile_um
    settings = SimclrSettings(
        init=init,
        tiling=Tiling(tile_um=tile_um, min_tissue=_USUAL.tiling.min_tissue if min_tissue is None else min_tissue),
        epochs=epochs,
        batch_size=batch_size,
        tiles_per_slide=tiles_per_slide,
        input_px=input_px,
        learning_rate=learning_rate,
        temperature=temperature,
        seed=seed,
    )
    check_output(folder, "pretrain")
    with joined_processes(device) as process:
        if process.is_main:
            claim_output(folder, "pretrain")
            for warning in inputs.warnings:
                log.warning("%s", warning)
            if test_ids:
                log.info("Test slides left out: %d.", len(test_ids))
        return pretrain_encoder(sources, encoder or DEFAULT_ENCODER, folder, settings, process)
