"""Find the slides in the files and folders that a user names."""

from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from PIL import Image

from histograde.execution.errors import HistogradeError, Problems
from histograde.execution.output import finish_replacement
from histograde.execution.progress import log
from histograde.slides import names
from histograde.slides.formats.dicom_series import is_dicom, series_id, series_in
from histograde.slides.in_memory import is_from_array
from histograde.slides.job_folders import is_working_folder
from histograde.slides.names import MIRAX_INDEX, extension_of, folder_id, masked_id, pictured_id, slide_id_of
from histograde.slides.sources import SlideSource, tile_files, visible_entries

FOLDER_RULES = ("auto", "tiles", "images")
MAX_TILE_PX = 1024
_MAX_TILE_UM = 520  # 1,024 px at 20x
_TIFF_TILE_WIDTH = 322
_BESIDE_FEATURES = ("int8", "filter", "encoder")
_SIDE_FOLDERS = tuple(name + s for name in ("mask", "label", "macro", "thumb", "thumbnail") for s in ("", "s"))
_OTHER_SLIDES = set(names.WHOLE_SLIDE_EXTENSIONS) - {".dcm"}
# These commands write pictures and weights, which a search of a parent folder must not take for slides.
_OUTPUT_MARKERS = tuple(f".histograde-{command}" for command in ("grade", "train", "inspect", "compare"))


def source_at(path: Path) -> SlideSource:
    """Return the slide that is this very file or folder, or of which it is a part."""
    if (path / MIRAX_INDEX).is_file():
        beside = (file for file in path.absolute().parent.iterdir() if file.name.lower() == f"{path.name.lower()}.mrxs")
        # A folder that has lost its .mrxs file is refused when it is opened, and so gets its row.
        return SlideSource(folder_id(path), next(beside, path / MIRAX_INDEX), "file")
    if is_dicom(path):
        return next((slide for slide, files in _dicom_slides(path.parent, ()) if path in files), _file_source(path))
    if path.is_dir() and extension_of(path.name) not in names.ZARR_EXTENSIONS:
        if not tile_files(path) and len(series := series_in(path)) == 1:
            return SlideSource(folder_id(path), series[0][0], "file")
        return SlideSource(folder_id(path), path, "tiles")
    return _file_source(path)


def _is_one_slide(folder: Path) -> bool:
    return extension_of(folder.name) in names.ZARR_EXTENSIONS or (folder / MIRAX_INDEX).is_file()


def _file_source(path: Path) -> SlideSource:
    kind = "features" if extension_of(path.name) in names.FEATURE_EXTENSIONS else "file"
    return SlideSource(slide_id_of(path.name), path, kind)  # type: ignore[arg-type]


def find_slides(
    paths: Sequence[Path],
    problems: Problems,
    *,
    folders: str = "auto",
    expected_ids: Collection[str] = (),
    mpp: float | None = None,
    is_data_set: bool = False,
) -> list[SlideSource]:
    """Return every slide at or under `paths`, each once. Two of them may share an id.

    A named folder of small images is either one slide's tiles or many small slides. A table's `expected_ids` settle
    which. With no table it is tiles, unless it `is_data_set`, or at `mpp` its pictures are too large for tiles.
    """
    if folders not in FOLDER_RULES:
        raise HistogradeError(f"--folders is {folders!r}. Give one of: {', '.join(FOLDER_RULES)}.")
    found: dict[tuple[str, Path], SlideSource] = {}
    for path in paths:
        try:
            if not path.exists():
                problems.add(f"{path} does not exist.")
                continue
            named = source_at(path)
            may_be_tiles = named.slide_id in expected_ids if expected_ids else folders == "tiles" or not is_data_set
            is_one = path.is_file() or _is_one_slide(path) or is_from_array(path)
            if not is_one and may_be_tiles and _is_tile_folder(path, folders):
                is_one = mpp is None or bool(expected_ids) or folders == "tiles" or _are_tiles_at(path, mpp)
            sources = [named] if is_one else list(_search(path, folders, expected_ids, set()))
        except OSError as error:
            problems.add(f"Cannot look in {error.filename}: {error.strerror}.")
            continue
        if not sources:
            problems.add(f"{path} holds no slides, images, tile folders or feature files.", "no slides")
        found |= {(source.slide_id, source.path.resolve()): source for source in sources}
    return _without_side_files(list(found.values()), expected_ids)


def _are_tiles_at(folder: Path, mpp: float) -> bool:
    """Tell by their size in micrometres whether a folder's small pictures are tiles, and say what was decided."""
    files = tile_files(folder)
    if len(files) == 1:
        return False
    are_tiles = all(_is_small_image(file, _MAX_TILE_UM / mpp) is not False for file in files)
    if are_tiles:
        taken = "one slide's ready-cut tiles, to which --mpp does not apply. If each is a slide, give --folders images"
    else:
        taken = f"a slide each, being over {_MAX_TILE_UM} um wide. If they are one slide's tiles, give --folders tiles"
    log.warning("The %d pictures in %s are taken as %s.", len(files), folder, taken)
    return are_tiles


def _without_side_files(sources: list[SlideSource], expected_ids: Collection[str]) -> list[SlideSource]:
    """Leave out what only belongs to another of the slides: its mask, or what HistoQC or a scanner wrote beside it."""
    ids = {source.slide_id for source in sources if not _in_side_folder(source)}
    file_names = {source.path.name for source in sources if source.kind == "file"}
    indexes = {source.path.with_suffix("") for source in sources if source.path.suffix.lower() in (".vms", ".vmu")}

    def belongs_to_another(source: SlideSource) -> bool:
        path = source.path
        if source.kind == "features":
            return False
        if _in_side_folder(source) and source.slide_id in ids:
            return True
        if source.kind == "tiles" and file_names and source.slide_id not in expected_ids:
            files = [tile.name for tile in tile_files(path)]
            owners = {masked_id(slide_id_of(name)) for name in files} | set(map(pictured_id, files)) - {source.slide_id}
            if path.name.lower() in _SIDE_FOLDERS or owners & ids:
                return True
        if (source.kind == "tiles" and path.name in file_names) or (
            path.parent.name in file_names and path.name.startswith(f"{path.parent.name}_")
        ):
            return True  # HistoQC names its folders after the slide's file
        beside_index = any(path.parent == index.parent and path.name.startswith(index.name) for index in indexes)
        if beside_index and extension_of(path.name) == ".jpg":
            return True  # a VMS slide's pixels, map and macro picture
        return source.slide_id not in expected_ids and (
            masked_id(source.slide_id) in ids or pictured_id(path.name) in ids
        )

    return [source for source in sources if not belongs_to_another(source)]


def _in_side_folder(source: SlideSource) -> bool:
    return source.path.parent.name.lower() in _SIDE_FOLDERS


def _dicom_slides(folder: Path, expected_ids: Collection[str]) -> list[tuple[SlideSource, list[Path]]]:
    series = series_in(folder)
    others = (path for path in visible_entries(folder) if extension_of(path.name) in _OTHER_SLIDES)
    is_alone = len(series) == 1 and not any(others)
    if is_alone and (name := folder_id(folder)) in expected_ids:
        return [(SlideSource(name, series[0][0], "file"), series[0])]
    return [(SlideSource(series_id(files, is_alone), files[0], "file"), files) for files in series]


def warn_of_broken_link(path: Path) -> None:
    """Warn of a link to a missing folder. One that is named as a slide gets a failed row instead."""
    if not extension_of(path.name) and path.is_symlink() and not path.exists():
        log.warning("%s is a link to %s, which is missing, so nothing in it is used.", path, path.readlink())


def _search(folder: Path, rule: str, expected_ids: Collection[str], seen: set[Path]) -> Iterator[SlideSource]:
    if folder.resolve() in seen:  # links can make loops
        return
    seen.add(folder.resolve())
    finish_replacement(folder)  # it may be a folder of features
    entries = visible_entries(folder)
    for path in entries:
        warn_of_broken_link(path)
    yield from (
        _file_source(path) for path in entries if extension_of(path.name) not in ("", ".dcm") and not path.is_dir()
    )
    yield from (slide for slide, _ in _dicom_slides(folder, expected_ids))
    children = [path for path in entries if path.is_dir() and not _is_tool_output(path)]
    tile_folders = {child for child in children if _is_tile_folder(child, rule)}
    for child in children:
        # An empty folder among tile folders is a slide whose tiling found nothing: it gets its failed row.
        is_expected = bool(tile_folders) or folder_id(child) in expected_ids
        if child in tile_folders or _is_one_slide(child) or (is_expected and not visible_entries(child)):
            yield source_at(child)
        else:
            yield from _search(child, rule, expected_ids, seen)


def _is_tool_output(folder: Path) -> bool:
    if is_working_folder(folder):
        return True
    if folder.name in _BESIDE_FEATURES and (folder.parent / ".histograde-embed").exists():
        return True
    return any((folder / marker).exists() for marker in _OUTPUT_MARKERS)


def _is_tile_folder(folder: Path, rule: str) -> bool:
    if rule == "images" or not (tiles := tile_files(folder)):
        return False
    others = set(visible_entries(folder)) - set(tiles)
    if any(extension_of(path.name) or path.is_dir() or is_dicom(path) for path in others):
        return False
    if rule == "tiles":
        return True
    sizes_fit = set()
    for tile in tiles:
        sizes_fit.add(fits := _is_small_image(tile))
        if fits is False:
            return False
    # Pillow opens few whole-slide TIFFs, so a folder of TIFFs that all fail is taken for slides.
    return True in sizes_fit or not any(extension_of(tile.name) in names.TIFF_EXTENSIONS for tile in tiles)


def _is_small_image(path: Path, max_px: float = MAX_TILE_PX) -> bool | None:
    """Tell whether an image is small enough to be a tile, or return None if its header cannot be read."""
    try:
        with Image.open(path) as image:
            return max(image.size) <= max_px and _TIFF_TILE_WIDTH not in getattr(image, "tag_v2", ())
    except Image.DecompressionBombError:
        return False
    except (OSError, SyntaxError, ValueError):
        return None
