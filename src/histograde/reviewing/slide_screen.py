"""What triage, blind reading and consensus share: the slide on its stage, and the answer that comes back."""

from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from flask import abort, render_template, request, url_for

from histograde.execution.errors import SlideError
from histograde.reviewing.access import desk, person
from histograde.reviewing.pyramid import TILE_PX, Pyramid
from histograde.reviewing.shelf import Moved
from histograde.reviewing.store import Kind
from histograde.reviewing.worklist import Queue
from histograde.slides.formats.images import TileFolder
from histograde.slides.tiling import check_mpp

CANNOT_GRADE = "none"


@dataclass(frozen=True)
class Stage:
    """A deep zoom, a gallery, or the reason for neither."""

    zoom: dict[str, Any] | None = None
    gallery: list[dict[str, Any]] = field(default_factory=list)
    problem: str = ""
    has_moved: bool = False


@dataclass(frozen=True)
class Choice:
    value: str
    grade: str
    score: str | None


def choices() -> dict[str, list[Choice]]:
    study = desk().study
    return {
        grade: [Choice(f"{index}:{score}", grade, score or None) for score in study.scores(grade) or [""]]
        for index, grade in enumerate(study.scale.grades)
    }


def chosen(grade: str | None, score: str | None) -> str:
    """The choice that a reading stands for."""
    if grade is None:
        return CANNOT_GRADE
    options = choices()[grade]
    return next((choice for choice in options if choice.score == score), options[0]).value


def save_answer(number: int, kind: Kind) -> None:
    answers = {choice.value: (choice.grade, choice.score) for options in choices().values() for choice in options}
    if (value := request.form.get("choice", "")) not in (*answers, CANNOT_GRADE):
        abort(400, "Choose a grade first.")
    grade, score = answers.get(value, (None, None))
    desk().study.save(number, kind, person(), grade, score, request.form.get("note", ""))


def stage_of(number: int) -> Stage:
    try:
        desk().shelf.source(number)  # it may have moved since it was opened
        pyramid = desk().shelf.pyramid(number)
    except SlideError as error:
        return Stage(problem=str(error), has_moved=isinstance(error, Moved))
    if isinstance(folder := pyramid.slide, TileFolder):
        pairs = zip(folder.files, folder.corners.tolist(), strict=True)
        return Stage(gallery=[{"name": file.name, "corner": corner} for file, corner in pairs])
    address = url_for("pictures.tile", number=number, level=0, column=0, row=0)
    zoom = {
        "box": pyramid.slide.scanned_level0,
        "mpp": _mpp(number, pyramid),
        "top": pyramid.top_level,
        "tile": TILE_PX,
    }
    return Stage(zoom=zoom | {"url": address.replace("/0/0/0.jpg", "/{level}/{column}/{row}.jpg")})


def render_slide(
    template: str,
    number: int,
    stage: Stage,
    queue: Queue,
    list_endpoint: str,
    arguments: dict[str, Any],
    **more: object,
) -> str:
    """`arguments` say which list the slide was opened from, and go with every link."""

    def link(numbers: list[int]) -> str | None:
        return url_for(request.endpoint or "", number=numbers[0], **arguments) if numbers else None

    return render_template(
        template,
        number=number,
        stage=stage,
        choices=choices(),
        position=len(queue.before) + 1,
        total=len(queue.before) + 1 + len(queue.after),
        previous_url=link(queue.before[-1:]),
        next_url=link(queue.after),
        own_url=link([number]),
        list_url=url_for(list_endpoint, **arguments, page=queue.page, _anchor=f"slide-{number}"),
        **more,
    )


def onward(endpoint: str, list_endpoint: str, number: int | None, arguments: dict[str, Any]) -> dict[str, str]:
    """Where the page goes once it has saved: to slide `number`, or with none left, back to its list."""
    return {"next": url_for(endpoint, number=number, **arguments) if number else url_for(list_endpoint, **arguments)}


def _mpp(number: int, pyramid: Pyramid) -> float | None:
    """A scale bar that is wrong is worse than none."""
    tiles, place = desk().shelf.evidence(number), desk().study.slides[number].place
    with suppress(SlideError):
        if mpp := (tiles and tiles.mpp) or place.mpp or pyramid.slide.stated_mpp():
            check_mpp(mpp, "")
            return mpp
    return None
