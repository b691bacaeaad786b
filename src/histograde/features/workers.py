"""Embed slides on workers, one for each GPU or those of a cluster, which write the bags to a shared cache."""

import math
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial
from pathlib import Path

from histograde.encoders.runtime import choose_hardware
from histograde.execution.errors import HistogradeError
from histograde.execution.executor import run_all
from histograde.execution.files import atomic_file, cache_folder
from histograde.execution.processes import Environment
from histograde.features.pipeline import Pipeline, Timing
from histograde.features.readers import Readers
from histograde.features.setup import EmbeddingSetup
from histograde.features.store import cached_bag, write_bag
from histograde.slides.sources import SlideSource

KILLED_WORKERS = "It killed each worker that tried it. Give the workers more memory."

_MAX_BATCH_SLIDES = 8
_MIN_BATCHES = 64
_SHARED_DISK_SECONDS = 60  # how long a network disk may take to show one machine's file to another


@dataclass(frozen=True)
class WorkerOptions:
    device: str  # as each worker is to understand it
    precision: str
    environments: Sequence[Environment] = ()  # of local workers, one for each GPU
    cluster: str | None = None


@dataclass(frozen=True)
class EmbedTask:
    source: SlideSource
    path: Path  # where its bag belongs


def cluster_options(address: str, device: str, precision: str) -> WorkerOptions:
    """Return the options for a cluster. A worker decides what `auto` means, since this machine may have no GPU."""
    cache = cache_folder("features").absolute()
    cache.mkdir(parents=True, exist_ok=True)
    with atomic_file(cache / ".probe") as probe:
        probe.touch()
        ((_, chosen),) = run_all(partial(_choose_precision, device, precision), [probe], cluster=address)
    return WorkerOptions("cpu" if chosen == "int8" else device, chosen, cluster=address)


def _choose_precision(device: str, precision: str, probe: Path) -> str:
    # Opened, not looked up: a network disk remembers for a while which names it did not have.
    try:
        probe.read_bytes()
    except OSError as error:
        raise HistogradeError(
            f"The workers cannot see the cache {probe.parent}. Set HISTOGRADE_CACHE to a folder that they share."
        ) from error
    return choose_hardware(device, precision).precision


def embed_on_workers(
    tasks: Sequence[EmbedTask], setup: EmbeddingSetup, options: WorkerOptions, timing: Timing
) -> Iterator[tuple[EmbedTask, str | None]]:
    """Yield each task once its bag is written, or with the reason that it has none."""
    # Within a batch, one slide is searched for tissue while the last is in the encoder.
    size = min(math.ceil(len(tasks) / _MIN_BATCHES), _MAX_BATCH_SLIDES)
    sent = [EmbedTask(with_absolute_paths(task.source), task.path) for task in tasks]
    own = {id(away): task for away, task in zip(sent, tasks, strict=True)}
    batches, writer = [sent[start : start + size] for start in range(0, len(sent), size)], _BagWriter(setup, options)
    while batches:
        again = []
        finished = run_all(
            writer, batches, workers=options.environments, cluster=options.cluster, if_lost=lambda batch: None
        )
        for batch, result in finished:
            if result is None and len(batch) > 1:
                again += [[task] for task in batch]
                continue
            reasons, spent = result or ([KILLED_WORKERS], Timing())
            timing.add(spent)
            for task, reason in zip(batch, reasons, strict=True):
                if reason is None:
                    _wait_for(task.path)
                yield own[id(task)], reason
        batches = again


def with_absolute_paths(source: SlideSource) -> SlideSource:
    """Return the source with absolute paths, for a worker that has another working folder."""
    values = {field.name: getattr(source, field.name) for field in fields(source)}
    paths = {name: value.absolute() for name, value in values.items() if isinstance(value, Path)}
    return replace(source, **paths)  # type: ignore[arg-type]


def _wait_for(path: Path) -> None:
    deadline = time.monotonic() + _SHARED_DISK_SECONDS
    while not path.exists():
        if time.monotonic() > deadline:
            raise HistogradeError(
                f"A worker wrote {path}, which this machine cannot see. Set HISTOGRADE_CACHE to a folder that all "
                "machines share."
            )
        time.sleep(0.5)
        with suppress(OSError):
            os.listdir(path.parent)  # noqa: PTH208  which makes a network disk look again


class _BagWriter:
    """A _BagWriter stays on a worker for the run, so that the encoder is loaded and the readers start once."""

    def __init__(self, setup: EmbeddingSetup, options: WorkerOptions) -> None:
        self._setup, self._device, self._precision = setup, options.device, options.precision

    @cached_property
    def _started(self) -> tuple[Pipeline, Readers]:
        hardware = choose_hardware(self._device, self._precision)
        return Pipeline(self._setup, hardware), Readers(feeding_gpu=hardware.device != "cpu")

    def __call__(self, tasks: Sequence[EmbedTask]) -> tuple[list[str | None], Timing] | None:
        (pipeline, readers), timing = self._started, Timing()
        reasons: dict[Path, str] = {}
        # A worker that died may have finished some of them.
        missing = [task for task in tasks if not _is_cached(task)]
        try:
            made = pipeline.run([task.source for task in missing], readers, timing, lambda amount: None)
            for task, bag in zip(missing, made, strict=True):
                if isinstance(bag, str):
                    reasons[task.path] = bag
                else:
                    write_bag(task.path, bag, in_cache=True)
        except BaseException:
            # Its readers are closed, and the next batch would take that for its own slides' fault.
            del self._started
            raise
        return [reasons.get(task.path) for task in tasks], timing


def _is_cached(task: EmbedTask) -> bool:
    return (bag := cached_bag(task.path)) is not None and not bag.damaged_tiles
