"""The consensus meeting: the slides that people graded differently, to settle or to exclude."""

from flask import Blueprint, abort, render_template, request

from histograde.reviewing.access import desk, open_to
from histograde.reviewing.slide_screen import chosen, onward, render_slide, save_answer, stage_of
from histograde.reviewing.worklist import Page, Queue

blueprint = Blueprint("consensus", __name__, url_prefix="/consensus")


@blueprint.get("")
@open_to("coordinator")
def slides() -> str:
    study, numbers = desk().study, _agenda()
    standings = study.standings()
    page = Page.of(numbers, request.args.get("page", 1, int))
    disputed = [number for number in numbers if standings[number].state == "disputed"]
    return render_template(
        "consensus_list.html",
        study=study,
        standings=standings,
        page=page,
        names=sorted({reading.name for number in page.numbers for reading in standings[number].opinions}),
        disputed=disputed,
        agreed=sum(each.state == "agreed" for each in standings.values()),
        waiting=sum(each.state == "open" and bool(each.readings) for each in standings.values()),
    )


@blueprint.get("/<int:number>")
@open_to("coordinator")
def slide(number: int) -> str:
    study, queue = desk().study, _queue(number)
    standing = study.standings()[number]
    settled = standing.deciding[0] if standing.deciding else None
    return render_slide(
        "consensus.html",
        number,
        stage_of(number),
        queue,
        "consensus.slides",
        {},
        slide=study.slides[number],
        patient=study.patient(number),
        label=study.label(number),
        standing=standing,
        tiles=desk().shelf.evidence(number),
        choice=settled and chosen(settled.grade, settled.gleason_score),
        note=settled.note if settled else "",
    )


@blueprint.post("/<int:number>")
@open_to("coordinator")
def save(number: int) -> dict[str, str]:
    queue = _queue(number)
    save_answer(number, "consensus")
    standings = desk().study.standings()
    return onward("consensus.slide", "consensus.slides", queue.next(lambda n: standings[n].state == "disputed"), {})


def _agenda() -> list[int]:
    """The widest disagreement first. A slide keeps its place once it is settled."""
    standings, grades = desk().study.standings(), desk().study.scale.grades

    def width(number: int) -> int:
        ranks = [grades.index(reading.grade) for reading in standings[number].opinions if reading.grade]
        return max(ranks, default=0) - min(ranks, default=0)

    numbers = [number for number, standing in standings.items() if standing.state in ("disputed", "settled")]
    return sorted(numbers, key=lambda number: (-width(number), number))


def _queue(number: int) -> Queue:
    if number not in (agenda := _agenda()):
        abort(409, "There is no disagreement on this slide to settle.")
    return Queue.around(number, agenda, lambda each: True)
