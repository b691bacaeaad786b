"""Tiles on disk, read back in any order, so that training on millions of them needs no memory."""

import tempfile
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from pathlib import Path

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from histograde.execution.errors import HistogradeError, SlideError
from histograde.execution.files import cache_folder
from histograde.execution.parallel import ordered_map, usable_cores
from histograde.slides.base import Corners, Pixels, resized
from histograde.slides.formats.images import read_image
from histograde.slides.sources import SlideSource

Kept = NDArray[np.bool_]


class TileStore(AbstractContextManager["TileStore"]):
    """Tiles of one size, numbered in the order in which they were kept.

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

    def add_slide(self, source: SlideSource, corners: Corners, side_level0: int) -> Kept:
        """For each corner, whether its tile could be read. A slide that raises SlideError adds nothing."""
        with source.open() as slide, closing(slide.read_tiles(corners, side_level0, self.side_px)) as tiles:
            return self.add(tiles)

    def add_files(self, paths: Sequence[Path]) -> Kept:
        """For each image, whether it could be read."""

        def read(path: Path) -> Pixels | None:
            try:
                return resized(read_image(path), self.side_px)
            except SlideError:
                return None

        with ThreadPoolExecutor(usable_cores(), thread_name_prefix="histograde-read") as pool:
            return self.add(ordered_map(pool, read, paths, ahead=4 * usable_cores()))

    def add(self, tiles: Iterable[Pixels | None]) -> Kept:
        """Keep all but the None among `tiles`. If they raise, none is kept, so the caller's labels stay in step."""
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
        """(tiles, px, px, channels) uint8, as a copy on the CPU."""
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
