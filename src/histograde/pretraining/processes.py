"""Join the processes that `torchrun` starts, and exchange tensors between them."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from datetime import timedelta

import torch
from torch import Tensor, distributed

from histograde.encoders.runtime import choose_hardware
from histograde.execution.errors import HistogradeError
from histograde.execution.progress import Advance, progress

# One process may finish reading its tiles long before another.
_TIMEOUT = timedelta(hours=6)


@dataclass(frozen=True)
class Process:
    """A Process holds this process's device, and its rank among the processes that train together."""

    device: str
    rank: int = 0
    count: int = 1

    @property
    def is_main(self) -> bool:
        """Say whether this is the one process that writes files and shows progress."""
        return self.rank == 0

    def progress(self, label: str, total: float) -> AbstractContextManager[Advance]:
        return progress(label, total) if self.is_main else nullcontext(lambda amount: None)

    def gather(self, rows: Tensor) -> Tensor:
        """Concatenate every process's rows, by rank. Gradients flow only to this process's own rows."""
        if self.count == 1:
            return rows
        parts = [torch.empty_like(rows) for _ in range(self.count)]
        distributed.all_gather(parts, rows.detach().contiguous())
        parts[self.rank] = rows
        if rows.requires_grad:
            # Each process has only its own rows' part of the gradient. The parts must add up, but DDP averages them.
            rows.register_hook(lambda gradient: gradient * self.count)
        return torch.cat(parts)

    def gather_numbers(self, number: int) -> list[int]:
        return self.gather(torch.tensor([number], device=self.device)).tolist()


@contextmanager
def joined_processes(device: str) -> Iterator[Process]:
    """Join the others if `torchrun` started this process, each on its own GPU. Otherwise work alone."""
    chosen = choose_hardware(device, "fp32").device
    if "LOCAL_RANK" not in os.environ or int(os.environ.get("WORLD_SIZE", "1")) == 1:
        yield Process(chosen)
        return
    if chosen.startswith("cuda"):
        number = int(os.environ["LOCAL_RANK"])
        if ":" in device or number >= torch.cuda.device_count():
            raise HistogradeError(
                "Each process needs its own GPU. Use --device cuda, and torchrun --nproc-per-node gpu."
            )
        chosen = f"cuda:{number}"
        torch.cuda.set_device(chosen)
    else:
        chosen = "cpu"  # Apple's GPU cannot pass tensors between processes
    distributed.init_process_group("gloo" if chosen == "cpu" else "nccl", timeout=_TIMEOUT)
    try:
        yield Process(chosen, distributed.get_rank(), distributed.get_world_size())
    finally:
        distributed.destroy_process_group()
