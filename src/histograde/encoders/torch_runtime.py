"""Run an encoder through PyTorch: on a GPU, or on a CPU when OpenVINO cannot."""

from collections.abc import Iterable, Iterator
from itertools import cycle, islice

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from histograde.encoders.networks import load_network
from histograde.encoders.spec import Encoder
from histograde.execution.errors import HistogradeError
from histograde.slides.base import Pixels

_TYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
_BATCH_TILES = {"cuda": 256, "mps": 64, "cpu": 16}


class TorchRuntime:
    """Fills one pinned batch of bytes while the device works on the other."""

    def __init__(self, encoder: Encoder, device: str, precision: str) -> None:
        self._device, self._type = torch.device(device), _TYPES[precision]
        self._network = load_network(encoder).to(self._device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._chunk = _BATCH_TILES[self._device.type]
        shape = self._chunk, encoder.pin.recipe.input_px, encoder.pin.recipe.input_px, 3
        self._on_cuda = self._device.type == "cuda"
        self._buffers = [torch.zeros(shape, dtype=torch.uint8, pin_memory=self._on_cuda) for _ in range(2)]

    def encode(self, tiles: Iterable[Pixels]) -> Iterator[NDArray[np.float32]]:
        stream, in_flight = iter(tiles), None
        for buffer in cycle(self._buffers):
            slots, count = buffer.numpy(), 0
            for count, tile in enumerate(islice(stream, len(slots)), start=1):
                slots[count - 1] = tile
            finished = in_flight.cpu().numpy() if in_flight is not None else ()
            if count:
                # CUDA picks kernels by shape, so with whole batches a tile's vector does not depend on its company.
                in_flight = self._forward(buffer if self._on_cuda else buffer[:count])[:count]
            yield from finished
            if not count:
                return

    def _forward(self, batch: Tensor) -> Tensor:
        batch = batch.to(self._device, non_blocking=self._on_cuda)
        while True:
            try:
                with torch.inference_mode(), torch.autocast(self._device.type, self._type, self._type != torch.float32):
                    return torch.cat([self._network(chunk).float() for chunk in batch.split(self._chunk)])
            except torch.OutOfMemoryError as error:
                if self._chunk == 1:
                    raise HistogradeError("The GPU has too little free memory. Use --device cpu.") from error
                self._chunk //= 2
