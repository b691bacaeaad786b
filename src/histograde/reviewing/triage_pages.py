"""The worklist, and a slide with the model's evidence."""

from dataclasses import replace

from flask import Blueprint, redirect, render_template, request, url_for
from werkzeug import Response

from histograde.reviewing.access import EVERYONE, SIGHTED, desk, open_to, person
from histograde.reviewing.slide_screen import chosen, onward, render_slide, save_answer, stage_of
from histograde.reviewing.worklist import VIEWS, Page, Query, Queue

blueprint = Blueprint("triage", __name__)


@blueprint.get("/")
@open_to(*EVERYONE)
def home() -> Response | str:
    return redirect(url_for("blind.slides")) if person().role == "reader" else _worklist()


def _worklist() -> str:
    study, worklist, query = desk().study, desk().worklist, Query.of(request.args)
    standings = study.standings()
    listed = [*filter(worklist.filter(query), worklist.order(query))]
    totals = worklist.counts(study.slides)
    is_narrowed = query.grade or query.search
    return render_template(
        "worklist.html",
        study=study,
        standings=standings,
        query=query,
        views=VIEWS,
        page=Page.of(listed, request.args.get("page", 1, int)),
        counts=worklist.counts(filter(worklist.filter(replace(query, view="all")), study.slides))
        if is_narrowed
        else totals,
        needed=totals["all"] - totals["accepted"],
        left=totals["todo"],
        first=next((n for n, each in study.slides.items() if VIEWS["todo"][1](each, standings[n])), None),
        has_patients=worklist.has_patients,
    )


@blueprint.get("/slides/<int:number>")
@open_to(*SIGHTED)
def slide(number: int) -> str:
    study, query, stage = desk().study, Query.of(request.args), stage_of(number)
    graded, standing = study.slides[number], study.standings()[number]
    own = standing.deciding[0] if standing.state == "settled" else standing.last_by(person().name)
    choice = None
    if reading := own or next(iter(standing.deciding), None):
        choice = chosen(reading.grade, reading.gleason_score)
    elif graded.grade and standing.state == "open" and not stage.problem:
        choice = chosen(graded.grade, graded.gleason_score)  # for Enter to confirm
    return render_slide(
        "triage.html",
        number,
        stage,
        _queue(number, query),
        "triage.home",
        query.arguments(),
        slide=graded,
        patient=study.patient(number),
        label=study.label(number),
        standing=standing,
        tiles=desk().shelf.evidence(number),
        choice=choice,
        note=own.note if own else "",
    )


@blueprint.post("/slides/<int:number>")
@open_to(*SIGHTED)
def save(number: int) -> dict[str, str]:
    query = Query.of(request.args)
    queue = _queue(number, query)  # before saving moves the slide in its list
    standings = desk().study.standings()
    was_open = standings[number].state == "open"
    save_answer(number, "review")
    # Someone who is going through reviewed slides again takes them all in turn.
    following = queue.next(lambda each: standings[each].state == "open") if was_open else next(iter(queue.after), None)
    return onward("triage.slide", "triage.home", following, query.arguments())


def _queue(number: int, query: Query) -> Queue:
    return Queue.around(number, desk().worklist.order(query), desk().worklist.filter(query))
