"""Serve the list of cases, and each case's page with its slides, its grade and its sign-out.

A case's address holds the number of any of its slides, which keeps patient ids out of histories and logs.
"""

from collections import Counter

from flask import Blueprint, abort, render_template, request

from histograde.reviewing.access import UNBLINDED, allow_roles, current_person, live_run, services
from histograde.reviewing.cases import CaseStatus, case_statuses, sign_out_case, take_back_sign_out
from histograde.reviewing.worklist import ListPage

blueprint = Blueprint("cases", __name__, url_prefix="/cases")

_STATE_ORDER = ("changed since sign-out", "to review", "ready to sign out", "signed out")


@blueprint.get("")
@allow_roles(*UNBLINDED)
def cases() -> str:
    study, search = services().study, request.args.get("search", "")
    every = sorted(case_statuses(study, study.cases), key=lambda case: _STATE_ORDER.index(case.state))
    listed = {case.slides[0].number: case for case in every if search.strip().casefold() in case.patient_id.casefold()}
    return render_template(
        "case_list.html",
        cases=listed,
        page=ListPage.of(list(listed), request.args.get("page", 1, int)),
        states=Counter(case.state for case in every),
        search=search,
    )


@blueprint.get("/<int:number>")
@allow_roles(*UNBLINDED)
def case(number: int) -> str:
    study, shown = services().study, _case_of(number)
    return render_template(
        "case.html",
        number=number,
        case=shown,
        study=study,
        statuses=study.statuses(),
        history=[each for each in study.db.sign_outs() if each.patient_id == shown.patient_id],
    )


@blueprint.post("/<int:number>/sign-out")
@allow_roles(*UNBLINDED)
def sign_out(number: int) -> dict[str, str]:
    note, slide_grades = request.form.get("note", ""), request.form.get("slide_grades", "")
    sign_out_case(services().study, _case_of(number), current_person(), note, slide_grades)
    live_run().update_cases()
    return {"message": "The case is signed out."}


@blueprint.post("/<int:number>/withdraw")
@allow_roles(*UNBLINDED)
def withdraw(number: int) -> dict[str, str]:
    take_back_sign_out(services().study, _case_of(number), current_person())
    live_run().update_cases()
    return {"message": "The sign-out is taken back."}


def _case_of(number: int) -> CaseStatus:
    study = services().study
    patient = study.patient(number) or abort(404, "This slide has no patient, so it belongs to no case.")
    return case_statuses(study, [patient])[0]
