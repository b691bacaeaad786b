"""Embed a slide in two passes: a cheap one over every tile, then the full encoder on the tiles that are asked for."""

import time
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from histograde.encoders.spec import EncoderPin
from histograde.execution.parallel import ordered_map
from histograde.execution.progress import Advance
from histograde.features.bag import Bag
from histograde.features.pipeline import Pipeline, SlideJob, Timing
from histograde.features.readers import Readers
from histograde.slides.sources import SlideSource
from histograde.slides.stain_colour import StainColour, stain_colour

MIN_TILES = 24  # a smaller slide gets the full pass at once

Positions = NDArray[np.intp]


class SlideTiles(Protocol):
    """SlideTiles give the first pass's vectors of all a slide's tiles, and the full encoder's on request."""

    @property
    def first_pass(self) -> Bag: ...

    def embed(self, positions: Positions) -> NDArray[np.float32]:
        """Return the full encoder's vectors of these tiles of `first_pass`. Each may be asked for once."""

    def stain(self, positions: Positions) -> StainColour | None:
        """Return the stain of these tiles, which have been embedded."""


@dataclass(frozen=True)
class FastPass:
    """A FastPass names the first pass's encoder, and the function that chooses the tiles to see in full."""

    encoder: EncoderPin
    partial_bag: Callable[[SlideTiles], Bag | None]  # None asks for the full pass


class _FaultyTile(Exception):
    """A tile could not be read or embedded. The full pass counts such tiles, and says what is wrong."""


@dataclass(frozen=True)
class _TilesOnRequest:
    first_pass: Bag
    pipeline: Pipeline
    readers: Readers
    job: SlideJob

    def embed(self, positions: Positions) -> NDArray[np.float32]:
        job, expected = self.job, len(self.job.sent) + len(positions)
        self.pipeline.embed_tiles(self.readers, job, in_layout := np.flatnonzero(job.wanted)[positions])
        if job.vectors is None or len(job.sent) < expected or not np.isfinite(job.vectors[in_layout]).all():
            raise _FaultyTile
        return job.vectors[in_layout].reshape(len(positions), -1)

    def stain(self, positions: Positions) -> StainColour | None:
        chosen = np.isin(self.job.sent, np.flatnonzero(self.job.wanted)[positions])
        return stain_colour(np.concatenate(self.job.densities)[chosen])


@dataclass(frozen=True)
class TwoPasses:
    first: Pipeline
    full: Pipeline
    fast: FastPass

    def run(
        self,
        sources: Sequence[SlideSource],
        readers: Readers,
        timing: Timing,
        advance: Advance,
        on_start: Callable[[], object],
    ) -> Generator[Bag | str, None, None]:
        """Yield each source's bag, partial or whole, or the reason that it has none, as `Pipeline.run` does."""
        # One slide has the encoder while the next is searched for tissue. MPS takes work from one thread only.
        at_once = 1 if self.full.hardware.device == "mps" else readers.tiling_processes + 1
        began, _ = time.perf_counter(), self.full.filter

        def load() -> None:
            _ = self.first.runtime, self.full.runtime
            on_start()

        def embedded(source: SlideSource) -> tuple[Bag | str, int]:
            job = self.full.lay(readers, source)
            loading.result()
            return self._bag(readers, job), len(job.sent)

        with ExitStack() as stack:
            # The encoders load while the first slide is searched for tissue.
            loading = stack.enter_context(ThreadPoolExecutor(1, thread_name_prefix="histograde-load")).submit(load)
            pool = stack.enter_context(ThreadPoolExecutor(at_once, thread_name_prefix="histograde-slide"))
            results = ordered_map(pool, embedded, sources, ahead=2 * at_once)
            stack.callback(results.close)
            stack.push(lambda kind, *_: readers.close() if kind else None)
            for bag, tiles in results:
                timing.tiles, timing.seconds = timing.tiles + tiles, time.perf_counter() - began
                advance(1)
                yield bag

    def _bag(self, readers: Readers, job: SlideJob) -> Bag | str:
        if job.layout and not job.layout.damaged_tiles and job.wanted.sum() >= MIN_TILES:
            rough = SlideJob(job.handle, job.layout, job.tile_names, job.recolour, job.wanted, scanner=job.scanner)
            self.first.embed_tiles(readers, rough, np.flatnonzero(job.wanted))
            first_pass = self.first.finish(rough)
            if isinstance(first_pass, Bag) and not first_pass.damaged_tiles:
                with suppress(_FaultyTile):
                    if bag := self.fast.partial_bag(_TilesOnRequest(first_pass, self.full, readers, job)):
                        return bag
        self.full.embed_tiles(readers, job, np.setdiff1d(np.flatnonzero(job.wanted), job.sent))
        return self.full.finish(job)
