"""Keep tiles on disk and read them back in any order, so that training on millions of them needs no memory."""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from histograde.execution.errors import HistogradeError
from histograde.execution.files import cache_folder
from histograde.slides.base import Pixels


class TileStore(AbstractContextManager["TileStore"]):
    """A TileStore holds tiles of one size, indexed in the order in which they were added.

    The file has no name, so no patient's pixels stay behind even when the run is killed.
    """

    def __init__(self, side_px: int, channels: int = 3) -> None:
        self.side_px, self._shape, self._count = side_px, (side_px, side_px, channels), 0
        self._mapped: NDArray[np.uint8] | None = None
        self._folder = cache_folder("tiles")
        with self._writing():
            self._folder.mkdir(parents=True, exist_ok=True)
            self._file = tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115

    def __len__(self) -> int:
        return self._count

    def add(self, tiles: Iterable[Pixels | None]) -> NDArray[np.bool_]:
        """Add the tiles that are not None, and return which those are. If `tiles` raises, none is added."""
        self._mapped, kept = None, []
        self._file.seek(self._count * int(np.prod(self._shape)))
        for tile in tiles:
            kept.append(tile is not None)
            if tile is not None:
                if tile.shape != self._shape or tile.dtype != np.uint8:
                    raise ValueError(f"A {tile.dtype} tile of {tile.shape} does not fit a store of {self._shape}.")
                with self._writing():
                    self._file.write(tile.tobytes())
        with self._writing():
            self._file.flush()
        self._count += sum(kept)
        return np.array(kept, dtype=bool)

    def batch(self, indices: ArrayLike) -> Tensor:
        """Return a copy of these tiles on the CPU, as (tiles, px, px, channels) uint8."""
        if self._mapped is None:
            shape = self._count, *self._shape
            self._mapped = np.memmap(self._file, np.uint8, "r", shape=shape) if self else np.empty(shape, np.uint8)
        return torch.from_numpy(np.asarray(self._mapped)[np.asarray(indices, dtype=np.intp)])

    def close(self) -> None:
        self._mapped = None
        with suppress(OSError):  # a full disk, which has been reported
            self._file.close()

    def __exit__(self, *error: object) -> None:
        self.close()

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise HistogradeError(
                f"Cannot keep tiles in {self._folder} ({error.strerror}). Set HISTOGRADE_CACHE to a folder with room."
            ) from error
