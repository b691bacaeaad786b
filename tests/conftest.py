import os
import pickle
from functools import lru_cache
from pathlib import Path

import pytest

from histograde.execution import processes
from histograde.execution.progress import log
from histograde.features import readers

SHARED = Path(__file__).resolve().parents[2] / "shared"


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    """No test reads or fills the user's cache. Downloaded models stay in the hub client's own."""
    os.environ["HISTOGRADE_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def _own_log():
    """The command line takes the log over, which would hide it from a later test's `caplog`."""
    yield
    log.handlers, log.propagate = [], True
    log.setLevel("NOTSET")


class _RecyclingPool(processes.WorkerPool):
    """On closing, this leaves a sound, idle worker as a spare for the next pool."""

    def close(self):
        with self._idle.mutex:
            for place, worker in enumerate(self._idle.queue):
                if worker.has_answered and len(processes._spares) < 2:
                    self._idle.queue[place] = self._all[self._all.index(worker)] = processes.Worker(worker.environment)
                    processes._spares.append(worker)
        super().close()


@pytest.fixture(scope="session", autouse=True)
def _quick_starts():
    """Tests share their reader processes, since starting one takes longer than most tests do."""
    processes.collect_garbage_rarely()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(readers, "WorkerPool", _RecyclingPool)
        yield


@pytest.fixture(scope="session", autouse=True)
def _each_plot_once():
    """Plots take half of a small training's time, and many tests' graders make the same ones."""
    from histograde.reports import exports, page, plots

    def remembered(plot):
        by_content = lru_cache(32)(lambda given: plot(*pickle.loads(given)[0], **pickle.loads(given)[1]))
        return lambda *arguments, **keywords: by_content(pickle.dumps((arguments, keywords)))

    with pytest.MonkeyPatch.context() as patch:
        for name in ("confusion_plot", "roc_plot"):
            patch.setattr(plots, name, remembered(getattr(plots, name)))
        patch.setattr(page, "figure_svg", svg_by_figure := lru_cache(64)(page.figure_svg))
        patch.setattr(exports, "figure_svg", svg_by_figure)
        yield


@pytest.fixture
def own_readers(monkeypatch):
    """Readers start and end as they do for a user."""
    monkeypatch.setattr(readers, "WorkerPool", processes.WorkerPool)
    monkeypatch.setattr(processes, "_spares", [])


@pytest.fixture(scope="session")
def shared_data():
    if not (SHARED / "data").is_dir():
        pytest.skip("the real data sets are not beside this checkout")
    return SHARED / "data"


@pytest.fixture(scope="session")
def tiny_encoder(tmp_path_factory):
    """A folder that holds a small network with random weights, for 32 px tiles. It can tell colours apart."""
    import timm
    import torch
    from safetensors.torch import save_file

    folder = tmp_path_factory.mktemp("encoder") / "tiny"
    folder.mkdir()
    torch.manual_seed(0)
    save_file(timm.create_model("test_resnet", num_classes=0).state_dict(), folder / "model.safetensors")
    (folder / "config.json").write_text('{"architecture": "test_resnet", "pretrained_cfg": {}}')
    (folder / "encoder.json").write_text('{"input_px": 32}')
    return folder


@pytest.fixture(scope="session")
def lab(tmp_path_factory, tiny_encoder):
    from runs.lab import set_up_lab

    return set_up_lab(tmp_path_factory.mktemp("lab"), tiny_encoder)


@pytest.fixture(scope="session")
def painted(tmp_path_factory, tiny_encoder):
    from workflows.painted import paint_cohort

    return paint_cohort(tmp_path_factory.mktemp("painted"), tiny_encoder)
