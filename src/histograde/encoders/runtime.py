"""Choose where and at what precision an encoder runs."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from histograde.encoders.devices import VISIBLE_GPUS, choose_device, missing_kernels
from histograde.encoders.spec import Encoder
from histograde.execution.errors import HistogradeError
from histograde.execution.progress import log
from histograde.slides.base import Pixels

Vector = NDArray[np.float32]


class Runtime(Protocol):
    def encode(self, tiles: Iterable[Pixels]) -> Iterator[Vector]:
        """Yield a vector for each tile, in order. Tiles are read ahead of the vectors, to keep the hardware busy."""


@dataclass(frozen=True)
class Hardware:
    device: str  # as torch names it
    precision: str  # fp32, bf16, fp16 or int8


def choose_hardware(device: str = "auto", precision: str = "auto") -> Hardware:
    device, precision = device.lower(), precision.lower()
    device = choose_device("cpu" if (device, precision) == ("auto", "int8") else device)
    if device == "cpu":
        offered = ["bf16", "fp32", "int8"] if has_bf16(device) else ["fp32", "int8"]
    else:
        # fp16 is as fast as bf16 on a GPU, and keeps three more bits.
        offered = ["fp16", "bf16", "fp32"]
    if precision not in ("auto", *offered):
        raise HistogradeError(f"--precision {precision} is not available on this {device}. Use {' or '.join(offered)}.")
    return Hardware(device, offered[0] if precision == "auto" else precision)


def has_bf16(device: str) -> bool:
    """Say whether `device` computes natively in bf16. Training uses no fp16, which would need loss scaling."""
    if device == "cpu":
        from histograde.encoders.openvino_runtime import cpu_has_bf16

        return cpu_has_bf16()
    import torch

    return device.startswith("cuda") and torch.cuda.get_device_capability(device)[0] >= 8


def gpu_environments() -> list[dict[str, str]]:
    """Return, for each CUDA GPU that this process can use, the environment of a worker that sees only that one."""
    import torch

    count, visible = torch.cuda.device_count(), os.environ.get(VISIBLE_GPUS)
    names = visible.split(",")[:count] if visible else range(count)
    return [{VISIBLE_GPUS: str(name)} for number, name in enumerate(names) if not missing_kernels(f"cuda:{number}")]


def start_runtime(encoder: Encoder, hardware: Hardware) -> Runtime:
    """Start the encoder in floating point. An int8 encoder is started by `features`, which keeps its calibration."""
    if encoder.is_traced and hardware.device != "cpu":
        log.warning("%s was traced from a module, so it runs on the CPU.", encoder.pin.name)
        hardware = Hardware("cpu", "fp32")
    if hardware.precision == "int8":
        hardware = choose_hardware("cpu")
    if hardware.device == "cpu":
        from histograde.encoders.openvino_runtime import ConversionError, OpenVinoRuntime, converted

        try:
            return OpenVinoRuntime(converted(encoder), hardware.precision)
        except ConversionError as error:
            log.warning("%s runs through PyTorch, which is slower, since %s", encoder.pin.name, error)
    from histograde.encoders.torch_runtime import TorchRuntime

    return TorchRuntime(encoder, hardware.device, hardware.precision)
