"""Write a grading run's report: the worklist first, then each slide's evidence."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2

from histograde.grader.settings import GraderSettings
from histograde.grader.worklist import Case, Entry
from histograde.reports.heatmap import grade_colours
from histograde.reports.page import data_uri, write_page
from histograde.reports.pictures import FOLDERS, encoded, picture_path
from histograde.slides.formats.images import read_image

# The page is one file, which a browser must still open when a run has thousands of slides.
MAX_SLIDES_SHOWN = 200
_MAX_PICTURE_PX = 1100
_MAX_PICTURE_AREA = 350_000


@dataclass(frozen=True)
class _Picture:
    uri: str
    is_wide: bool


def write_grading_page(
    folder: Path, entries: Sequence[Entry], cases: Sequence[Case], settings: GraderSettings, warnings: Sequence[str]
) -> Path:
    shown = [entry.slide_id for entry in entries if entry.call][:MAX_SLIDES_SHOWN]
    grades, path = settings.scale.grades, folder / "report.html"
    write_page(
        path,
        "grading.html",
        entries=entries,
        cases=cases,
        settings=settings,
        grades=grades,
        colours=_colours(len(grades)),
        map_colours=_colours(len(settings.map_classes)),
        pictures={slide_id: _pictures(folder, slide_id) for slide_id in shown},
        warnings=warnings,
    )
    return path


def _colours(count: int) -> list[str]:
    return ["#{:02x}{:02x}{:02x}".format(*colour) for colour in grade_colours(count)]


def _pictures(folder: Path, slide_id: str) -> dict[str, _Picture]:
    paths = {kind: picture_path(folder, kind, slide_id) for kind in FOLDERS}
    return {kind: _embedded(path) for kind, path in paths.items() if path.exists()}


def _embedded(path: Path) -> _Picture:
    pixels = read_image(path)
    height, width = pixels.shape[:2]
    factor = min(1, _MAX_PICTURE_PX / max(height, width), (_MAX_PICTURE_AREA / (height * width)) ** 0.5)
    size = max(round(width * factor), 1), max(round(height * factor), 1)
    smaller = cv2.resize(pixels, size, interpolation=cv2.INTER_AREA).astype(pixels.dtype)
    return _Picture(data_uri(encoded(smaller, ".jpg"), "image/jpeg"), is_wide=width > 2.2 * height)
