"""Slides read in other processes: many cores feed one GPU, and a decoder that crashes or hangs fails one slide."""

import math
import os
import uuid
from collections.abc import Callable, Generator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from histograde.execution.errors import HistogradeError, SlideError
from histograde.execution.parallel import ordered_map, usable_cores
from histograde.execution.processes import ONE_THREAD, WorkerLost, Workers
from histograde.features import reading
from histograde.features.reading import Block, Visit
from histograde.slides.base import Corners, Pixels, Slide, TileReader
from histograde.slides.sources import SlideSource
from histograde.slides.tiling import TileLayout, Tiling

Result = TypeVar("Result")

PATIENCE_VARIABLE = "HISTOGRADE_READ_TIMEOUT"
_PATIENCE_SECONDS = 60
_SLOWEST_BYTES_A_SECOND = 1_000_000
_BLOCK_ROWS = 8
_BLOCK_TILES = 64
_MAX_READERS = 32


class Readers:
    def __init__(self, feeding_gpu: bool) -> None:
        cores = usable_cores()
        # Python's lock holds one process to about two cores. An encoder on the CPU needs most of them for itself.
        self.reading = min(max(cores - 1 if feeding_gpu else cores // 4, 1), _MAX_READERS)
        self.laying = min(cores // 4 + 1, 8)
        self._threads = 1 if feeding_gpu else min(cores, 2)
        self._patience = _patience()
        self._workers = Workers([ONE_THREAD] * (self.reading + self.laying))

    def visit(self, source: SlideSource) -> "RemoteSlide":
        return RemoteSlide(self, Visit(source, uuid.uuid4().hex))

    def guarded(self, source: SlideSource) -> SlideSource:
        """The same source, for code that opens slides itself. Ready-cut tiles stay what they are: small images."""
        return _Guarded(**vars(source), readers=self, plain=source) if source.kind == "file" else source

    def lay(self, visit: Visit, tiling: Tiling) -> tuple[TileLayout, tuple[str, ...]]:
        return self.call(reading.lay, visit, tiling, whole=True)

    def read(self, visit: Visit, corners: Corners, side_level0: int, side_px: int, rated: bool = False) -> Block:
        whole = side_level0 > _BLOCK_ROWS * side_px  # as for a thumbnail
        return self.call(reading.read_block, visit, corners, side_level0, side_px, self._threads, rated, whole=whole)

    def call(self, function: Callable[..., Result], visit: Visit, *arguments: Any, whole: bool = False) -> Result:
        """A call that may have to decode the `whole` file, as when it has no pyramid, is given time to match."""
        patience = self._patience + whole * visit.source.path.stat().st_size / _SLOWEST_BYTES_A_SECOND
        with self._workers.lend() as worker:
            # Twice, since another slide may have harmed the first process. Only a new one tells whose fault it is.
            for _ in range(2):
                try:
                    if not worker.has_answered:
                        worker.call(reading.load)  # off the slide's clock
                    return worker.call(function, visit, *arguments, patience=patience)
                except WorkerLost as lost:
                    hung = lost.hung
        if hung:
            raise SlideError(
                f"Reading it hung for {patience:.0f} s, twice. Copy it again, or if the disk is just slow, set "
                f"{PATIENCE_VARIABLE} to more seconds."
            )
        raise SlideError("It crashed the slide reader, twice. Copy it again, or export it as SVS.")

    def close(self) -> None:
        self._workers.close()


class RemoteSlide(Slide):
    """A slide whose pixels the readers fetch."""

    def __init__(self, readers: Readers, visit: Visit) -> None:
        self._readers, self.visit = readers, visit

    @property
    def size_level0(self) -> tuple[int, int]:  # type: ignore[override]
        return self._extent[0]

    @property
    def scanned_level0(self) -> tuple[int, int, int, int]:
        return self._extent[1]

    @cached_property
    def _extent(self) -> tuple[tuple[int, int], tuple[int, int, int, int]]:
        return self._readers.call(reading.extent_of, self.visit)

    def tile_reader(self, corners: Corners, side_level0: int, side_px: int) -> TileReader:
        return lambda position: next(self.read_tiles(corners[position : position + 1], side_level0, side_px))

    def read_tiles(self, corners: Corners, side_level0: int, side_px: int) -> Generator[Pixels | None, None, None]:
        def read(start: int) -> Block:
            return self._readers.read(self.visit, corners[start : start + _BLOCK_TILES], side_level0, side_px)

        with ThreadPoolExecutor(count := self._readers.reading, thread_name_prefix="histograde-read") as pool:
            for block in ordered_map(pool, read, range(0, len(corners), _BLOCK_TILES), count):
                yield from (tile if fine else None for tile, fine in zip(block.tiles, block.readable, strict=True))


@dataclass(frozen=True, kw_only=True)
class _Guarded(SlideSource):
    readers: Readers
    plain: SlideSource

    def open(self) -> Slide:
        return self.readers.visit(self.plain)


def blocks_of(corners: Corners, side_level0: int) -> list[NDArray[np.intp]]:
    """The positions in `corners`, in compact blocks: a stored tile on the edge between two is decoded twice."""
    x, y = (corners - corners.min(axis=0)).T
    order = np.lexsort((y, x, y // (_BLOCK_ROWS * side_level0)))
    return np.array_split(order, math.ceil(len(order) / _BLOCK_TILES))


def _patience() -> int:
    told = os.environ.get(PATIENCE_VARIABLE) or str(_PATIENCE_SECONDS)
    if not told.isdecimal() or not int(told):
        raise HistogradeError(f"{PATIENCE_VARIABLE} is {told!r}. Give a whole number of seconds, or unset it.")
    return int(told)
