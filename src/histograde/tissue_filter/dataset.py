"""Pair images with their masks, read them as patches, and split those by patient."""

from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import numpy as np

from histograde.cohort.folds import hold_out_patients
from histograde.cohort.matching import Inputs, some_of
from histograde.execution.errors import HistogradeError, SlideError
from histograde.execution.progress import log, progress
from histograde.features.readers import Readers
from histograde.optimisation.tile_store import TileStore
from histograde.slides.sources import SlideSource, tile_files
from histograde.tissue_filter.masks import MaskFolder
from histograde.tissue_filter.patches import PatchCutter, cut_in_reader
from histograde.tissue_filter.training import Patches

VALIDATION_SHARE = 0.15


class MaskedImage(NamedTuple):
    name: str
    source: SlideSource
    image: Path
    mask: Path
    patient: str
    split: str


def check_folders(images: Path, masks: Path) -> None:
    for folder in (images, masks):
        if not folder.is_dir():
            raise HistogradeError(f"{folder} is not a folder. Give a folder of images, then a folder of their masks.")
    if masks.resolve().is_relative_to(images.resolve()):
        raise HistogradeError(f"The masks lie in {images}, and would be taken for images. Move them beside it.")


def pair_with_masks(inputs: Inputs, masks: MaskFolder, failed: dict[str, str]) -> list[MaskedImage]:
    pairs, unpaired = [], []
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
                unpaired.append(name)
            elif row:
                pairs.append(MaskedImage(name, source, image, mask, row.patient, row.split))
            else:
                # One flat folder of small images says nothing of which belong together.
                pairs.append(
                    MaskedImage(name, source, image, mask, source.slide_id if inputs.sources[1:] else name, "train")
                )
    if not pairs and not failed:
        raise HistogradeError(
            f"No image has a mask: none was found for {some_of(unpaired, 3)}. Give each mask its image's name and "
            "sub-folder, as in IMAGES/a/1.jpg and MASKS/a/1.png."
        )
    for warning in inputs.warnings:
        log.warning("%s", warning)
    if unpaired:
        log.warning("Left out, since they have no mask: %s.", some_of(unpaired))
    return pairs


def read_patches(
    pairs: list[MaskedImage], cutter: PatchCutter, store: TileStore, failed: dict[str, str]
) -> list[MaskedImage]:
    """Fill the store, and return the image that each of its patches came from. Faults are added to `failed`."""
    origins = []
    with progress("Reading images and masks", len(pairs)) as advance, closing(Readers(feeding_gpu=False)) as readers:
        for pair in pairs:
            try:
                if pair.source.kind == "file":  # whose decoder may crash or hang
                    handle = readers.open(pair.source).handle
                    patches, cutter = readers.call(cut_in_reader, handle, cutter, pair.mask, whole=True)
                else:
                    patches = list(cutter.patches(pair.source, pair.image, pair.mask))
                origins += [pair] * int(store.add(patches).sum())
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


def split_patches(origins: list[MaskedImage], seed: int) -> tuple[Patches, Patches, Patches]:
    splits = np.array([pair.split for pair in origins], dtype=str)
    train, validation, test = (np.flatnonzero(splits == split) for split in ("train", "val", "test"))
    patients = [origins[patch].patient for patch in train]
    if len(set(patients)) < (1 if len(validation) else 2):
        raise HistogradeError(
            "A filter needs usable images and masks of 2 patients or more outside the test split: one to learn from, "
            "and one to choose the checkpoint. Add more, or mend those that were left out."
        )
    if not len(validation):
        held = hold_out_patients(patients, [0] * len(patients), VALIDATION_SHARE, seed)
        train, validation = train[~held], train[held]
    return train, validation, test


def check_both_classes(store: TileStore, train: Patches) -> None:
    seen = set()
    for patch in train:
        seen |= set((store.batch([patch])[..., 3] > 127).unique().tolist())
        if len(seen) == 2:
            return
    raise HistogradeError(
        f"The training masks mark {'all' if True in seen else 'none'} of the tissue, so there is nothing to learn. "
        "Name the values of the tissue of interest with --mask-values."
    )
