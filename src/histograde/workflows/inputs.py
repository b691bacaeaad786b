"""Match the slides on disk to a table, and settle how they are to be embedded."""

import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from histograde.cohort.labels import ColumnNames, SlideRow, read_slide_table
from histograde.encoders.presets import DEFAULT_ENCODER
from histograde.encoders.resolve import resolve_encoder, restore_encoder
from histograde.encoders.spec import Encoder
from histograde.execution.errors import HistogradeError, Problems, SlideError
from histograde.execution.files import PathLike
from histograde.features.bag import FeatureSettings
from histograde.features.store import read_settings
from histograde.slides.discovery import find_slides, source_at
from histograde.slides.sources import SlideSource
from histograde.slides.tiling import Tiling, check_mpp

Slides = PathLike | Iterable[PathLike]


@dataclass(frozen=True)
class Inputs:
    sources: list[SlideSource]
    rows: dict[str, SlideRow]  # by slide id; empty with no table
    warnings: list[str]


def gather_slides(
    slides: Slides, table: PathLike | None, problems: Problems, *, mpp: float | None, folders: str, columns: ColumnNames
) -> Inputs:
    """The slides that `table` lists, or with no table all that are found."""
    rows = None
    if table is not None:
        with problems.collecting():
            rows = read_slide_table(table, problems, columns)
    return match_slides(slides, rows, problems, mpp=mpp, folders=folders)


def match_slides(
    slides: Slides, rows: Sequence[SlideRow] | None, problems: Problems, *, mpp: float | None, folders: str
) -> Inputs:
    paths = [Path(slides)] if isinstance(slides, str | os.PathLike) else [Path(path) for path in slides]
    if not paths:
        problems.add("No slides were given. Name a slide, or a folder of them.")
    if mpp is not None:
        with problems.collecting():
            check_mpp(mpp, "--mpp is")
    by_id = {row.slide_id: row for row in rows or () if row.slide_id}
    found = defaultdict(list)
    for source in find_slides(paths, problems, folders=folders, expected_ids=by_id.keys(), has_mpp=mpp is not None):
        found[source.slide_id].append(source)

    sources = []
    for slide_id in found if rows is None else by_id:
        row = by_id.get(slide_id)
        if row and row.mpp is not None:
            with problems.collecting():
                check_mpp(row.mpp, f"Row {row.row} gives")
        candidates = _at_path(row, paths) if row and row.path else found.get(slide_id, [])
        if len(candidates) == 1:
            sources.append(replace(candidates[0], slide_id=slide_id, mpp=(row and row.mpp) or mpp))
        elif candidates:
            clash = " and ".join(str(source.path) for source in candidates)
            cure = "Rename one, or give a table with a 'path' column."
            problems.add(f"{clash} have the same id, '{slide_id}'. {cure}", "same id")
        elif row and (found or row.path):
            problems.add(f"Row {row.row}: {_absence(row, found)}", "not on disk")

    taken = {source.path.resolve() for source in sources}
    unlisted = [s.slide_id for each in found.values() for s in each if s.path.resolve() not in taken]
    warnings = [f"Left out, since the table does not list them: {some_of(unlisted)}."] if unlisted and rows else []
    return Inputs(sources, by_id, warnings)


def some_of(names: Sequence[str], most: int = 5) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def _at_path(row: SlideRow, searched: Sequence[Path]) -> list[SlideSource]:
    """A relative path starts from the table's folder or, failing that, from a folder of slides."""
    assert row.path is not None
    places = [row.path, *(folder / row.written_path for folder in searched)]
    return [source_at(place) for place in places if place.exists()][:1]


def _absence(row: SlideRow, found: Iterable[str]) -> str:
    if row.path:
        return f"{row.path} does not exist. Correct the path, or remove the row."
    key = row.slide_id.casefold().lstrip("0")
    if near := next((slide_id for slide_id in found if slide_id.casefold().lstrip("0") == key), None):
        return f"slide '{row.slide_id}' is not on disk, but '{near}' is. Write the id as the file spells it."
    return f"slide '{row.slide_id}' is not on disk. Add it, or remove the row."


def settle_features(
    sources: Sequence[SlideSource],
    *,
    encoder: PathLike | None,
    tile_um: float | None,
    min_tissue: float | None,
    default_tile_um: float,
) -> tuple[FeatureSettings, Encoder | None]:
    """Feature files bring their own settings, which the options may not contradict.

    The encoder is left unloaded when feature files name it, since they may be all that is needed.
    """
    asked = {name: value for name, value in {"tile_um": tile_um, "min_tissue": min_tissue}.items() if value is not None}
    stored = _stored_settings(sources)
    if stored is None:
        tiling = Tiling(**{"tile_um": default_tile_um, **asked})
        resolved = resolve_encoder(encoder or DEFAULT_ENCODER)
        return FeatureSettings(encoder=resolved.pin, tiling=tiling), resolved
    if stored.tiling.model_copy(update=asked) != stored.tiling:
        raise HistogradeError(f"The feature files are of {stored}. Drop --tile-um and --min-tissue, or embed again.")
    return stored, restore_encoder(stored.encoder, encoder) if encoder is not None else None


def _stored_settings(sources: Sequence[SlideSource]) -> FeatureSettings | None:
    first: tuple[SlideSource, FeatureSettings] | None = None
    for source in sources:
        if source.kind == "features":
            with suppress(SlideError):  # it gets its failed row later
                settings = read_settings(source.path)
                first = first or (source, settings)
                if not settings.matches(first[1]):
                    raise HistogradeError(
                        f"The feature files are mixed: {first[0].path.name} is of {first[1]}, and {source.path.name} "
                        f"of {settings}. Embed them all with the same settings."
                    )
    return first[1] if first else None
