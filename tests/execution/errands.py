"""Functions for worker processes, which must be able to import them."""

import os
import signal
import time
from pathlib import Path

from histograde.execution.errors import HistogradeError
from histograde.execution.parallel import usable_cores


class Counter:
    """Counts its calls, which shows whether a worker kept it or was sent a new one."""

    calls = 0

    def __call__(self, item):
        self.calls += 1
        time.sleep(0.05)
        return os.getpid(), self.calls, item * item


def die_on_three(item):
    if item == 3:
        os.kill(os.getpid(), signal.SIGKILL)
    return item


def die_once(marker: Path, item):
    if not marker.exists():
        marker.touch()
        os.kill(os.getpid(), signal.SIGKILL)
    return item


class _FatalToPickle:
    def __reduce__(self):
        os.kill(os.getpid(), signal.SIGKILL)


def die_while_answering():
    return bytes(10_000_000), _FatalToPickle()


def refuse(item):
    raise HistogradeError(f"No {item}.")


def surroundings(item):
    print("a library's chatter")
    return os.environ.get("COLOUR"), usable_cores()


def once_a_worker_has_joined(marker: Path, parent: int, on_worker, item):
    """The parent waits until a worker has taken an item, which then meets the fate `on_worker`."""
    if os.getpid() != parent:
        marker.touch()
        on_worker(item)
    while not marker.exists():
        time.sleep(0.02)
    return item, os.getpid() == parent
