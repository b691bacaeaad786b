"""Run torch's fused Adam without `torch.optim.Adam`, whose first use imports torch's compiler, which takes seconds."""

from collections import defaultdict
from typing import Any

import torch
from torch.optim.adam import adam


class PlainAdam(torch.optim.Optimizer):
    """This optimiser takes Adam's steps, and has no hooks. Each group gives its `params`, `lr` and `weight_decay`."""

    def __init__(self, *groups: dict[str, Any]) -> None:  # the base class's would import the compiler
        self.param_groups, self.state = list(groups), defaultdict(dict)
        for parameter in (parameter for group in groups for parameter in group["params"]):
            mean, square = torch.zeros_like(parameter), torch.zeros_like(parameter)
            self.state[parameter] = {"mean": mean, "square": square, "steps": torch.zeros((), device=parameter.device)}

    def zero_grad(self, set_to_none: bool = True) -> None:
        for parameter in self.state:
            parameter.grad = None

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            used = [parameter for parameter in group["params"] if parameter.grad is not None]
            means, squares, steps = ([self.state[each][name] for each in used] for name in ("mean", "square", "steps"))
            adam(
                used, [each.grad for each in used], means, squares, [], steps,
                lr=group["lr"], weight_decay=group["weight_decay"], beta1=0.9, beta2=0.999, eps=1e-8,
                fused=True, amsgrad=False, maximize=False,
            )  # fmt: skip
