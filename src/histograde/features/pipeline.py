"""Slides to bags on one machine: one unbroken stream of tiles through the encoder, so small slides leave it no gaps."""

import time
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from histograde.encoders.runtime import Hardware, Runtime
from histograde.execution.errors import SlideError
from histograde.execution.parallel import drawn_ahead, ordered_map
from histograde.execution.progress import Advance
from histograde.features.bag import Bag
from histograde.features.readers import Readers, blocks_of
from histograde.features.reading import Block, Visit, reason_for
from histograde.features.setup import EmbeddingSetup
from histograde.slides.base import Pixels
from histograde.slides.sources import SlideSource
from histograde.slides.tiling import TileLayout

if TYPE_CHECKING:
    from histograde.features.tissue_filter import TissueFilter


@dataclass
class Timing:
    """Reading and the model run side by side. Whichever the run waited for longer is what to speed up."""

    tiles: int = 0
    seconds: float = 0.0  # from when the encoder was ready; with several workers, the sum of theirs
    model_seconds: float = 0.0
    reading_seconds: float = 0.0

    def add(self, other: "Timing") -> None:
        self.tiles += other.tiles
        self.seconds += other.seconds
        self.model_seconds += other.model_seconds
        self.reading_seconds += other.reading_seconds


@dataclass
class _Job:
    """A slide on its way. Positions are in its layout."""

    visit: Visit
    layout: TileLayout | None = None
    tile_names: tuple[str, ...] = ()
    wanted: NDArray[np.bool_] = field(default_factory=lambda: np.zeros(0, bool))  # by the filter
    sent: list[int] = field(default_factory=list)  # positions, in the order in which the encoder got them
    blue_ratios: list[float] = field(default_factory=list)
    received: int = 0
    vectors: NDArray[np.float32] | None = None  # (positions, views, width)
    all_sent: bool = False
    error: str | None = None


@dataclass(frozen=True)
class _Piece:
    job: _Job
    positions: NDArray[np.intp]
    is_last: bool


_Read = tuple[_Piece, list[Block]]  # a block for each view: the tiles, then their surroundings


class Pipeline:
    def __init__(self, setup: EmbeddingSetup, hardware: Hardware) -> None:
        self._setup, self._settings, self._hardware = setup, setup.settings, hardware
        self._views = 1 if setup.settings.context_um is None else 2

    @cached_property
    def runtime(self) -> Runtime:
        return self._setup.start_runtime(self._hardware)

    def run(
        self, sources: Sequence[SlideSource], readers: Readers, timing: Timing, advance: Advance
    ) -> Generator[Bag | str, None, None]:
        """Each source's bag, or the reason that it has none, in order. A run that is cut short closes `readers`."""
        jobs: deque[_Job] = deque()
        with ExitStack() as stack:
            # Reading starts now, while the encoder is still loading.
            reads = stack.enter_context(drawn_ahead(self._reads(sources, readers, self._filter), 1))
            stack.push(lambda kind, *_: readers.close() if kind else None)
            vectors = self.runtime.encode(self._tiles(reads, jobs, timing, advance))
            began = time.perf_counter() - timing.seconds
            while True:
                started, reading_before = time.perf_counter(), timing.reading_seconds
                vector = next(vectors, None)
                timing.model_seconds += time.perf_counter() - started - (timing.reading_seconds - reading_before)
                if vector is not None:
                    self._receive(next(job for job in jobs if self._is_waiting(job)), vector)
                while jobs and jobs[0].all_sent and not self._is_waiting(jobs[0]):
                    timing.tiles += len(jobs[0].sent)
                    yield self._finish(jobs.popleft())
                if vector is None:
                    timing.seconds = time.perf_counter() - began
                    return

    @cached_property
    def _filter(self) -> "TissueFilter | None":
        return self._setup.load_filter()

    def _is_waiting(self, job: _Job) -> bool:
        return job.received < self._views * len(job.sent)

    def _receive(self, job: _Job, vector: NDArray[np.float32]) -> None:
        if job.vectors is None:
            job.vectors = np.empty((len(job.wanted), self._views, len(vector)), np.float32)
        tile, view = divmod(job.received, self._views)
        job.vectors[job.sent[tile], view] = vector
        job.received += 1

    def _reads(
        self, sources: Sequence[SlideSource], readers: Readers, keeper: "TissueFilter | None"
    ) -> Generator[_Read, None, None]:
        with (
            ThreadPoolExecutor(readers.laying, thread_name_prefix="histograde-lay") as laying,
            ThreadPoolExecutor(readers.reading, thread_name_prefix="histograde-read") as reading,
            closing(ordered_map(laying, partial(self._lay, readers, keeper), sources, readers.laying)) as jobs,
        ):
            pieces = (piece for job in jobs for piece in _pieces_of(job))
            yield from ordered_map(reading, partial(self._read, readers), pieces, 2 * readers.reading - 1)

    def _lay(self, readers: Readers, keeper: "TissueFilter | None", source: SlideSource) -> _Job:
        slide = readers.visit(source)
        job = _Job(slide.visit)
        try:
            layout, job.tile_names = readers.lay(job.visit, self._settings.tiling)
            if self._views > 1 and layout.mpp is None:
                raise SlideError("Ready-cut tiles have no surroundings for --context-um. Give whole slides.")
            job.wanted = np.ones(len(layout.corners), bool)
            if keeper is not None:
                job.wanted = keeper.keeps(slide, layout.corners, layout.side_level0, layout.mpp, self._hardware.device)
            if not job.wanted.any():
                raise SlideError("The filter found none of its tissue of interest.")
            job.layout = layout
        except Exception as error:  # whatever one file provokes in a decoder belongs in that file's row
            job.error = reason_for(error)
        return job

    def _read(self, readers: Readers, piece: _Piece) -> _Read:
        job, layout, side_px = piece.job, piece.job.layout, self._settings.encoder.recipe.input_px
        if layout is None or job.error:
            return piece, []
        corners, side = layout.corners[piece.positions], layout.side_level0
        try:
            blocks = [readers.read(job.visit, corners, side, side_px, rated=True)]
            if self._settings.context_um is not None:
                margin = round(side * (self._settings.context_um / self._settings.tiling.tile_um - 1) / 2)
                blocks.append(readers.read(job.visit, corners - margin, side + 2 * margin, side_px))
        except Exception as error:  # as in `_lay`
            job.error = reason_for(error)
            return piece, []
        return piece, blocks

    def _tiles(self, reads: Iterator[_Read], jobs: deque[_Job], timing: Timing, advance: Advance) -> Iterator[Pixels]:
        started = time.perf_counter()
        for piece, blocks in reads:
            timing.reading_seconds += time.perf_counter() - started
            job = piece.job
            if not jobs or jobs[-1] is not job:
                jobs.append(job)
            if blocks:
                readable = np.flatnonzero(np.logical_and.reduce([block.readable for block in blocks]))
                job.sent += piece.positions[readable].tolist()
                job.blue_ratios += blocks[0].blue_ratios[readable].tolist()
                yield from (block.tiles[index] for index in readable for block in blocks)
            job.all_sent = piece.is_last
            advance(len(piece.positions) / job.wanted.sum() if job.layout else 1)
            started = time.perf_counter()

    def _finish(self, job: _Job) -> Bag | str:
        if job.error or job.layout is None or job.vectors is None:
            return job.error or "None of its tiles could be read. Copy or scan it again."
        layout, order = job.layout, np.argsort(job.sent)
        kept = np.sort(job.sent)
        features = (job.vectors if len(kept) == len(job.vectors) else job.vectors[kept]).reshape(len(kept), -1)
        if not np.isfinite(features).all():
            return "The encoder overflowed on it. Use --precision fp32."
        # Tissue that the filter saw and set aside was not missed.
        seen = layout.tissue_shares[kept].sum() + layout.tissue_shares[~job.wanted].sum()
        return Bag(
            features=features,
            corners=layout.corners[kept],
            side_level0=layout.side_level0,
            mpp=layout.mpp,
            tissue_share=min(float(seen), 1.0),
            damaged_tiles=layout.damaged_tiles + int(job.wanted.sum()) - len(kept),
            settings=self._settings,
            precision=self._hardware.precision,
            tile_names=tuple(job.tile_names[position] for position in kept) if job.tile_names else (),
            tissue_fractions=layout.tissue_fractions[kept],
            blue_ratios=np.array(job.blue_ratios, np.float32)[order],
            blurred_tiles=layout.blurred_tiles,
            filtered_tiles=int((~job.wanted).sum()),
        )


def _pieces_of(job: _Job) -> list[_Piece]:
    """A slide that has failed has one piece too, which carries it to its turn."""
    wanted = np.flatnonzero(job.wanted)
    if job.layout is None:
        return [_Piece(job, wanted, is_last=True)]
    blocks = blocks_of(job.layout.corners[wanted], job.layout.side_level0)
    return [_Piece(job, wanted[block], is_last=block is blocks[-1]) for block in blocks]
