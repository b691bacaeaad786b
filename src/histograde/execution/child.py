"""The program of a worker process: it answers calls that arrive on standard input, until its parent has gone."""

import os
import pickle
import sys
import threading
import traceback
from importlib import import_module
from queue import SimpleQueue
from typing import BinaryIO


def _listen(source: BinaryIO, calls: SimpleQueue[bytes]) -> None:
    """On a thread of its own, so that even a worker whose call hangs does not outlive its parent."""
    try:
        while True:
            calls.put(pickle.load(source))
    finally:
        os._exit(0)


def _answer(call: bytes) -> tuple[bool, object]:
    try:
        folder, function, arguments = pickle.loads(call)
        os.chdir(folder)
        return True, function(*arguments)
    except Exception as error:
        trace = traceback.format_exc()
        try:
            error.add_note(trace)
            return False, pickle.loads(pickle.dumps(error))
        except Exception:  # not every exception survives pickling
            return False, RuntimeError(trace)


def main() -> None:
    # Whatever a library prints must not mix with the answers.
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    calls: SimpleQueue[bytes] = SimpleQueue()
    threading.Thread(target=_listen, args=(os.fdopen(os.dup(sys.stdin.fileno()), "rb"), calls), daemon=True).start()
    for module in sys.argv[1:]:
        import_module(module)
    while True:
        answer = _answer(calls.get())
        try:
            pickle.dump(answer, answers, protocol=5)
            answers.flush()
        except BrokenPipeError:
            os._exit(0)


if __name__ == "__main__":
    main()
