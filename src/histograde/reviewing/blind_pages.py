"""Serve the blind reading pages, whose templates are given only pixels and the reader's own readings.

Even ids and file names are withheld, since they often hold the diagnosis, and so is the order of need.
"""

from dataclasses import replace

from flask import Blueprint, render_template, request

from histograde.reviewing.access import allow_roles, current_person, services
from histograde.reviewing.database import SavedReading
from histograde.reviewing.slide_page import (
    BLIND_NO_PICTURE,
    choice_value,
    next_page,
    render_slide,
    save_answer,
    take_back_answer,
    viewer_for,
)
from histograde.reviewing.worklist import ListPage, ListPosition

blueprint = Blueprint("blind", __name__, url_prefix="/blind")


@blueprint.get("")
@allow_roles("reader")
def slides() -> str:
    numbers, own = sorted(services().study.slides), _own_readings()
    first = next((number for number in numbers if number not in own), None)
    return render_template(
        "blind_list.html", page=ListPage.of(numbers, request.args.get("page", 1, int)), own=own, first=first
    )


@blueprint.get("/<int:number>")
@allow_roles("reader")
def slide(number: int) -> str:
    viewer, status = viewer_for(number), services().study.statuses()[number]
    own = status.last_by(current_person().name)
    nameless = [tile | {"name": f"Tile {index}"} for index, tile in enumerate(viewer.gallery, start=1)]
    shown = replace(viewer, problem=BLIND_NO_PICTURE if viewer.problem else "", has_moved=False, gallery=nameless)
    return render_slide(
        "blind.html",
        number,
        "blind",
        shown,
        _position(number),
        "blind.slides",
        {},
        own=own,
        is_locked=status.is_final_for(current_person().name),
        choice=own and choice_value(own.grade, own.gleason_score),
        note=own.note if own else "",
    )


@blueprint.post("/<int:number>")
@allow_roles("reader")
def save(number: int) -> dict[str, str]:
    save_answer(number, "blind")
    own = _own_readings()
    return next_page("blind.slide", "blind.slides", _position(number).next(lambda each: each not in own), {})


@blueprint.post("/<int:number>/withdraw")
@allow_roles("reader")
def withdraw(number: int) -> dict[str, str]:
    return take_back_answer(number, "blind")


def _own_readings() -> dict[int, SavedReading]:
    statuses, name = services().study.statuses(), current_person().name
    return {
        number: reading for number, status in statuses.items() if status.current and (reading := status.last_by(name))
    }


def _position(number: int) -> ListPosition:
    return ListPosition.around(number, sorted(services().study.slides), lambda each: True)
