"""Write a feature folder: one file for each slide, and `slides.csv`."""

import filecmp
import shutil
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from histograde.execution.errors import HistogradeError, SlideError
from histograde.execution.files import PARTIAL, atomic_file, claim_output
from histograde.execution.spreadsheet import write_csv
from histograde.features.bag import FeatureSettings
from histograde.features.embedder import Embedder, Failed
from histograde.features.pipeline import Timing
from histograde.features.store import read_settings, write_bag
from histograde.slides.names import file_stem
from histograde.slides.sources import SlideSource

_COUNTS = "damaged_tiles", "blurred_tiles", "filtered_tiles"
_COLUMNS = "slide_id", "status", "tiles", "reason", "tissue_share", *_COUNTS, "mpp"


@dataclass(frozen=True)
class EmbedResult:
    table: Path  # slides.csv
    files: dict[str, Path]  # each embedded slide's feature file, by id
    failed: dict[str, str]  # each other slide's reason, by id
    timing: Timing  # of the tiles that were not in the cache


def write_feature_folder(folder: Path, embedder: Embedder, sources: Sequence[SlideSource]) -> EmbedResult:
    _refuse_to_mix(folder, embedder.settings, sources)
    claim_output(folder, "embed")
    (folder / "slides.csv").unlink(missing_ok=True)  # it stands for a finished run
    for leftover in folder.glob(f".*{PARTIAL}"):
        if leftover.is_file():
            leftover.unlink(missing_ok=True)
    embedder.setup.for_travel(bundle_encoder=False).save(folder)

    rows: dict[str, dict[str, object]] = {}
    result = EmbedResult(folder / "slides.csv", {}, {}, embedder.timing)
    for outcome in embedder.embed(sources):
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
    write_csv(result.table, _COLUMNS, (rows[source.slide_id] for source in sources))
    return result


def _refuse_to_mix(folder: Path, settings: FeatureSettings, sources: Sequence[SlideSource]) -> None:
    """Refuse other settings than those of the files that stay, which would lose their encoder or filter."""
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
