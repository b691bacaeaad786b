import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import torch
from torch import distributed, nn

from histograde.models.contrastive import contrastive_loss
from histograde.pretraining import processes
from histograde.pretraining.processes import Process


def test_the_mean_of_two_processes_gradients_is_that_of_one_with_all_the_views(monkeypatch):
    """DistributedDataParallel takes that mean. Threads stand in for the processes, on a real Gloo group."""
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    store, own = distributed.HashStore(), threading.local()
    exchange = SimpleNamespace(all_gather=lambda parts, rows: own.group.allgather([parts], [rows]).wait())
    monkeypatch.setattr(processes, "distributed", exchange)
    views, weights = torch.randn(2, 8, 8, generator=torch.Generator().manual_seed(0))

    def gradient(process):
        if process.count > 1:
            own.group = distributed.ProcessGroupGloo(store, process.rank, process.count)
        layer = nn.Parameter(weights.clone())
        contrastive_loss(process.gather(views.chunk(process.count)[process.rank] @ layer), 0.2).backward()
        return layer.grad

    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(gradient, [Process("cpu", 0, 2), Process("cpu", 1, 2)])
    torch.testing.assert_close((first + second) / 2, gradient(Process("cpu")))
