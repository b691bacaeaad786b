"""Run a function on many items: in this process, in local processes, or on a Dask cluster."""

import pickle
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, closing, suppress
from itertools import islice
from typing import Any, TypeVar

from histograde.execution.errors import HistogradeError
from histograde.execution.parallel import CORES_VARIABLE, usable_cores
from histograde.execution.processes import Environment, WorkerLost, WorkerPool
from histograde.execution.progress import log

Item = TypeVar("Item")
Result = TypeVar("Result")

_TRIES = 3
_SECONDS_BEFORE_WORKERS = 0.5  # work that ends sooner starts no process
_installed: dict[str, Any] = {}  # in a worker process, the function that it was sent


def run_all(
    function: Callable[[Item], Result],
    items: Iterable[Item],
    *,
    workers: int | Sequence[Environment] = 1,
    cluster: str | None = None,
    if_lost: Callable[[Item], Result] | None = None,
) -> Generator[tuple[Item, Result], None, None]:
    """Yield each item with its result, as it finishes. An error that `function` raises is raised here.

    `function` goes to each worker once and stays for the run, so bind large arguments to it with `functools.partial`.
    It must be picklable, and safe to repeat: the item of a worker that dies goes to another. An item that kills one
    worker after another gets `if_lost` as its result, or without that ends the run.

    `workers` is a number of local processes, 1 being this one, or the environment variables of each. They divide the
    cores between them. `cluster`, the address of a Dask scheduler, overrules it. `items` is drawn on as workers need.
    """
    if cluster is not None:
        from histograde.execution.cluster import run_on_cluster

        finished = run_on_cluster(function, items, cluster)
    elif workers == 1:
        finished = ((item, function(item)) for item in items)
    else:
        finished = _run_on_processes(function, items, [{}] * workers if isinstance(workers, int) else workers)
    with closing(finished):
        for item, result in finished:
            if not isinstance(result, WorkerLost):
                yield item, result
            elif if_lost is not None:
                yield item, if_lost(item)
            else:
                raise HistogradeError(
                    "One task killed each worker that tried it, as happens when memory runs out. Give the workers "
                    "more, and run the same command again: finished work is kept."
                )


def run_shared(
    function: Callable[[Item], Result], items: Sequence[Item], workers: int
) -> Generator[Result, None, None]:
    """Yield each item's result, in order. This process starts on them at once, and `workers` others join from the end.

    So no item waits for a process to start. An item that fails on a worker, for any reason, is run again here.
    """
    if not workers:
        yield from map(function, items)
        return
    waiting, finished = deque(range(len(items))), threading.Event()
    results: list[Future[Result]] = [Future() for _ in items]
    pool = WorkerPool([{}] * workers)

    def work() -> None:
        if finished.wait(_SECONDS_BEFORE_WORKERS) or not waiting:
            return
        number = None
        try:
            with pool.lend() as worker:
                worker.call(_install, pickle.dumps(function))
                while waiting:
                    number = waiting.pop()
                    results[number].set_result(worker.call(_apply, items[number]))
        except Exception:
            log.debug("A worker stopped.", exc_info=True)
        finally:
            if number is not None:
                results[number].cancel()  # which leaves a finished one as it is

    with (
        ThreadPoolExecutor(workers, thread_name_prefix="histograde-worker") as threads,
        closing(pool),
        ExitStack() as stack,
    ):
        stack.callback(finished.set)
        for _ in range(workers):
            threads.submit(work)
        for item, result in zip(items, results, strict=True):
            with suppress(IndexError):  # the workers have taken all the rest
                results[waiting.popleft()].cancel()
            with suppress(CancelledError):
                result.exception()  # which waits for its worker
            yield function(item) if result.cancelled() else result.result()


def _run_on_processes(
    function: Callable[[Item], Result], items: Iterable[Item], environments: Sequence[Environment]
) -> Generator[tuple[Item, Result | WorkerLost], None, None]:
    cores = str(max(usable_cores() // len(environments), 1))
    pool = WorkerPool([{CORES_VARIABLE: cores, "OMP_NUM_THREADS": cores, **each} for each in environments])
    payload, stream = pickle.dumps(function), iter(items)

    def attempt(item: Item) -> Result | WorkerLost:
        with pool.lend() as worker:
            for _ in range(_TRIES):
                with suppress(WorkerLost):
                    if not worker.has_answered:
                        worker.call(_install, payload)
                    return worker.call(_apply, item)
        return WorkerLost()

    pending: dict[Future[Result | WorkerLost], Item] = {}
    with ThreadPoolExecutor(len(environments), thread_name_prefix="histograde-worker") as threads, closing(pool):
        while True:
            pending |= {
                threads.submit(attempt, item): item for item in islice(stream, len(environments) + 1 - len(pending))
            }
            if not pending:
                return
            for future in wait(pending, return_when=FIRST_COMPLETED).done:
                yield pending.pop(future), future.result()


def _install(payload: bytes) -> None:
    _installed["function"] = pickle.loads(payload)


def _apply(item: Any) -> Any:
    return _installed["function"](item)
