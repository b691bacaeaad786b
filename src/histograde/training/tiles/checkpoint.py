"""A fine-tuning's state after each epoch, from which a killed run goes on as if it had never stopped."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor, nn

from histograde.execution.files import atomic_file, cache_folder
from histograde.training.bags.loop import LossCurve

State = dict[str, Tensor]


@dataclass(frozen=True)
class Checkpoint:
    path: Path

    @classmethod
    def of(cls, *facts: object) -> "Checkpoint":
        """`facts` are all that the training depends on."""
        return cls(cache_folder("checkpoints") / f"{hashlib.sha256(repr(facts).encode()).hexdigest()[:40]}.safetensors")

    def save(self, model: nn.Module, optimiser: torch.optim.Optimizer, best: State, curve: LossCurve) -> None:
        tensors = {"curve/": torch.tensor([curve.train, curve.validation], dtype=torch.float64)}
        moments = {
            f"{n}/{key}": value for n, own in optimiser.state_dict()["state"].items() for key, value in own.items()
        }
        for part, state in {"model": model.state_dict(), "best": best, "moments": moments}.items():
            tensors |= {f"{part}/{name}": tensor.detach().cpu().contiguous() for name, tensor in state.items()}
        with atomic_file(self.path) as temporary:
            temporary.write_bytes(save(tensors))

    def restore(self, model: nn.Module, optimiser: torch.optim.Optimizer) -> tuple[State, LossCurve] | None:
        """The best state so far and the curve, if there is anything to go on from."""
        try:
            tensors = load(self.path.read_bytes())
        except (FileNotFoundError, SafetensorError):
            return None
        parts: dict[str, State] = {}
        for label, tensor in tensors.items():
            part, _, name = label.partition("/")
            parts.setdefault(part, {})[name] = tensor
        model.load_state_dict(parts["model"])
        parameters = [parameter for group in optimiser.param_groups for parameter in group["params"]]
        for label, value in parts["moments"].items():
            number, key = label.split("/")
            parameter = parameters[int(number)]
            # The fused optimiser needs its moments in their parameter's memory layout.
            own = value.to(parameter.device) if key == "step" else torch.empty_like(parameter).copy_(value)
            optimiser.state[parameter][key] = own
        return parts["best"], LossCurve(*parts["curve"][""].tolist())

    def discard(self) -> None:
        self.path.unlink(missing_ok=True)
