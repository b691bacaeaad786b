"""`histograde train-filter`: images and masks to a filter that finds the tissue of interest."""

import json
from collections.abc import Collection
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from histograde.cohort.folds import hold_out_patients
from histograde.cohort.inputs import Inputs, gather_slides, some_of
from histograde.cohort.labels import ColumnNames
from histograde.encoders.runtime import choose_hardware
from histograde.execution.errors import HistogradeError, Problems, SlideError
from histograde.execution.files import PathLike, check_output, claim_output, write_text
from histograde.execution.progress import log, progress
from histograde.features.tissue_filter import FORMAT_VERSION, PATCH_PX, FilterSettings, TissueFilter
from histograde.optimisation.tile_store import TileStore
from histograde.slides.sources import SlideSource, tile_files
from histograde.tissue_filter.masks import MaskCoding, MaskFolder
from histograde.tissue_filter.patches import Cutter
from histograde.tissue_filter.training import DEFAULT_STEPS, Overlap, Patches, measure, train_unet

VALIDATION_SHARE = 0.15
UM_PER_PX = (0.125, 8.0)


@dataclass(frozen=True)
class FilterResult:
    folder: Path
    validation: Overlap  # it chose the checkpoint, so it flatters a little
    test: Overlap | None
    failed: dict[str, str]  # each unusable image's reason, by name


class _Pair(NamedTuple):
    name: str
    source: SlideSource
    image: Path
    mask: Path
    patient: str
    split: str


def train_filter(
    images: PathLike,
    masks: PathLike,
    *,
    out: PathLike,
    table: PathLike | None = None,
    mask_values: Collection[int] | None = None,
    mpp: float | None = None,
    filter_mpp: float = 1.0,
    patches_per_slide: int = 200,
    steps: int = DEFAULT_STEPS,
    seed: int = 0,
    device: str = "auto",
    folders: str = "auto",
    slide_column: str | None = None,
    patient_column: str | None = None,
    split_column: str | None = None,
) -> FilterResult:
    """Train a U-Net to mark what the masks mark: `mask_values`, or else every value but 0.

    The table's `test` rows are only scored. Its `val` rows, or else a share of the patients, choose the checkpoint.
    """
    folder, problems = Path(out), Problems()
    _check_folders(Path(images), Path(masks))
    if not UM_PER_PX[0] <= filter_mpp <= UM_PER_PX[1]:
        problems.add(f"--filter-mpp is {filter_mpp:g}. Give um/px between {UM_PER_PX[0]:g} and {UM_PER_PX[1]:g}.")
    if min(steps, patches_per_slide) < 1 or seed < 0:
        problems.add("--steps and --patches-per-slide must be 1 or more, and --seed 0 or more.")
    columns = ColumnNames(slide=slide_column, patient=patient_column, split=split_column)
    inputs = gather_slides(images, table, problems, mpp=mpp, folders=folders, columns=columns)
    problems.refuse_if_any()
    check_output(folder, "train-filter")
    device = choose_hardware(device, "fp32").device
    failed: dict[str, str] = {}
    pairs = _pair(inputs, MaskFolder(Path(images), Path(masks)), failed)

    settings = FilterSettings(um_per_px=filter_mpp)
    cutter = Cutter(MaskCoding(mask_values), filter_mpp, patches_per_slide, np.random.default_rng(seed))
    with TileStore(PATCH_PX, channels=4) as store:
        learn, validate, test = _split(_read(pairs, cutter, store, failed), seed)
        _check_marks(store, learn)
        claim_output(folder, "train-filter")
        network, validation = train_unet(store, learn, validate, settings, steps, seed, device)
        tested = measure(network, store, test, settings.threshold, device) if len(test) else None
    (folder / "metrics.json").unlink(missing_ok=True)  # an earlier run's figures must not outlive its weights
    TissueFilter.create(network, settings, folder)
    metrics = {
        "format_version": FORMAT_VERSION,
        "training_patches": len(learn),
        "validation": asdict(validation),
        "test": tested and asdict(tested),
    }
    write_text(folder / "metrics.json", json.dumps(metrics, indent=2) + "\n")
    if (validation.dice or 0) <= validation.dice_marking_everything:
        log.warning("The filter does no better than marking everything. Check the masks, or give more of them.")
    return FilterResult(folder, validation, tested, failed)


def _check_folders(images: Path, masks: Path) -> None:
    for folder in (images, masks):
        if not folder.is_dir():
            raise HistogradeError(f"{folder} is not a folder. Give a folder of images, then a folder of their masks.")
    if masks.resolve().is_relative_to(images.resolve()):
        raise HistogradeError(f"The masks lie in {images}, and would be taken for images. Move them beside it.")


def _pair(inputs: Inputs, masks: MaskFolder, failed: dict[str, str]) -> list[_Pair]:
    pairs, bare = [], []
    for source in sorted(inputs.sources, key=lambda source: source.slide_id):
        row = inputs.rows.get(source.slide_id)
        for image in tile_files(source.path) if source.kind == "tiles" else [source.path]:
            name = f"{source.slide_id}/{image.name}" if source.kind == "tiles" else source.slide_id
            try:
                mask = masks.mask_of(image)
            except SlideError as error:
                failed[name] = str(error)
                continue
            if mask is None:
                bare.append(name)
            elif row:
                pairs.append(_Pair(name, source, image, mask, row.patient, row.split))
            else:
                # One flat folder of small images says nothing of which belong together.
                pairs.append(_Pair(name, source, image, mask, source.slide_id if inputs.sources[1:] else name, "train"))
    if not pairs and not failed:
        raise HistogradeError(
            f"No image has a mask: none was found for {some_of(bare, 3)}. Give each mask its image's name and "
            "sub-folder, as in IMAGES/a/1.jpg and MASKS/a/1.png."
        )
    for warning in inputs.warnings:
        log.warning("%s", warning)
    if bare:
        log.warning("Left out, since they have no mask: %s.", some_of(bare))
    return pairs


def _read(pairs: list[_Pair], cutter: Cutter, store: TileStore, failed: dict[str, str]) -> list[_Pair]:
    """Fill the store, and say where each of its patches came from."""
    origins = []
    with progress("Reading images and masks", len(pairs)) as advance:
        for pair in pairs:
            try:
                origins += [pair] * int(store.add(cutter.patches(pair.source, pair.image, pair.mask)).sum())
            except SlideError as error:
                failed[pair.name] = str(error)
            except OSError as error:
                failed[pair.name] = f"It could not be read ({error.strerror})."
            advance(1)
    for name, reason in failed.items():
        log.warning("%s was left out. %s", name, reason)
    if len(cutter.coding.seen) > 1:
        values = some_of([str(value) for value in sorted(cutter.coding.seen)])
        log.warning("The masks' values %s all count as tissue of interest. Choose with --mask-values.", values)
    return origins


def _split(origins: list[_Pair], seed: int) -> tuple[Patches, Patches, Patches]:
    splits = np.array([pair.split for pair in origins], dtype=str)
    learn, validate, test = (np.flatnonzero(splits == split) for split in ("train", "val", "test"))
    patients = [origins[patch].patient for patch in learn]
    if len(set(patients)) < (1 if len(validate) else 2):
        raise HistogradeError(
            "A filter needs usable images and masks of 2 patients or more outside the test split: one to learn from, "
            "and one to choose the checkpoint. Add more, or mend those that were left out."
        )
    if not len(validate):
        held = hold_out_patients(patients, [0] * len(patients), VALIDATION_SHARE, seed)
        learn, validate = learn[~held], learn[held]
    return learn, validate, test


def _check_marks(store: TileStore, learn: Patches) -> None:
    seen = set()
    for patch in learn:
        seen |= set((store.batch([patch])[..., 3] > 127).unique().tolist())
        if len(seen) == 2:
            return
    raise HistogradeError(
        f"The training masks mark {'all' if True in seen else 'none'} of the tissue, so there is nothing to learn. "
        "Name the values of the tissue of interest with --mask-values."
    )
