"""Show progress and messages on standard error."""

import logging
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

log = logging.getLogger("histograde")

SECONDS_BETWEEN_LINES = 15.0
SECONDS_BETWEEN_REMINDERS = 60.0

Advance = Callable[[float], None]


@contextmanager
def progress(label: str, total: float) -> Iterator[Advance]:
    """Show work done and time left: as a bar in a terminal or notebook, else as an occasional log line."""
    if not (sys.stderr.isatty() or "ipykernel" in sys.modules):
        yield _progress_lines(label, total)
        return
    # Imported here so that neither --help nor a batch job waits for Rich.
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

    console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
    name = TextColumn("{task.description}", markup=False)
    columns = name, BarColumn(), TaskProgressColumn(), TimeRemainingColumn(), TextColumn("left")
    with Progress(*columns, console=console, transient=True, speed_estimate_period=300) as bar:
        task = bar.add_task(label, total=total)
        yield lambda amount: bar.advance(task, amount)


@contextmanager
def reminding(status: Callable[[], str]) -> Iterator[None]:
    """Log `status()` now and then, while waiting on workers whose own progress cannot be seen from here."""
    finished = threading.Event()

    def remind() -> None:
        while not finished.wait(SECONDS_BETWEEN_REMINDERS):
            log.info("%s", status())

    thread = threading.Thread(target=remind, daemon=True)
    thread.start()
    try:
        yield
    finally:
        finished.set()
        thread.join()


def _progress_lines(label: str, total: float) -> Advance:
    started = last_line = time.monotonic()
    done = 0.0

    def advance(amount: float) -> None:
        nonlocal done, last_line
        done += amount
        now = time.monotonic()
        if now - last_line >= SECONDS_BETWEEN_LINES and 0 < done < total:
            last_line = now
            left = timedelta(seconds=round((now - started) * (total - done) / done))
            log.info("%s: %.0f%%, about %s left", label, 100 * done / total, left)

    return advance
