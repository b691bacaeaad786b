"""Store a training run's state as one safetensors file, from which it resumes as if it had never stopped."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor

from histograde.execution.digests import digest
from histograde.execution.files import atomic_file, cache_folder
from histograde.optimisation.state import LossCurve, TrainingState


@dataclass
class Checkpoint:
    path: Path

    @staticmethod
    def of(*facts: object) -> "Checkpoint":
        """Return the cached checkpoint of the run that depends on `facts` and on nothing else."""
        return Checkpoint(cache_folder("checkpoints") / f"{digest(repr(facts))[:40]}.safetensors")

    def is_due(self, end_of_epoch: bool) -> bool:
        """Say whether to save now. The training loop asks after every step, and again after every epoch."""
        return end_of_epoch

    def save(self, state: TrainingState) -> None:
        losses = {**vars(state.curve), "epoch": [float(loss) for loss in state.epoch_losses]}
        parts = {
            "model": state.model.state_dict(),
            "best": state.best_weights,
            "losses": {name: torch.tensor(values, dtype=torch.float64) for name, values in losses.items()},
            "run": {"steps": torch.tensor(state.steps)},
            **{f"optimiser.{number}": moments for number, moments in state.optimiser.state_dict()["state"].items()},
        }
        tensors = {f"{part}/{name}": tensor for part, named in parts.items() for name, tensor in named.items()}
        with atomic_file(self.path) as temporary:
            temporary.write_bytes(save({name: tensor.cpu().contiguous() for name, tensor in tensors.items()}))

    def restore(self, state: TrainingState) -> None:
        """Load the checkpoint into `state`. If the file is missing or damaged, `state` is left at step 0."""
        parts: dict[str, dict[str, Tensor]] = defaultdict(dict)
        try:
            for label, tensor in load(self.path.read_bytes()).items():
                part, _, name = label.partition("/")
                parts[part][name] = tensor
            state.steps = int(parts["run"]["steps"])
        except (FileNotFoundError, SafetensorError, KeyError):
            return
        state.model.load_state_dict(parts["model"])
        state.curve = LossCurve(parts["losses"]["train"].tolist(), parts["losses"]["validation"].tolist())
        parameters = [parameter for group in state.optimiser.param_groups for parameter in group["params"]]
        state.best_weights, state.epoch_losses = parts["best"], list(parts["losses"]["epoch"].to(parameters[0]))
        saved = state.optimiser.state_dict()
        for number, parameter in enumerate(parameters):
            for name, value in parts[f"optimiser.{number}"].items():
                # A fused optimiser needs its moments in their parameter's memory layout.
                laid_out = value if name == "step" else torch.empty_like(parameter).copy_(value)
                saved["state"].setdefault(number, {})[name] = laid_out
        state.optimiser.load_state_dict(saved)

    def discard(self) -> None:
        self.path.unlink(missing_ok=True)
