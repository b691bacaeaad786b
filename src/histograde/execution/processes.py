"""Call functions in worker processes, so that a crash or a hang fails one call alone.

loky starts the processes, the same way on every platform and without running the user's script again. Its executor
is not used: that waits for ever on a worker which dies while it sends a result, and its workers outlive their parent.
"""

import atexit
import gc
import multiprocessing
import os
import pickle
import signal
import socket
import sys
import threading
import traceback
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from importlib import import_module
from pathlib import Path
from queue import LifoQueue, SimpleQueue
from typing import Any, TypeVar

Result = TypeVar("Result")
Environment = Mapping[str, str]

ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "OPENCV_FOR_THREADS_NUM"), "1")

_KILL = getattr(signal, "SIGKILL", signal.SIGTERM)  # on Windows, SIGTERM cannot be caught either
_OBJECTS_BETWEEN_COLLECTIONS = 50_000
_spares: list["Worker"] = []


class WorkerLost(Exception):
    """The worker process died, or was killed for taking too long."""

    def __init__(self, hung: bool = False) -> None:
        super().__init__(hung)
        self.hung = hung


class Worker:
    """A Worker runs calls in one process, which it starts when first needed and again after it has died."""

    def __init__(self, environment: Environment) -> None:
        self.environment = environment
        self.has_answered = False  # since its current process was started
        self._connection: socket.socket | None = None
        self._kill: Callable[[], object] = lambda: None
        self._closed = False

    @property
    def is_unstarted(self) -> bool:
        return self._connection is None and not self._closed

    def call(self, function: Callable[..., Result], *arguments: Any, timeout: float | None = None) -> Result:
        """Return or raise what `function` does in the process, which is killed after `timeout` seconds."""
        request = pickle.dumps((Path.cwd(), function, arguments))
        connection = self._connection or self.start()
        try:
            if self._closed:
                raise WorkerLost
            connection.settimeout(timeout)
            connection.sendall(pickle.dumps(request))
            with connection.makefile("rb") as answers:  # which reads pixels straight into their array
                returned, value = pickle.load(answers)
        except BaseException as error:
            self.stop()  # its answer would otherwise be taken for the next call's
            if isinstance(error, EOFError | OSError | pickle.UnpicklingError):
                raise WorkerLost(hung=isinstance(error, TimeoutError)) from error
            raise
        self.has_answered = True
        if not returned:
            raise value
        return value

    def stop(self) -> None:
        """Kill the process. The next call starts a new one."""
        self._connection, self.has_answered = None, False
        self._kill()

    def close(self) -> None:
        """Kill the process for good, which also ends a call that another thread is waiting on."""
        self._closed = True
        self.stop()

    def start(self, *modules: str) -> socket.socket:
        """Start the process, which imports `modules` while it waits for its first call."""
        from loky.backend import get_context

        if self._closed:
            raise WorkerLost
        # A daemon, such as a Dask worker under its nanny, may not have children lest they outlive it. Ours do not.
        multiprocessing.current_process().daemon = False
        environment = {"PYTHONPATH": os.pathsep.join(sys.path), "PYTHONSAFEPATH": "1", **self.environment}
        ours, theirs = socket.socketpair()
        with theirs:
            process = get_context("loky").Process(target=_serve, args=(theirs, modules), env=environment, daemon=True)
            process.start()
        self._connection, self._kill = ours, weakref.finalize(self, _kill, process, ours)
        return ours


def collect_garbage_rarely() -> None:
    """Spare a process the searches for cycles among the objects that its imports make, as they come and at its exit."""
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)


def _kill(process: Any, connection: socket.socket) -> None:
    if process.is_alive():
        with suppress(OSError):
            os.kill(process.pid, _KILL)
    process.join()
    connection.close()


def _serve(connection: socket.socket, modules: Sequence[str]) -> None:
    """Answer calls in the worker process until its parent has gone."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent
    os.dup2(2, 1)  # what a library prints is a message, not the command's output
    collect_garbage_rarely()
    connection.settimeout(None)
    requests: SimpleQueue[bytes] = SimpleQueue()

    def listen() -> None:
        with suppress(EOFError, OSError, pickle.UnpicklingError), connection.makefile("rb") as stream:
            while True:
                requests.put(pickle.load(stream))
        os._exit(0)

    # On a thread of its own, so that even a worker whose call hangs notices that its parent has gone.
    threading.Thread(target=listen, daemon=True).start()
    for module in modules:
        import_module(module)
    with suppress(OSError), connection.makefile("wb") as answers:
        while True:
            pickle.dump(_answer(requests.get()), answers, protocol=5)
            answers.flush()


def _answer(request: bytes) -> tuple[bool, object]:
    try:
        folder, function, arguments = pickle.loads(request)
        os.chdir(folder)
        return True, function(*arguments)
    except Exception as error:
        trace = traceback.format_exc()
        try:
            error.add_note(trace)
            return False, pickle.loads(pickle.dumps(error))
        except Exception:  # not every exception survives pickling
            return False, RuntimeError(trace)


def start_spare(environment: Environment, module: str) -> None:
    """Start a worker for the next pool that needs one like it. It imports `module` while the caller loads."""
    if not _spares:
        _spares.append(worker := Worker(environment))
        worker.start(module)


class WorkerPool:
    """A WorkerPool lends workers to threads. The one used last is lent first, so no more start than are needed."""

    def __init__(self, environments: Sequence[Environment]) -> None:
        self._all = [Worker(environment) for environment in environments]
        self._idle: LifoQueue[Worker] = LifoQueue()
        for worker in reversed(self._all):
            self._idle.put(worker)

    @contextmanager
    def lend(self) -> Iterator[Worker]:
        worker = self._idle.get()
        with suppress(IndexError):  # there is no spare
            if worker.is_unstarted and _spares[-1].environment == worker.environment:
                self._all.append(worker := _spares.pop())
        try:
            yield worker
        finally:
            self._idle.put(worker)

    def close(self) -> None:
        for worker in self._all:
            worker.close()
