"""Slides to bags: one unbroken stream of tiles through the encoder, with every finished bag cached."""

import hashlib
import time
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from histograde.encoders.resolve import restore_encoder
from histograde.encoders.runtime import Hardware, Runtime, Vector, start_runtime
from histograde.encoders.spec import Encoder
from histograde.execution.errors import SlideError
from histograde.execution.files import cache_folder
from histograde.execution.parallel import ordered_map, usable_cores
from histograde.execution.progress import Advance, log, progress
from histograde.features.bag import Bag
from histograde.features.kit import Kit
from histograde.features.store import read_bag, write_bag
from histograde.slides.base import Pixels, Slide
from histograde.slides.images import TileFolder
from histograde.slides.sources import SlideSource
from histograde.slides.tiling import PIPELINE_VERSION, TileLayout


@dataclass(frozen=True)
class Embedded:
    source: SlideSource
    path: Path  # the bag's file
    bag: Bag


@dataclass(frozen=True)
class Failed:
    source: SlideSource
    reason: str


@dataclass
class _Job:
    """A slide whose tiles are on their way through the encoder."""

    source: SlideSource
    path: Path
    slide: Slide
    layout: TileLayout
    readable: list[int] = field(default_factory=list)  # positions in the layout
    vectors: list[Vector] = field(default_factory=list)
    all_read: bool = False
    error: str | None = None


class Embedder:
    def __init__(self, kit: Kit, hardware: Hardware) -> None:
        self.kit, self.settings, self.hardware = kit, kit.settings, hardware
        self.tiles_embedded = 0
        self._reading_seconds = self._model_seconds = 0.0

    def with_encoder(self, encoder: Encoder) -> "Embedder":
        """The same tiles through another network."""
        return Embedder(self.kit.with_encoder(encoder), self.hardware)

    def embed(self, sources: Sequence[SlideSource]) -> Iterator[Embedded | Failed]:
        """An outcome for every source, as each is ready. One slide's failure does not stop the rest."""
        missing = []
        for source in sources:
            if (stored := self._stored(source)) is None:
                missing.append(source)
            else:
                yield stored
        if len(missing) < len(sources):
            log.info("Features were ready for %d of %d slides.", len(sources) - len(missing), len(sources))
        if missing:
            runtime = start_runtime(self.kit.encoder or restore_encoder(self.settings.encoder), self.hardware)
            with progress("Embedding", len(missing)) as advance:
                yield from self._embed_afresh(missing, runtime, advance)
        if self.tiles_embedded:
            log.info(
                "Embedded %s tiles on %s in %s: %.1f s waiting for the model, %.1f s for reading.",
                *(f"{self.tiles_embedded:,}", self.hardware.device, self.hardware.precision),
                *(self._model_seconds, self._reading_seconds),
            )

    def _stored(self, source: SlideSource) -> Embedded | Failed | None:
        try:
            path = source.path if source.kind == "features" else self._cache_path(source)
            bag = read_bag(path)
        except (SlideError, OSError) as error:
            # A cached bag that is absent or damaged is made again.
            return Failed(source, _reason(error)) if source.kind == "features" else None
        if not bag.settings.matches(self.settings):
            return Failed(source, f"Its features are of {bag.settings}, not of {self.settings}. Embed it again.")
        return Embedded(source, path, bag)

    def _cache_path(self, source: SlideSource) -> Path:
        settings = (
            self.settings.encoder.fingerprint,
            self.settings.tiling.model_dump_json(exclude_none=True),
            self.hardware.precision,
        )
        key = hashlib.sha256(repr((PIPELINE_VERSION, source.signature(), source.mpp, settings)).encode()).hexdigest()
        return cache_folder("features") / key[:2] / f"{key[2:40]}.h5"

    def _embed_afresh(
        self, sources: Sequence[SlideSource], runtime: Runtime, advance: Advance
    ) -> Iterator[Embedded | Failed]:
        # The encoder draws tiles ahead of its vectors, across slides, so small slides leave it no gaps.
        jobs: deque[_Job] = deque()
        failures: list[Failed] = []
        with closing(self._tiles(sources, jobs, failures, advance)) as tiles:
            vectors = runtime.encode(tiles)
            while True:
                started, reading_before = time.perf_counter(), self._reading_seconds
                vector = next(vectors, None)
                self._model_seconds += time.perf_counter() - started - (self._reading_seconds - reading_before)
                if vector is not None:
                    next(job for job in jobs if len(job.vectors) < len(job.readable)).vectors.append(vector)
                    self.tiles_embedded += 1
                while jobs and jobs[0].all_read and len(jobs[0].vectors) == len(jobs[0].readable):
                    yield self._finish(jobs.popleft())
                if vector is None:
                    break
        yield from failures

    def _tiles(
        self, sources: Sequence[SlideSource], jobs: deque[_Job], failures: list[Failed], advance: Advance
    ) -> Generator[Pixels, None, None]:
        ahead = min(usable_cores() // 2 + 1, 8)
        started = time.perf_counter()
        with ThreadPoolExecutor(ahead, thread_name_prefix="histograde-open") as pool:
            for job in ordered_map(pool, self._prepare, sources, ahead):
                if isinstance(job, Failed):
                    failures.append(job)
                    advance(1)
                    continue
                jobs.append(job)
                for tile in self._read(job, advance):
                    self._reading_seconds += time.perf_counter() - started
                    yield tile
                    started = time.perf_counter()

    def _prepare(self, source: SlideSource) -> _Job | Failed:
        try:
            # Before reading, so that a slide which changes meanwhile is not cached as its new self.
            path = self._cache_path(source)
            with ExitStack() as stack:
                slide = stack.enter_context(source.open())
                layout = source.lay_tiles(slide, self.settings.tiling)
                stack.pop_all()
        except Exception as error:  # whatever one file provokes in a decoder belongs in that file's row
            return Failed(source, _reason(error))
        return _Job(source, path, slide, layout)

    def _read(self, job: _Job, advance: Advance) -> Iterator[Pixels]:
        corners, side_px = job.layout.corners, self.settings.encoder.recipe.input_px
        try:
            with job.slide, closing(job.slide.read_tiles(corners, job.layout.side_level0, side_px)) as tiles:
                for position, tile in enumerate(tiles):
                    advance(1 / len(corners))
                    if tile is not None:
                        job.readable.append(position)
                        yield tile
        except Exception as error:  # as in `_prepare`
            job.error = _reason(error)
        job.all_read = True

    def _finish(self, job: _Job) -> Embedded | Failed:
        if job.error or not job.vectors:
            return Failed(job.source, job.error or "None of its tiles could be read. Copy or scan it again.")
        features, layout, slide = np.stack(job.vectors), job.layout, job.slide
        if not np.isfinite(features).all():
            return Failed(job.source, "The encoder overflowed on it. Use --precision fp32.")
        corners = layout.corners[job.readable]
        bag = Bag(
            features=features,
            corners=corners,
            side_level0=layout.side_level0,
            mpp=layout.mpp,
            tissue_share=min(float(layout.tissue_shares[job.readable].sum()), 1.0),
            damaged_tiles=layout.damaged_tiles + len(layout.corners) - len(corners),
            settings=self.settings,
            precision=self.hardware.precision,
            tissue_fractions=layout.tissue_fractions[job.readable],
            tile_names=tuple(slide.file_at(c).name for c in corners.tolist()) if isinstance(slide, TileFolder) else (),
        )
        write_bag(job.path, bag)
        return Embedded(job.source, job.path, bag)


def _reason(error: Exception) -> str:
    """Free of the file's name, which may identify a patient and would end up in a grader."""
    if isinstance(error, SlideError):
        return str(error)
    log.debug("A slide failed.", exc_info=error)
    return f"It could not be read ({getattr(error, 'strerror', None) or type(error).__name__})."
