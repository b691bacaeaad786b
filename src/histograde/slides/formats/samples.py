"""Turn the numbers that a file stores into 8-bit RGB, whatever their depth, order and fourth channel."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from histograde.slides.base import Pixels, on_white

Samples = NDArray[np.unsignedinteger]  # (height, width, channels)

_FULL_SCALE = 2**16 - 1


@dataclass(frozen=True)
class SampleFormat:
    bits: int = 8  # how many of the low bits are in use
    order: tuple[int, ...] = (0, 1, 2)  # the channels that hold red, green and blue
    alpha_mode: str | None = None  # Pillow's RGBA, or RGBa if premultiplied; None where there is no opacity

    def to_rgb(self, samples: Samples) -> Pixels:
        if samples.dtype != np.uint8:
            samples = np.minimum(samples >> (self.bits - 8), 255).astype(np.uint8)
        if self.alpha_mode:
            return on_white(Image.frombytes(self.alpha_mode, samples.shape[1::-1], samples[..., :4].tobytes()))
        return np.ascontiguousarray(samples[..., :3] if self.order == (0, 1, 2) else samples[..., self.order], np.uint8)


def significant_bits(pieces: Sequence[Samples], stated: int = 0) -> int:
    """Return how many of 16 bits a brightfield picture uses, from some pieces of it.

    Its palest parts are near full scale, so they show the depth. The `stated` one is used only where they fit it:
    writers state 12 bits and then scale them to 16, or state 16 and do not.
    """
    values = np.concatenate([piece[::2, ::2, :3].max(axis=2).ravel() for piece in pieces])
    values = values[(values > 0) & (values < _FULL_SCALE)]  # the rest is padding
    needed = max(int(np.quantile(values, 0.999)).bit_length(), 8) if len(values) else 16
    return stated if needed <= stated < 16 else needed


def is_alpha_unset(pieces: Sequence[Samples]) -> bool:
    """Tell whether the fourth channel would hide a whole picture, as when its writer never filled it in."""
    return all(piece[..., 3].max() <= 1 for piece in pieces) and any(np.ptp(piece[..., 1]) for piece in pieces)
