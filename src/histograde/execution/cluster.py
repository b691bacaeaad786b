"""Run tasks on a Dask cluster. Callers go through `executor.run_all`."""

import pickle
import re
import threading
import uuid
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any, TypeVar

from histograde.execution.errors import HistogradeError
from histograde.execution.processes import WorkerLost
from histograde.execution.progress import log

try:
    import distributed
except ImportError as error:
    raise HistogradeError("--cluster needs Dask. Install histograde with its `cluster` extra.") from error

Item = TypeVar("Item")
Result = TypeVar("Result")

_CONNECT_SECONDS = 15
_SECONDS_BETWEEN_COUNTS = 2.0
_COUNTS_BETWEEN_REMINDERS = 150
_MAX_PENDING = 10_000  # enough for any cluster to stay busy, and few enough for its scheduler


class _FunctionPlugin(distributed.WorkerPlugin):
    """A plugin holds the function to run. Dask gives it to every worker, even those that join later."""

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self._payload = pickle.dumps(function)

    def setup(self, worker: object) -> None:
        self._lock = threading.Lock()

    @cached_property
    def _function(self) -> Callable[[Any], Any]:
        return pickle.loads(self._payload)

    def apply(self, item: Any) -> Any:
        with self._lock:  # one call uses all of a worker's cores, however many threads Dask gave it
            return self._function(item)


def _apply(plugin: str, item: bytes) -> Any:
    function = distributed.get_worker().plugins[plugin]
    assert isinstance(function, _FunctionPlugin)
    return function.apply(pickle.loads(item))


def run_on_cluster(
    function: Callable[[Item], Result], items: Iterable[Item], address: str
) -> Generator[tuple[Item, Result | WorkerLost], None, None]:
    name, lost = f"histograde-{uuid.uuid4().hex}", []
    with _connect(address) as client, _telling_of_no_workers(client, address):
        client.register_plugin(_FunctionPlugin(function), name)
        try:
            for item, result in _run(client, name, items):
                if isinstance(result, WorkerLost):
                    lost.append(item)
                else:
                    yield item, result
            # Dask also blames the tasks that were only waiting on a worker that died. Alone, each answers for itself.
            for item in lost:
                yield from _run(client, name, [item]) if len(lost) > 1 else [(item, WorkerLost())]
        except distributed.client.FutureCancelledError as error:
            raise HistogradeError(
                f"The scheduler at {address} went away. Start it and run the same command again: finished work is kept."
            ) from error
        finally:
            if client.status == "running":
                with suppress(OSError):
                    client.unregister_worker_plugin(name)


@contextmanager
def _telling_of_no_workers(client: Any, address: str) -> Iterator[None]:
    """Say, from a thread of its own, when the cluster has no workers, and when it has some again."""
    ended = threading.Event()

    def count_workers() -> None:
        counts_without = 0
        with suppress(Exception):  # the run itself reports a scheduler that has gone
            while not ended.is_set():
                if workers := len(client.nthreads()):
                    if counts_without:
                        log.info("Going on. Workers at %s: %d.", address, workers)
                elif counts_without % _COUNTS_BETWEEN_REMINDERS == 0:
                    log.warning("The scheduler at %s has no workers. Waiting until one joins.", address)
                counts_without = 0 if workers else counts_without + 1
                ended.wait(_SECONDS_BETWEEN_COUNTS)

    threading.Thread(target=count_workers, name="histograde-workers", daemon=True).start()
    try:
        yield
    finally:
        ended.set()


def _run(client: Any, plugin: str, items: Iterable[Item]) -> Iterator[tuple[Item, Any]]:
    finished = distributed.as_completed(loop=client.loop)
    pending: dict[Any, Item] = {}

    def take() -> tuple[Item, Any]:
        item = pending.pop(future := next(finished))
        try:
            return item, future.result()
        except distributed.KilledWorker:
            return item, WorkerLost()

    try:
        for item in items:
            # As bytes, since Dask looks inside tuples and dataclasses for tasks of its own.
            future = client.submit(_apply, plugin, pickle.dumps(item), pure=False)
            pending[future] = item
            finished.add(future)
            while finished.has_ready() or len(pending) >= _MAX_PENDING:
                yield take()
        while pending:
            yield take()
    finally:
        if pending and client.status == "running":
            with suppress(OSError):
                client.cancel(list(pending))


def _connect(address: str) -> Any:
    cure = "Give the address that it printed, as tcp://HOST:PORT."
    if not re.fullmatch(r"((tcp|tls)://)?[\w.:\[\]-]+:\d{1,5}", address):
        raise HistogradeError(f"--cluster is {address!r}, which is no address of a Dask scheduler. {cure}")
    try:
        return distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise HistogradeError(f"No Dask scheduler answers at {address}. {cure}") from error
