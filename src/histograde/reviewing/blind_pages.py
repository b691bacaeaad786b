"""Blind reading. These pages are given pixels and the reader's own readings, and nothing else to leave out.

Even ids and file names are withheld, since they often hold the diagnosis, and so is the order of need.
"""

from dataclasses import replace

from flask import Blueprint, abort, render_template, request

from histograde.reviewing.access import desk, open_to, person
from histograde.reviewing.slide_screen import CANNOT_GRADE, Stage, chosen, onward, render_slide, save_answer, stage_of
from histograde.reviewing.store import Reading
from histograde.reviewing.worklist import Page, Queue

blueprint = Blueprint("blind", __name__, url_prefix="/blind")

_UNSEEN = "This slide cannot be shown. Skip it, and tell the coordinator its number."


@blueprint.get("")
@open_to("reader")
def slides() -> str:
    numbers, own = sorted(desk().study.slides), _own_readings()
    first = next((number for number in numbers if number not in own), None)
    return render_template(
        "blind_list.html", page=Page.of(numbers, request.args.get("page", 1, int)), own=own, first=first
    )


@blueprint.get("/<int:number>")
@open_to("reader")
def slide(number: int) -> str:
    stage, own = stage_of(number), _own_readings().get(number)
    nameless = [tile | {"name": f"Tile {index}"} for index, tile in enumerate(stage.gallery, start=1)]
    return render_slide(
        "blind.html",
        number,
        Stage(problem=_UNSEEN) if stage.problem else replace(stage, gallery=nameless),
        _queue(number),
        "blind.slides",
        {},
        own=own,
        choice=own and chosen(own.grade, own.gleason_score),
        note=own.note if own else "",
    )


@blueprint.post("/<int:number>")
@open_to("reader")
def save(number: int) -> dict[str, str]:
    if request.form.get("choice") != CANNOT_GRADE and stage_of(number).problem:
        abort(409, _UNSEEN)
    save_answer(number, "blind")
    own = _own_readings()
    return onward("blind.slide", "blind.slides", _queue(number).next(lambda each: each not in own), {})


def _own_readings() -> dict[int, Reading]:
    standings, name = desk().study.standings(), person().name
    return {number: reading for number, standing in standings.items() if (reading := standing.last_by(name))}


def _queue(number: int) -> Queue:
    return Queue.around(number, sorted(desk().study.slides), lambda each: True)
