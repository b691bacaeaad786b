"""Work spread over this machine's cores."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Executor, Future
from functools import cache
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


@cache
def usable_cores() -> int:
    """The cores that this process may use, given its affinity and its container's quota."""
    from joblib import cpu_count

    return cpu_count()


def ordered_map(
    executor: Executor, function: Callable[[Item], Result], items: Iterable[Item], ahead: int
) -> Generator[Result, None, None]:
    """Like `Executor.map`, but never more than `ahead` items in front of the consumer, so memory is bounded."""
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
