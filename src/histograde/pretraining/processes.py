"""The processes that `torchrun` starts, and what passes between them."""

import os
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from datetime import timedelta

import torch
from torch import Tensor, distributed, nn

from histograde.encoders.runtime import choose_hardware
from histograde.execution.errors import HistogradeError
from histograde.execution.progress import Advance, progress

# One process may finish reading its tiles long before another.
_PATIENCE = timedelta(hours=6)


@dataclass(frozen=True)
class Process:
    """This process's place among those that train together."""

    device: str
    rank: int = 0
    count: int = 1

    @property
    def leads(self) -> bool:
        """Only the leader writes files and shows progress."""
        return self.rank == 0

    def progress(self, label: str, total: float) -> AbstractContextManager[Advance]:
        return progress(label, total) if self.leads else nullcontext(lambda amount: None)

    def gather(self, rows: Tensor) -> Tensor:
        """Every process's rows, by rank. Gradients flow to this process's own."""
        if self.count == 1:
            return rows
        parts = [torch.empty_like(rows) for _ in range(self.count)]
        distributed.all_gather(parts, rows.detach().contiguous())
        parts[self.rank] = rows
        return torch.cat(parts)

    def gather_numbers(self, number: int) -> list[int]:
        return self.gather(torch.tensor([number], device=self.device)).tolist()

    def sum_gradients(self, parameters: Iterable[nn.Parameter]) -> None:
        """Each process has the whole loss but only its own rows' part of the gradient, so the parts add up."""
        if self.count == 1:
            return
        gradients = [parameter.grad for parameter in parameters if parameter.grad is not None]
        flat = torch.cat([gradient.flatten() for gradient in gradients])
        distributed.all_reduce(flat)
        for gradient, total in zip(gradients, flat.split([each.numel() for each in gradients]), strict=True):
            gradient.copy_(total.view(gradient.shape))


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
    distributed.init_process_group("gloo" if chosen == "cpu" else "nccl", timeout=_PATIENCE)
    try:
        yield Process(chosen, distributed.get_rank(), distributed.get_world_size())
    finally:
        distributed.destroy_process_group()
