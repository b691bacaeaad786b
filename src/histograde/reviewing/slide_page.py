"""Render the slide page that triage, blind reading and consensus share, and save the answer from its form."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from flask import abort, render_template, request, url_for

from histograde.execution.errors import SlideError
from histograde.reviewing.access import current_person, live_run, services
from histograde.reviewing.database import ReadingKind
from histograde.reviewing.deep_zoom import TILE_PX, DeepZoomSlide
from histograde.reviewing.slide_cache import MovedError
from histograde.reviewing.worklist import ListPosition
from histograde.slides.formats.images import TileFolder
from histograde.slides.tiling import check_mpp

NO_GRADE_CHOICE = "none"
BLIND_NO_PICTURE = "This slide cannot be shown. Skip it, and tell the coordinator its number."


@dataclass(frozen=True)
class ViewerContent:
    """A ViewerContent holds a deep zoom's settings, a gallery's tiles, or the reason why neither can be shown."""

    zoom: dict[str, Any] | None = None
    gallery: list[dict[str, Any]] = field(default_factory=list)
    problem: str = ""
    has_moved: bool = False


@dataclass(frozen=True)
class GradeChoice:
    value: str
    grade: str
    score: str | None


def choices() -> dict[str, list[GradeChoice]]:
    study = services().study
    return {
        grade: [GradeChoice(f"{index}:{score}", grade, score or None) for score in study.scores(grade) or [""]]
        for index, grade in enumerate(study.scale.grades)
    }


def choice_value(grade: str | None, score: str | None) -> str:
    """Return the value of the form's radio button for this grade and score."""
    if grade is None:
        return NO_GRADE_CHOICE
    options = choices()[grade]
    return next((choice for choice in options if choice.score == score), options[0]).value


def save_answer(number: int, kind: ReadingKind) -> None:
    answers = {choice.value: (choice.grade, choice.score) for options in choices().values() for choice in options}
    if (value := request.form.get("choice", "")) not in (*answers, NO_GRADE_CHOICE):
        abort(400, "Choose a grade first.")
    grade, score = answers.get(value, (None, None))
    if grade is not None and (problem := ungradable_reason(number, kind, lambda: viewer_for(number))):
        abort(409, problem)
    note, seen = request.form.get("note", ""), _history_seen(kind)
    services().study.save(number, kind, current_person(), grade, score, note, seen)
    live_run().update_cases_soon()


def take_back_answer(number: int, kind: ReadingKind) -> dict[str, str]:
    services().study.take_back(number, kind, current_person(), request.form.get("seen", type=int))
    live_run().update_cases_soon()
    return {"message": "Your grade is taken back."}


def ungradable_reason(number: int, kind: ReadingKind, viewer: Callable[[], ViewerContent]) -> str | None:
    """Return why the slide can only be marked "cannot grade", or None if it may be given a grade.

    A graded slide that has no picture here, such as a feature file's, may still be read under the microscope. A blind
    reader does not know which glass to take.
    """
    if kind == "blind":
        return BLIND_NO_PICTURE if viewer().problem else None
    if services().study.slides[number].grade is None and viewer().problem:
        return "This slide failed and has no picture, so it takes no grade. Have it graded again."
    return None


def _history_seen(kind: ReadingKind) -> int | None:
    """Return how much of the history the form knew. A script that says nothing cannot replace a blind reading."""
    return request.form.get("seen", 0 if kind == "blind" else None, int)


def viewer_for(number: int) -> ViewerContent:
    try:
        services().cache.source(number)  # it may have moved since it was opened
        pyramid = services().cache.pyramid(number)
    except SlideError as error:
        return ViewerContent(problem=str(error), has_moved=isinstance(error, MovedError))
    if isinstance(folder := pyramid.slide, TileFolder):
        pairs = zip(folder.files, folder.corners.tolist(), strict=True)
        return ViewerContent(gallery=[{"name": file.name, "corner": corner} for file, corner in pairs])
    address = url_for("pictures.tile", number=number, level=0, column=0, row=0)
    box, mpp = pyramid.slide.scanned_level0, _mpp(number, pyramid)
    zoom = {"box": box, "mpp": mpp, "top": pyramid.top_level, "tile": TILE_PX}
    return ViewerContent(zoom=zoom | {"url": address.replace("/0/0/0.jpg", "/{level}/{column}/{row}.jpg")})


def render_slide(
    template: str,
    number: int,
    kind: ReadingKind,
    viewer: ViewerContent,
    position: ListPosition,
    list_endpoint: str,
    arguments: dict[str, Any],
    **more: object,
) -> str:
    """Render a slide's page. `arguments` say which list it was opened from, and go with every link."""

    def link(numbers: list[int]) -> str | None:
        return url_for(request.endpoint or "", number=numbers[0], **arguments) if numbers else None

    return render_template(
        template,
        number=number,
        seen=len(services().study.statuses()[number].history_for(kind, current_person().name)),
        takes_grade=ungradable_reason(number, kind, lambda: viewer) is None,
        withdraw_url=url_for(f"{request.blueprint}.withdraw", number=number),
        viewer=viewer,
        choices=choices(),
        position=len(position.before) + 1,
        total=len(position.before) + 1 + len(position.after),
        previous_url=link(position.before[-1:]),
        next_url=link(position.after),
        own_url=link([number]),
        list_url=url_for(list_endpoint, **arguments, page=position.page, _anchor=f"slide-{number}"),
        **more,
    )


def next_page(endpoint: str, list_endpoint: str, number: int | None, arguments: dict[str, Any]) -> dict[str, str]:
    """Return where the page goes once it has saved: to slide `number`, or with none left, back to its list."""
    return {"next": url_for(endpoint, number=number, **arguments) if number else url_for(list_endpoint, **arguments)}


def _mpp(number: int, pyramid: DeepZoomSlide) -> float | None:
    """Return the slide's resolution, or None if it is implausible, since a wrong scale bar is worse than none."""
    tiles, place = services().cache.evidence(number), services().study.slides[number].place
    with suppress(SlideError):
        if mpp := (tiles and tiles.mpp) or place.mpp or pyramid.slide.stated_mpp():
            check_mpp(mpp, "")
            return mpp
    return None
