"""A real Dask scheduler, and two worker processes, on loopback."""

import importlib
import os
import shutil
import subprocess
import sys
import threading
from contextlib import ExitStack
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
from execution import errands
from features.made import GRADES, TILE_UM, timeless, write_cohort

import histograde
from histograde import HistogradeError
from histograde.execution.executor import run_all
from histograde.execution.processes import WorkerLost
from histograde.features import workers as embedding_workers
from histograde.features.store import read_bag

distributed = pytest.importorskip("distributed")
on_cluster = importlib.import_module("histograde.execution.cluster")


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """The workers have a working folder of their own, as they would on another machine."""
    elsewhere = tmp_path_factory.mktemp("elsewhere")
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "HISTOGRADE_CORES": "1"}
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    with ExitStack() as stack:
        scheduler = stack.enter_context(distributed.LocalCluster(n_workers=0, processes=True, **options))
        address, workers = scheduler.scheduler_address, {}
        for _ in range(2):
            words = "-m", "distributed.cli.dask_worker", address, "--host", "127.0.0.1", "--nthreads", "1"
            more = "--no-nanny", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"
            worker = stack.enter_context(
                subprocess.Popen([sys.executable, *words, *more], cwd=elsewhere, env=environment)
            )
            stack.callback(worker.kill)
            workers[worker.pid] = worker
        scheduler.wait_for_workers(2, timeout=120)
        yield address, workers


def test_each_worker_is_sent_the_function_once_and_refusals_come_back(cluster):
    results = dict(run_all(errands.Counter(), range(12), cluster=cluster[0]))
    assert {item: result[2] for item, result in results.items()} == {n: n * n for n in range(12)}
    calls = {pid: max(c for p, c, _ in results.values() if p == pid) for pid, _, _ in results.values()}
    assert calls.keys() == cluster[1].keys() and sum(calls.values()) == 12
    with pytest.raises(HistogradeError, match="No tea"):
        list(run_all(errands.refuse, ["tea"], cluster=cluster[0]))


def test_results_equal_the_local_ones_though_a_worker_is_killed(cluster, tiny_encoder, tmp_path, monkeypatch):
    address, workers = cluster
    monkeypatch.chdir(tmp_path)
    slides, labels = write_cohort(tmp_path)
    (slides / "broken.svs").write_bytes(b"not a slide")
    embed = partial(histograde.embed, encoder=tiny_encoder, tile_um=TILE_UM, device="cpu")
    local = embed("slides", out="local")
    histograde.train("local", labels, grades=GRADES, method="linear", folds=3, out="grader")
    graded = histograde.grade("grader", "slides", out="graded here", device="cpu")

    # When the first bag arrives, both workers have more to do.
    wait_for, victim = embedding_workers._wait_for, next(iter(workers.values()))
    monkeypatch.setattr(embedding_workers, "_wait_for", lambda path: (victim.kill(), wait_for(path)))
    shutil.copytree("slides", "copies")
    remote = embed("copies", out="remote", cluster=address)
    assert victim.wait(10) != 0
    assert remote.table.read_text() == local.table.read_text() and remote.failed.keys() == {"broken"}
    for name, path in local.files.items():
        np.testing.assert_allclose(read_bag(remote.files[name]).features, read_bag(path).features, atol=1e-5)

    far = histograde.grade("grader", "copies", out="graded there", device="cpu", cluster=address)
    far_rows, near_rows = ({row["slide_id"]: row for row in timeless(result.rows)} for result in (far, graded))
    assert far_rows == {name: pytest.approx(row, abs=1e-3) for name, row in near_rows.items()}
    pictures = [
        {path.name for path in (tmp_path / out / "thumbnails").iterdir()} for out in ("graded here", "graded there")
    ]
    assert pictures[0] == pictures[1] and len(pictures[0]) == 12


def test_a_run_says_when_the_workers_fall_to_none_and_when_one_is_back(monkeypatch):
    counts, said, finished = iter([2, 0, 0, 1]), [], threading.Event()

    def nthreads():
        count = next(counts, None)
        return range(finished.set() or 1 if count is None else count)

    monkeypatch.setattr(on_cluster, "_SECONDS_BETWEEN_COUNTS", 0)
    monkeypatch.setattr(
        on_cluster, "log", SimpleNamespace(**dict.fromkeys(["info", "warning"], lambda text, *_: said.append(text)))
    )
    with on_cluster._telling_of_no_workers(SimpleNamespace(nthreads=nthreads), "here"):
        assert finished.wait(60)
    assert len(said) == 2 and "no workers" in said[0] and "Going on" in said[1]


def test_workers_that_cannot_see_the_cache_are_refused(tmp_path):
    with pytest.raises(HistogradeError, match="HISTOGRADE_CACHE"):
        embedding_workers._choose_precision("cpu", "auto", tmp_path / "not on this machine")


@pytest.mark.parametrize("address", ["", "slurm", "tcp://127.0.0.1:port", "http://127.0.0.1:8787/status"])
def test_what_is_no_address_is_refused_at_once(address):
    with pytest.raises(HistogradeError, match="no address of a Dask scheduler"):
        list(run_all(abs, [1], cluster=address))


def test_an_item_that_was_only_queued_behind_a_killer_is_not_lost(cluster, monkeypatch):
    run = on_cluster._run

    def blaming(client, plugin, items):
        for item, result in run(client, plugin, items):
            yield item, WorkerLost() if item == -1 or (item == -2 and len(items) > 1) else result

    monkeypatch.setattr(on_cluster, "_run", blaming)
    results = run_all(abs, [-1, -2, -3], cluster=cluster[0], if_lost=lambda item: None)
    assert dict(results) == {-1: None, -2: 2, -3: 3}
