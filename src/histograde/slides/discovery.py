"""Find the slides in the files and folders that a user names."""

import unicodedata
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from PIL import Image

from histograde.execution.errors import HistogradeError, Problems
from histograde.slides.names import FEATURE_EXTENSIONS, extension_of, slide_id_of
from histograde.slides.sources import TIFF_EXTENSIONS, SlideSource, tile_files, visible_entries

FOLDER_RULES = ("auto", "tiles", "images")
MAX_TILE_PX = 1024
_TIFF_TILE_WIDTH = 322
# These commands write pictures and weights, which a search of a parent folder must not take for slides.
_OUTPUT_MARKERS = (".histograde-grade", ".histograde-train")


def source_at(path: Path) -> SlideSource:
    """The slide that is this very file or folder."""
    if path.is_dir():
        return SlideSource(unicodedata.normalize("NFC", path.absolute().name), path, "tiles")
    kind = "features" if extension_of(path.name) in FEATURE_EXTENSIONS else "file"
    return SlideSource(slide_id_of(path.name), path, kind)  # type: ignore[arg-type]


def find_slides(
    paths: Sequence[Path],
    problems: Problems,
    *,
    folders: str = "auto",
    expected_ids: Collection[str] = (),
    has_mpp: bool = False,
) -> list[SlideSource]:
    """Every slide at or under `paths`, each once. Two of them may share an id.

    A named folder of small images is either one slide's tiles or many small slides. A table's `expected_ids` settle
    which; with no table it is tiles, unless the user gave a resolution, which ready-cut tiles do not take.
    """
    if folders not in FOLDER_RULES:
        raise HistogradeError(f"--folders is {folders!r}. Give one of: {', '.join(FOLDER_RULES)}.")
    found: dict[tuple[str, Path], SlideSource] = {}
    for path in paths:
        if not path.exists():
            problems.add(f"{path} does not exist.")
            continue
        named = source_at(path)
        may_be_tiles = named.slide_id in expected_ids if expected_ids else folders == "tiles" or not has_mpp
        try:
            if path.is_file() or (may_be_tiles and _is_tile_folder(path, folders)):
                sources = [named]
            else:
                sources = list(_search(path, folders, expected_ids, set()))
        except OSError as error:
            problems.add(f"Cannot look in {error.filename}: {error.strerror}.")
            continue
        if not sources:
            problems.add(f"{path} holds no slides, images, tile folders or feature files.")
        found |= {(source.slide_id, source.path.resolve()): source for source in sources}
    return list(found.values())


def _search(folder: Path, rule: str, expected_ids: Collection[str], seen: set[Path]) -> Iterator[SlideSource]:
    if folder.resolve() in seen:  # links can make loops
        return
    seen.add(folder.resolve())
    entries = visible_entries(folder)
    yield from (source_at(path) for path in entries if extension_of(path.name) and not path.is_dir())
    children = [path for path in entries if path.is_dir() and not any((path / m).exists() for m in _OUTPUT_MARKERS)]
    tile_folders = {child for child in children if _is_tile_folder(child, rule)}
    for child in children:
        # An empty folder among tile folders is a slide whose tiling found nothing: it gets its failed row.
        is_expected = bool(tile_folders) or source_at(child).slide_id in expected_ids
        if child in tile_folders or (is_expected and not visible_entries(child)):
            yield source_at(child)
        else:
            yield from _search(child, rule, expected_ids, seen)


def _is_tile_folder(folder: Path, rule: str) -> bool:
    if rule == "images" or not (tiles := tile_files(folder)):
        return False
    others = set(visible_entries(folder)) - set(tiles)
    if any(extension_of(path.name) or path.is_dir() for path in others):
        return False
    if rule == "tiles":
        return True
    sizes_fit = set()
    for tile in tiles:
        sizes_fit.add(fits := _is_small_image(tile))
        if fits is False:
            return False
    # Pillow opens few whole-slide TIFFs, so a folder of TIFFs that all fail is taken for slides.
    return True in sizes_fit or not any(extension_of(tile.name) in TIFF_EXTENSIONS for tile in tiles)


def _is_small_image(path: Path) -> bool | None:
    """None when its header cannot be read."""
    try:
        with Image.open(path) as image:
            return max(image.size) <= MAX_TILE_PX and _TIFF_TILE_WIDTH not in getattr(image, "tag_v2", ())
    except Image.DecompressionBombError:
        return False
    except (OSError, SyntaxError, ValueError):
        return None
