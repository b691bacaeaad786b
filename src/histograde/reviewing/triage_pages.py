"""Serve the worklist, and the page of a slide with the model's evidence."""

from dataclasses import replace

from flask import Blueprint, redirect, render_template, request, url_for
from werkzeug import Response

from histograde.reviewing.access import ALL_ROLES, UNBLINDED, allow_roles, current_person, services
from histograde.reviewing.slide_page import choice_value, next_page, render_slide, save_answer, viewer_for
from histograde.reviewing.worklist import VIEWS, ListPage, ListPosition, WorklistQuery

blueprint = Blueprint("triage", __name__)


@blueprint.get("/")
@allow_roles(*ALL_ROLES)
def home() -> Response | str:
    return redirect(url_for("blind.slides")) if current_person().role == "reader" else _worklist()


def _worklist() -> str:
    study, worklist, query = services().study, services().worklist, WorklistQuery.of(request.args)
    statuses = study.statuses()
    listed = [*filter(worklist.filter(query), worklist.order(query))]
    totals = worklist.counts(study.slides)
    matching = filter(worklist.filter(replace(query, view="all")), study.slides)
    return render_template(
        "worklist.html",
        study=study,
        statuses=statuses,
        query=query,
        views=VIEWS,
        page=ListPage.of(listed, request.args.get("page", 1, int)),
        counts=worklist.counts(matching) if query.grade or query.search else totals,
        needed=totals["all"] - totals["accepted"],
        left=totals["todo"],
        first=next((n for n, each in study.slides.items() if VIEWS["todo"][1](each, statuses[n])), None),
        has_patients=worklist.has_patients,
    )


@blueprint.get("/slides/<int:number>")
@allow_roles(*UNBLINDED)
def slide(number: int) -> str:
    study, query, viewer = services().study, WorklistQuery.of(request.args), viewer_for(number)
    graded, status = study.slides[number], study.statuses()[number]
    own = status.deciding[0] if status.state == "settled" else status.last_by(current_person().name)
    choice = None
    if reading := own or next(iter(status.deciding), None):
        choice = choice_value(reading.grade, reading.gleason_score)
    elif graded.grade and status.state == "open" and not viewer.problem:
        choice = choice_value(graded.grade, graded.gleason_score)  # for Enter to confirm
    return render_slide(
        "triage.html",
        number,
        viewer,
        _position(number, query),
        "triage.home",
        query.arguments(),
        slide=graded,
        patient=study.patient(number),
        label=study.label(number),
        status=status,
        tiles=services().cache.evidence(number),
        choice=choice,
        note=own.note if own else "",
    )


@blueprint.post("/slides/<int:number>")
@allow_roles(*UNBLINDED)
def save(number: int) -> dict[str, str]:
    query = WorklistQuery.of(request.args)
    position = _position(number, query)  # before saving moves the slide in its list
    statuses = services().study.statuses()
    was_open = statuses[number].state == "open"
    save_answer(number, "review")
    # Someone who is going through reviewed slides again takes them all in turn.
    following = position.next(lambda n: statuses[n].state == "open") if was_open else next(iter(position.after), None)
    return next_page("triage.slide", "triage.home", following, query.arguments())


def _position(number: int, query: WorklistQuery) -> ListPosition:
    return ListPosition.around(number, services().worklist.order(query), services().worklist.filter(query))
