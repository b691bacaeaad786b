"""Identify the person behind a request by the token in its address, and check what their role may see."""

import hmac
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from flask import abort, current_app, g, request

from histograde.reviewing.database import Person, Role
from histograde.reviewing.slide_cache import OpenSlideCache
from histograde.reviewing.study import ReviewStudy
from histograde.reviewing.worklist import Worklist

View = TypeVar("View", bound=Callable[..., Any])

UNBLINDED: tuple[Role, ...] = ("coordinator", "reviewer")
ALL_ROLES: tuple[Role, ...] = (*UNBLINDED, "reader")


@dataclass(frozen=True)
class ReviewServices:
    """A ReviewServices holds the objects that all requests share."""

    study: ReviewStudy
    cache: OpenSlideCache
    worklist: Worklist


def services() -> ReviewServices:
    return current_app.extensions["histograde"]


def current_person() -> Person:
    return g.person


def allow_roles(*roles: Role) -> Callable[[View], View]:
    """Mark a route as open to these roles. A route without this mark is open to nobody."""

    def mark(view: View) -> View:
        vars(view)["roles"] = roles
        return view

    return mark


def check_access() -> None:
    """Refuse a request without a valid token and role, even one for a script or for a route that does not exist."""
    study, token = services().study, request.args.get("token", "").encode()
    people = [each for each in study.db.people() if each.token and hmac.compare_digest(each.token.encode(), token)]
    if not people:
        abort(401, "This link is incomplete, or has been withdrawn. Open the whole link that you were given.")
    g.person = people[0]
    if request.endpoint in (None, "static"):
        return
    if g.person.role not in getattr(current_app.view_functions[request.endpoint or ""], "roles", ()):
        abort(403, "Your link does not open this page.")
    if study.is_stale():
        abort(503, "These slides have been graded again. Start `histograde review` again: every saved reading is kept.")
    if (number := (request.view_args or {}).get("number")) is not None and number not in study.slides:
        abort(404, "This run has no such slide.")
