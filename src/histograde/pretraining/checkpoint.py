"""A pre-training run's state as one safetensors file, from which it goes on as if it had never stopped."""

from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load, save_file
from torch import Tensor, nn

from histograde.execution.errors import HistogradeError
from histograde.execution.files import atomic_file


def save_checkpoint(path: Path, model: nn.Module, optimiser: torch.optim.Optimizer, losses: Tensor) -> None:
    """`losses` has one for each step taken, and so says where to go on."""
    tensors = {"losses": losses} | {f"model/{name}": tensor for name, tensor in model.state_dict().items()}
    for name, parameter in model.named_parameters():
        tensors |= {f"optimiser/{name}/{key}": value for key, value in optimiser.state.get(parameter, {}).items()}
    with atomic_file(path) as temporary:
        save_file({name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}, temporary)


def load_checkpoint(path: Path, model: nn.Module, optimiser: torch.optim.Optimizer) -> Tensor:
    """Restore `model` and `optimiser`, and give the losses so far."""
    try:
        tensors = load(path.read_bytes())
        model.load_state_dict({name: tensors[f"model/{name}"] for name in model.state_dict()})
        parameters = dict(model.named_parameters())
        for label, value in tensors.items():
            if label.startswith("optimiser/"):
                _, name, key = label.split("/")
                # The moments take their parameter's device and memory layout. The step count stays on the CPU.
                like = value if key == "step" else parameters[name]
                optimiser.state[parameters[name]][key] = torch.empty_like(like).copy_(value)
        return tensors["losses"]
    except (SafetensorError, KeyError, RuntimeError) as error:
        raise HistogradeError(f"The checkpoint {path} is damaged. Delete it to start again.") from error
