"""Calls made in other processes, where a crash or a hang costs that call alone.

`multiprocessing` would not do: it runs the user's script again in each child, and a Dask worker may not use it.
"""

import os
import pickle
import subprocess
import sys
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from queue import LifoQueue
from typing import Any, TypeVar

Result = TypeVar("Result")
Environment = Mapping[str, str]

ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "OPENCV_FOR_THREADS_NUM"), "1")

_PIPE_BYTES = 1 << 20
_spares: list["Worker"] = []


class WorkerLost(Exception):
    """The process died, or was killed for taking too long."""

    def __init__(self, hung: bool = False) -> None:
        super().__init__(hung)
        self.hung = hung


class Worker:
    """One process, started when it is first needed, and again after it has died."""

    def __init__(self, environment: Environment) -> None:
        self.environment = environment
        self.has_answered = False  # since the process that it now has was started
        self._process: subprocess.Popen[bytes] | None = None
        self._end: Callable[[], object] = lambda: None
        self._closed = False

    def call(self, function: Callable[..., Result], *arguments: Any, patience: float | None = None) -> Result:
        """What `function` returns or raises there. After `patience` seconds the process is killed."""
        request = pickle.dumps((Path.cwd(), function, arguments))
        process = self._process or self.start()
        assert process.stdin and process.stdout
        hung = threading.Event()

        def give_up() -> None:
            hung.set()
            process.kill()

        timer = threading.Timer(patience or threading.TIMEOUT_MAX, give_up)
        timer.daemon = True
        timer.start()
        try:
            if self._closed:
                raise EOFError
            pickle.dump(request, process.stdin)
            process.stdin.flush()
            returned, value = pickle.load(process.stdout)
        except (EOFError, OSError, ValueError, pickle.UnpicklingError) as error:
            self.stop()
            raise WorkerLost(hung.is_set()) from error
        except BaseException:  # its answer would otherwise be taken for the next call's
            self.stop()
            raise
        finally:
            timer.cancel()
        self.has_answered = True
        if not returned:
            raise value
        return value

    def stop(self) -> None:
        """End the process. The next call gets a new one."""
        self._process, self.has_answered = None, False
        self._end()

    def close(self) -> None:
        """End it for good, and with it a call that another thread is waiting on."""
        self._closed = True
        self.stop()

    def start(self, *modules: str) -> "subprocess.Popen[bytes]":
        """The process imports `modules` while it waits for its first call."""
        if self._closed:
            raise WorkerLost
        self._process = process = subprocess.Popen(
            [sys.executable, "-P", "-m", "histograde.execution.child", *modules],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), **self.environment},
            process_group=0,  # Ctrl-C is for the parent, whose end ends the child
        )
        self._end = weakref.finalize(self, _end, process)
        if sys.platform == "linux":
            import fcntl

            assert process.stdout
            with suppress(OSError):  # a user may have only so many large pipes
                fcntl.fcntl(process.stdout, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
        return process


def _end(process: "subprocess.Popen[bytes]") -> None:
    process.kill()
    with suppress(OSError), process:  # which closes its pipes and waits for it
        pass


def start_spare(environment: Environment, module: str) -> None:
    """Start a worker for the next `Workers` of this environment, so that it loads while the caller itself does."""
    if not _spares:
        _spares.append(worker := Worker(environment))
        worker.start(module)


class Workers:
    """Workers for several threads to share. The one used last is lent first, so no more start than are needed."""

    def __init__(self, environments: Sequence[Environment]) -> None:
        self._all = [Worker(environment) for environment in environments]
        if _spares and _spares[0].environment == environments[0]:
            self._all[0] = _spares.pop()
        self._idle: LifoQueue[Worker] = LifoQueue()
        for worker in reversed(self._all):
            self._idle.put(worker)

    @contextmanager
    def lend(self) -> Iterator[Worker]:
        worker = self._idle.get()
        try:
            yield worker
        finally:
            self._idle.put(worker)

    def close(self) -> None:
        for worker in self._all:
            worker.close()
