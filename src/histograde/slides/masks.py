"""Match a folder of the user's own tissue masks, such as HistoQC's, to the slides."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from histograde.execution.errors import Problems
from histograde.execution.files import PathLike
from histograde.execution.progress import log
from histograde.slides.names import extension_of, file_stem, masked_id, slide_id_of
from histograde.slides.sources import SlideSource

_EXTENSIONS = (".png", ".tif", ".tiff", ".bmp")


def attach_masks(sources: Sequence[SlideSource], folder: PathLike | None, problems: Problems) -> list[SlideSource]:
    """Return `sources`, each with its mask from `folder` at any depth. A slide with none there keeps our own."""
    if folder is None:
        return list(sources)
    if not Path(folder).is_dir():
        problems.add(f"{folder} is not a folder. Give --masks the folder that holds a mask for each slide.")
        return list(sources)
    by_id = _masks_under(Path(folder), {source.path.resolve() for source in sources})
    namesakes, owned = defaultdict(list), defaultdict(list)
    for source in sources:
        # A table may give a slide another id than its file's name, by which other tools know it.
        names = source.slide_id, file_stem(source.slide_id), slide_id_of(source.path.name)
        if source.kind == "file" and (name := next((name for name in names if name in by_id), None)):
            namesakes[name].append(source)
    for name, candidates in namesakes.items():
        for mask in by_id[name]:
            owners = _owners(mask, Path(folder), name, candidates)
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


def _owners(mask: Path, folder: Path, name: str, candidates: Sequence[SlideSource]) -> list[SlideSource]:
    """Return the slides called `name` that fit the mask best: by its folders, then its file name, then their id."""
    within = mask.parent.relative_to(folder)

    def shared_folders(slide: Path) -> int:
        return len({folder.absolute().name, *within.parts} & set(slide.absolute().parent.parts))

    def fit(source: SlideSource) -> tuple[int, bool, bool]:
        return shared_folders(source.path), mask.name.startswith(source.path.name), source.slide_id == name

    def has_closer_namesake(slide: Path) -> bool:
        """Tell whether an unlisted slide fits better, as A/1.tiff fits the mask A/1.png better than B/1.tiff."""
        others = (above / within / slide.name for above in slide.absolute().parents)
        return bool(within.parts) and any(
            shared_folders(other) > shared_folders(slide)
            and other.is_file()
            and not (other.samefile(slide) or other.samefile(mask))
            for other in others
        )

    best = max(map(fit, candidates))
    return [source for source in candidates if fit(source) == best and not has_closer_namesake(source.path)]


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
