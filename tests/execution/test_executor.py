import os
import subprocess
import sys
import time
from contextlib import closing
from functools import partial

import psutil
import pytest
from execution import errands

from histograde.execution import processes
from histograde.execution.errors import HistogradeError
from histograde.execution.executor import run_all, run_shared
from histograde.execution.parallel import prefetched, usable_cores
from histograde.execution.processes import Worker, WorkerLost, WorkerPool


def test_one_worker_is_this_process_and_draws_items_as_needed():
    items = iter(range(5))
    assert next(run_all(lambda item: (os.getpid(), item), items)) == (0, (os.getpid(), 0))
    assert next(items) == 1


def test_each_process_is_sent_the_function_once():
    results = dict(run_all(errands.Counter(), range(8), workers=2))
    assert {item: result[2] for item, result in results.items()} == {n: n * n for n in range(8)}
    calls = {pid: max(c for p, c, _ in results.values() if p == pid) for pid, _, _ in results.values()}
    assert len(calls) == 2 and sum(calls.values()) == 8
    assert not any(map(psutil.pid_exists, calls))


@pytest.mark.parametrize(
    ("on_worker", "is_redone"), [(str, False), (errands.refuse, True), (errands.die_on_three, True)]
)
def test_a_worker_joins_from_the_end_and_what_it_fails_is_done_here(tmp_path, on_worker, is_redone):
    function = partial(errands.once_a_worker_has_joined, tmp_path / "joined", os.getpid(), on_worker)
    results = list(run_shared(function, range(4), workers=1))
    assert [item for item, _ in results] == [0, 1, 2, 3]
    assert (results[0][1], results[3][1]) == (True, is_redone)


@pytest.mark.usefixtures("own_readers")
def test_a_spare_goes_to_the_first_pool_that_has_work():
    processes.start_spare({}, "colorsys")
    WorkerPool([{}]).close()
    with closing(WorkerPool([{}])) as pool, pool.lend() as worker:
        assert worker.call(eval, "'colorsys' in __import__('sys').modules")


def test_workers_divide_the_cores_and_get_their_own_variables():
    results = run_all(errands.surroundings, range(2), workers=[{"COLOUR": "red"}, {"COLOUR": "blue"}])
    share = max(usable_cores() // 2, 1)
    assert {result for _, result in results} == {("red", share), ("blue", share)}


def test_the_item_of_a_dead_worker_is_tried_again(tmp_path):
    results = run_all(partial(errands.die_once, tmp_path / "died"), range(3), workers=2)
    assert dict(results) == {0: 0, 1: 1, 2: 2}


def test_an_item_that_kills_every_worker_is_lost_alone():
    results = run_all(errands.die_on_three, range(5), workers=2, if_lost=lambda item: None)
    assert dict(results) == {0: 0, 1: 1, 2: 2, 3: None, 4: 4}
    with pytest.raises(HistogradeError, match="killed each worker"):
        list(run_all(errands.die_on_three, [3], workers=2))


def test_a_refusal_in_a_worker_is_raised_here():
    with pytest.raises(HistogradeError, match="No tea"):
        list(run_all(errands.refuse, ["tea"], workers=2))


def test_a_call_that_hangs_is_cut_off_and_the_next_one_works():
    with closing(Worker({})) as worker:
        with pytest.raises(WorkerLost) as lost:
            worker.call(time.sleep, 60, timeout=0.3)
        assert lost.value.hung
        assert worker.call(abs, -2) == 2


def test_a_busy_worker_ends_with_its_killed_parent():
    script = (
        "import os, time; from histograde.execution.processes import Worker\n"
        "worker = Worker({}); print(worker.call(os.getpid), flush=True); worker.call(time.sleep, 60)"
    )
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as parent:
        child = psutil.Process(int(parent.stdout.readline()))
        parent.kill()
    deadline = time.monotonic() + 20
    while child.is_running() and child.status() != psutil.STATUS_ZOMBIE:
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_a_worker_that_dies_while_it_answers_is_replaced():
    with closing(Worker({})) as worker:
        with pytest.raises(WorkerLost) as lost:
            worker.call(errands.die_while_answering, timeout=60)
        assert not lost.value.hung
        assert worker.call(abs, -2) == 2


UNGUARDED_SCRIPT = """
import multiprocessing, os, sys
from execution import errands
from histograde.execution.processes import Worker

print("ran")
multiprocessing.set_start_method("spawn")
multiprocessing.current_process().daemon = True  # as under Dask's nanny
worker = Worker({})
print(worker.call(errands.surroundings, None)[0], sys.stdin.read())
"""


def test_a_worker_neither_runs_the_script_again_nor_uses_its_standard_streams(tmp_path):
    (script := tmp_path / "script.py").write_text(UNGUARDED_SCRIPT)
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "COLOUR": "red"}
    output = subprocess.check_output([sys.executable, script], input="unread", text=True, env=environment)
    assert output.split() == ["ran", "red", "unread"]


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
def test_cores_follow_the_affinity():
    script = (
        "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])\n"
        "from histograde.execution.parallel import usable_cores; print(usable_cores())"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "1"


def test_drawing_ahead_is_bounded_and_closes_its_source():
    drawn = []

    def source():
        try:
            for number in range(100):
                drawn.append(number)
                yield number
        finally:
            drawn.append("closed")

    with prefetched(source(), 2) as numbers:
        assert [next(numbers), next(numbers)] == [0, 1]
    assert drawn[-1] == "closed" and len(drawn) <= 5
    with prefetched(source(), 3) as numbers:
        assert list(numbers) == list(range(100))
