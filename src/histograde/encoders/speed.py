"""Estimate an encoder's speed on this machine without its weights, from how fast matrices are multiplied here."""

import time
from collections.abc import Callable

import numpy as np

from histograde.encoders.runtime import Hardware
from histograde.execution.parallel import usable_cores

_TIMED_SECONDS = 0.5
# The share of a bare matrix product's speed that a whole network reaches.
_EFFICIENCY = {"fp32": 0.8, "bf16": 0.5, "fp16": 0.5}


def network_gflops(hardware: Hardware) -> float:
    """Return about how many GFLOP of an encoder `hardware` computes in a second."""
    multiply = _on_cpu(hardware.precision) if hardware.device == "cpu" else _on_gpu(hardware)
    multiply()  # the first call warms up
    operations, started = 0, time.perf_counter()
    while (seconds := time.perf_counter() - started) < _TIMED_SECONDS:
        operations += multiply()
    return _EFFICIENCY[hardware.precision] * operations / seconds / 1e9


def _on_cpu(precision: str) -> Callable[[], int]:
    import openvino as ov
    from openvino import opset13 as ops

    rows, width = 1024, 768
    rng, tokens = np.random.default_rng(0), ops.parameter([rows, width], np.float32)
    graph = ov.Model([ops.matmul(tokens, rng.random((width, 4 * width), np.float32), False, False)], [tokens])
    settings = {"INFERENCE_PRECISION_HINT": precision.replace("fp", "f"), "INFERENCE_NUM_THREADS": usable_cores()}
    request = ov.Core().compile_model(graph, "CPU", settings | {"ENABLE_CPU_PINNING": False}).create_infer_request()
    request.get_input_tensor().data[:] = rng.random((rows, width), np.float32)

    def multiply() -> int:
        request.infer(share_outputs=True)
        return 2 * rows * width * 4 * width

    return multiply


def _on_gpu(hardware: Hardware) -> Callable[[], int]:
    import torch

    from histograde.encoders.torch_runtime import DTYPES

    matrix = torch.randn(4096, 4096, device=hardware.device, dtype=DTYPES[hardware.precision])

    def multiply() -> int:
        (matrix @ matrix)[0, 0].item()  # which waits for the GPU
        return 2 * len(matrix) ** 3

    return multiply
