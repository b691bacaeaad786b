"""`histograde embed`: slides to feature files."""

import filecmp
import shutil
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from histograde.cohort.inputs import Slides, gather_slides
from histograde.cohort.labels import ColumnNames
from histograde.execution.errors import HistogradeError, Problems, SlideError
from histograde.execution.files import PARTIAL, PathLike, atomic_file, check_output, claim_output
from histograde.execution.progress import log
from histograde.execution.spreadsheet import write_csv
from histograde.features.bag import FeatureSettings
from histograde.features.configure import new_embedder
from histograde.features.embedder import Failed
from histograde.features.pipeline import Timing
from histograde.features.store import read_settings, write_bag
from histograde.scales.load import load_scale
from histograde.slides.names import file_stem
from histograde.slides.sources import SlideSource
from histograde.slides.tiling import Tiling

_COLUMNS = (
    "slide_id",
    "status",
    "tiles",
    "reason",
    "tissue_share",
    "damaged_tiles",
    "blurred_tiles",
    "filtered_tiles",
    "mpp",
)


@dataclass(frozen=True)
class EmbedResult:
    table: Path  # slides.csv
    files: dict[str, Path]  # each embedded slide's feature file, by id
    failed: dict[str, str]  # each other slide's reason, by id
    timing: Timing  # of the tiles that were not in the cache


def embed(
    slides: Slides,
    *,
    out: PathLike,
    encoder: PathLike | None = None,
    scale: PathLike | None = None,
    tile_um: float | None = None,
    min_tissue: float | None = None,
    context_um: float | None = None,
    filter: PathLike | None = None,
    like: PathLike | None = None,
    mpp: float | None = None,
    table: PathLike | None = None,
    masks: PathLike | None = None,
    folders: str = "auto",
    precision: str = "auto",
    device: str = "auto",
    cluster: str | None = None,
    slide_column: str | None = None,
) -> EmbedResult:
    """Write `out/<slide_id>.h5` for each slide, and `out/slides.csv` with a row for every one.

    `scale` only sets the tile size, to the one that `train` would use; without it or `tile_um`, that is 224 um.
    `like` is a grader or feature folder whose settings to take, with its filter and int8 calibration.
    """
    folder, problems = Path(out), Problems()
    columns = ColumnNames(slide=slide_column)
    inputs = gather_slides(slides, table, problems, mpp=mpp, folders=folders, columns=columns, masks=masks)
    problems.refuse_if_any()
    check_output(folder, "embed")
    default_tile_um = (Tiling() if scale is None else load_scale(scale)).tile_um
    embedder = new_embedder(
        inputs.sources,
        encoder=encoder,
        tile_um=tile_um,
        min_tissue=min_tissue,
        default_tile_um=default_tile_um,
        device=device,
        precision=precision,
        context_um=context_um,
        filter=filter,
        like=like,
        cluster=cluster,
        out=folder,
    )
    _refuse_to_mix(folder, embedder.settings, inputs.sources)
    claim_output(folder, "embed")
    (folder / "slides.csv").unlink(missing_ok=True)  # it stands for a finished run
    for leftover in folder.glob(f".*{PARTIAL}"):
        if leftover.is_file():
            leftover.unlink(missing_ok=True)
    embedder.setup.for_travel(bundle_encoder=False).save(folder)
    for warning in inputs.warnings:
        log.warning("%s", warning)

    rows: dict[str, dict[str, object]] = {}
    result = EmbedResult(folder / "slides.csv", {}, {}, embedder.timing)
    for outcome in embedder.embed(inputs.sources):
        slide_id = outcome.source.slide_id
        path = folder / f"{file_stem(slide_id)}.h5"
        if isinstance(outcome, Failed):
            if outcome.source.kind != "features":
                path.unlink(missing_ok=True)  # an earlier run's file must not outlive its slide
            result.failed[slide_id] = outcome.reason
            rows[slide_id] = {"slide_id": slide_id, "status": "failed", "tiles": 0, "reason": outcome.reason}
            continue
        if outcome.bag.settings.made_by:
            write_bag(path, outcome.bag)
        else:
            _copy(outcome.path, path)
        result.files[slide_id] = path
        rows[slide_id] = {"slide_id": slide_id, "status": "embedded", **outcome.bag.facts()}
    write_csv(result.table, _COLUMNS, (rows[source.slide_id] for source in inputs.sources))
    return result


def _refuse_to_mix(folder: Path, settings: FeatureSettings, sources: Sequence[SlideSource]) -> None:
    """The files that this run leaves in place would lose their encoder, filter or calibration."""
    replaced = {f"{file_stem(source.slide_id)}.h5" for source in sources}
    for path in sorted(folder.glob("*.h5")):
        with suppress(SlideError):
            if path.name not in replaced and not (earlier := read_settings(path)).matches(settings):
                raise HistogradeError(
                    f"{folder} holds other slides' features of {earlier}, such as {path.name}, and these would be of "
                    f"{settings}. Give another --out, or --like {folder} to make more of those."
                )


def _copy(source: Path, target: Path) -> None:
    if not (target.exists() and filecmp.cmp(source, target, shallow=False)):
        with atomic_file(target) as temporary:
            shutil.copyfile(source, temporary)
