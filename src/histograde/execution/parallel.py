"""Count this machine's cores, and run work ahead of its consumer on threads."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import TypeVar

from histograde.execution.errors import HistogradeError

Item = TypeVar("Item")
Result = TypeVar("Result")

CORES_VARIABLE = "HISTOGRADE_CORES"


@cache
def usable_cores() -> int:
    """Return the cores that this process may use: `HISTOGRADE_CORES`, or what its affinity and quota allow."""
    if setting := os.environ.get(CORES_VARIABLE):
        if not setting.isdecimal() or not int(setting):
            raise HistogradeError(f"{CORES_VARIABLE} is {setting!r}. Give a whole number of cores, or unset it.")
        return int(setting)
    from loky import cpu_count

    return cpu_count()


def ordered_map(
    executor: Executor, function: Callable[[Item], Result], items: Iterable[Item], ahead: int
) -> Generator[Result, None, None]:
    """Map in order like `Executor.map`, but at most `ahead` items before the consumer, so memory is bounded."""
    pending: deque[Future[Result]] = deque()
    try:
        for item in items:
            pending.append(executor.submit(function, item))
            if len(pending) > ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        # Work that has started may still be using the caller's open files.
        for future in [future for future in pending if not future.cancel()]:
            future.exception()


@contextmanager
def prefetched(items: Generator[Item, None, None], ahead: int) -> Iterator[Iterator[Item]]:
    """Run a generator on a thread of its own, from now on, and at most `ahead` items in front of the consumer."""
    with ThreadPoolExecutor(1, thread_name_prefix="histograde-ahead") as thread:

        def draw() -> Future[tuple[Item] | None]:
            return thread.submit(lambda: next(zip(items), None))

        def results() -> Iterator[Item]:
            while drawn := pending.popleft().result():
                pending.append(draw())
                yield drawn[0]

        pending = deque(draw() for _ in range(ahead))
        try:
            yield results()
        finally:
            for future in pending:
                future.cancel()
            thread.submit(items.close)
