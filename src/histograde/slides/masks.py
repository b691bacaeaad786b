"""A user's own tissue masks, such as HistoQC's, which replace all of our quality control."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import cv2
import numpy as np
from PIL import Image

from histograde.execution.errors import Problems, SlideError
from histograde.execution.files import PathLike
from histograde.execution.progress import log
from histograde.slides.base import WHITE, Slide
from histograde.slides.names import extension_of, file_stem, slide_id_of
from histograde.slides.overview import Overview
from histograde.slides.shapes import Mask

if TYPE_CHECKING:
    from histograde.slides.sources import SlideSource

_EXTENSIONS = (".png", ".tif", ".tiff", ".bmp")
# HistoQC writes <file name>_mask_use.png. Zurich's masks are mask_<id>, or mask1_<id> for its first pathologist.
_MASK_NAME = re.compile(r"(.+?)[ _.-]mask(?:_use)?|mask\d?[ _-](.+)", re.IGNORECASE)
_SHAPE_TOLERANCE = 0.02
_MOST_VALUES = 8


def masked_id(stem: str) -> str | None:
    """The slide that a file of this name would be the mask of."""
    match = _MASK_NAME.fullmatch(stem)
    return slide_id_of(match[1] or match[2]) if match else None


def attach_masks(sources: Sequence["SlideSource"], folder: PathLike | None, problems: Problems) -> list["SlideSource"]:
    """`sources`, each with its mask from `folder` at any depth. A slide that has none there keeps our own."""
    if folder is None:
        return list(sources)
    if not Path(folder).is_dir():
        problems.add(f"{folder} is not a folder. Give --masks the folder that holds a mask for each slide.")
        return list(sources)
    by_id = _masks_under(Path(folder), {source.path.resolve() for source in sources})
    claimants, owned = defaultdict(list), defaultdict(list)
    for source in sources:
        # A table may give a slide another id than its file's name, by which other tools know it.
        names = source.slide_id, file_stem(source.slide_id), slide_id_of(source.path.name)
        if source.kind == "file" and (name := next((name for name in names if name in by_id), None)):
            claimants[name].append(source)
    for name, rivals in claimants.items():
        for mask in by_id[name]:
            owners = _owners(mask, Path(folder), name, rivals)
            for owner in owners:
                owned[owner].append(mask)
            if len(owners) > 1:
                problems.add(
                    f"{mask} could be the mask of '{owners[0].slide_id}' or of '{owners[1].slide_id}'. Name it after "
                    "its slide's id, or put it in a folder named like its slide's.",
                    "mask of several slides",
                )
    attached, without = [], []
    for source in sources:
        # One that is called a mask comes before a picture that only has the slide's name.
        masks = [mask for mask in owned[source] if masked_id(slide_id_of(mask.name))] or owned[source]
        if not masks:
            without.append(source.slide_id)
        elif len(masks) > 1:
            listed = " and ".join(str(mask) for mask in masks)
            problems.add(f"Slide '{source.slide_id}' has several masks: {listed}. Keep one.", "several masks")
        else:
            source = replace(source, mask=masks[0])
        attached.append(source)
    if sources and len(without) == len(sources):
        problems.add(
            f"{folder} holds no mask of any of the slides. Name each <id>.png, <id>_mask.png or, as HistoQC does, "
            "<file name>_mask_use.png. Tile folders and feature files take no mask."
        )
    elif without:
        log.warning("No mask is used for %d of %d slides, such as '%s'.", len(without), len(sources), without[0])
    return attached


def _owners(mask: Path, folder: Path, name: str, rivals: Sequence["SlideSource"]) -> list["SlideSource"]:
    """Of the slides that go by `name`, those that the mask's folders fit best, then its file name, then their id."""
    within = mask.parent.relative_to(folder)

    def shared_folders(slide: Path) -> int:
        return len({folder.absolute().name, *within.parts} & set(slide.absolute().parent.parts))

    def fit(source: "SlideSource") -> tuple[int, bool, bool]:
        return shared_folders(source.path), mask.name.startswith(source.path.name), source.slide_id == name

    def has_closer_namesake(slide: Path) -> bool:
        """One that the table does not list, as A/1.tiff is to B/1.tiff for the mask A/1.png."""
        namesakes = (above / within / slide.name for above in slide.absolute().parents)
        return bool(within.parts) and any(
            shared_folders(other) > shared_folders(slide)
            and other.is_file()
            and not (other.samefile(slide) or other.samefile(mask))
            for other in namesakes
        )

    best = max(map(fit, rivals))
    return [source for source in rivals if fit(source) == best and not has_closer_namesake(source.path)]


def _masks_under(folder: Path, slide_paths: set[Path]) -> dict[str, list[Path]]:
    by_id = defaultdict(list)
    for path in sorted(folder.rglob("*")):
        hidden = any(part.startswith(".") for part in path.relative_to(folder).parts)
        if extension_of(path.name) in _EXTENSIONS and not hidden and path.is_file():
            stem = slide_id_of(path.name)
            if owner := masked_id(stem):
                by_id[owner].append(path)
            if path.resolve() not in slide_paths:
                by_id[slide_id_of(stem)].append(path)
    return dict(by_id)


def read_mask(path: Path, slide: Slide, overview: Overview) -> Mask:
    """The mask on the overview's pixels. It may be of any size, and show the whole slide or just its scanned part."""
    marked = _marked_pixels(path)
    for left, top, width, height in ((0, 0, *slide.size_level0), slide.scanned_level0):
        scale = max(marked.shape) / max(width, height)
        if np.allclose(marked.shape, (height * scale, width * scale), rtol=_SHAPE_TOLERANCE, atol=1.5):
            x, y, across, down = (round(length / overview.downsample) for length in (left, top, width, height))
            tissue = np.zeros(overview.pixels.shape[:2], bool)
            part = tissue[y : y + max(down, 1), x : x + max(across, 1)]
            part[:] = cv2.resize(marked.astype(np.uint8) * WHITE, part.shape[::-1], interpolation=cv2.INTER_AREA) > 127
            return tissue
    raise SlideError(
        f"Its mask is {marked.shape[1]:,} x {marked.shape[0]:,} px, which is not the shape of the slide "
        f"({slide.size_level0[0]:,} x {slide.size_level0[1]:,}). Give a mask of the whole slide."
    )


def _marked_pixels(path: Path) -> Mask:
    try:
        with Image.open(path) as image:
            if len(image.getbands()) == 1 and image.mode != "P":
                values = np.asarray(image)
            else:
                colours = np.asarray(image.convert("RGBA"))
                values = colours[..., :3].max(axis=2) * (colours[..., 3] > 0)
    except Image.DecompressionBombError as error:
        raise SlideError("Its mask is too large. Save it smaller: 5 um/px is plenty.") from error
    except (OSError, SyntaxError, ValueError) as error:
        raise SlideError("Its mask is damaged or is not an image. Save it again as a PNG.") from error
    counts = np.sort(np.unique(values[::3, ::3], return_counts=True)[1])
    # Smoothed edges add a few values. A thumbnail has many, and bare glass in place of black.
    if len(counts) > _MOST_VALUES and (values == 0).mean() < 0.5 * (1 - counts[-1] / counts.sum()):
        raise SlideError("Its mask is a picture, not a mask. Give one that is black wherever there is no tissue.")
    if not values.any():
        raise SlideError("Its mask marks no tissue. Give one that is white where the tissue is.")
    return values > 0
