"""Who is asking, and what they may see. The token in the address says both."""

import hmac
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from flask import abort, current_app, g, request

from histograde.reviewing.shelf import Shelf
from histograde.reviewing.store import Person, Role
from histograde.reviewing.study import Study
from histograde.reviewing.worklist import Worklist

View = TypeVar("View", bound=Callable[..., Any])

SIGHTED: tuple[Role, ...] = ("coordinator", "reviewer")
EVERYONE: tuple[Role, ...] = (*SIGHTED, "reader")


@dataclass(frozen=True)
class Desk:
    """What every request works with."""

    study: Study
    shelf: Shelf
    worklist: Worklist


def desk() -> Desk:
    return current_app.extensions["histograde"]


def person() -> Person:
    return g.person


def open_to(*roles: Role) -> Callable[[View], View]:
    """A route without this is open to nobody."""

    def mark(view: View) -> View:
        vars(view)["roles"] = roles
        return view

    return mark


def admit() -> None:
    """Runs before every request, even one for a script or for a route that does not exist."""
    study, token = desk().study, request.args.get("token", "").encode()
    people = [each for each in study.store.people() if each.token and hmac.compare_digest(each.token.encode(), token)]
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
