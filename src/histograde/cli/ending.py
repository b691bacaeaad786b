"""How a command that worked on slides ends."""

from collections.abc import Mapping

from typer import Exit

from histograde.execution.progress import log

SOME_FAILED = 1
_MAX_LISTED = 10


def exit_if_any_failed(failed: Mapping[str, str]) -> None:
    for slide_id, reason in list(failed.items())[:_MAX_LISTED]:
        log.warning("%s failed. %s", slide_id, reason)
    if len(failed) > _MAX_LISTED:
        log.warning("%d more slides failed.", len(failed) - _MAX_LISTED)
    if failed:
        raise Exit(SOME_FAILED)
