"""Bags made by workers, one for each GPU or those of a cluster, which write them to the cache that all share."""

import math
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial
from pathlib import Path

from histograde.encoders.runtime import choose_hardware
from histograde.execution.errors import HistogradeError, SlideError
from histograde.execution.executor import run_all
from histograde.execution.files import atomic_file, cache_folder
from histograde.execution.processes import Environment
from histograde.features.pipeline import Pipeline, Timing
from histograde.features.readers import Readers
from histograde.features.setup import EmbeddingSetup
from histograde.features.store import read_bag, write_bag
from histograde.slides.sources import SlideSource

LOST = "It killed each worker that tried it. Give the workers more memory."

_MAX_SLIDES_A_TASK = 8
_MIN_TASKS = 64
_SHARED_DISK_SECONDS = 60  # how long a network disk may take to show one machine's file to another


@dataclass(frozen=True)
class WorkerOptions:
    device: str  # as each worker is to understand it
    precision: str
    workers: Sequence[Environment] = ()
    cluster: str | None = None


@dataclass(frozen=True)
class EmbedTask:
    source: SlideSource
    path: Path  # where its bag belongs


def spread_over_cluster(address: str, device: str, precision: str) -> WorkerOptions:
    """A worker settles what `auto` means, since the machine that gives the command may have no GPU."""
    cache = cache_folder("features").absolute()
    cache.mkdir(parents=True, exist_ok=True)
    with atomic_file(cache / ".probe") as probe:
        probe.touch()
        ((_, settled),) = run_all(partial(_settle, device, precision), [probe], cluster=address)
    return WorkerOptions("cpu" if settled == "int8" else device, settled, cluster=address)


def _settle(device: str, precision: str, probe: Path) -> str:
    # Opened, not looked up: a network disk remembers for a while which names it did not have.
    try:
        probe.read_bytes()
    except OSError as error:
        raise HistogradeError(
            f"The workers cannot see the cache {probe.parent}. Set HISTOGRADE_CACHE to a folder that they share."
        ) from error
    return choose_hardware(device, precision).precision


def fill_on_workers(
    orders: Sequence[EmbedTask], setup: EmbeddingSetup, spread: WorkerOptions, timing: Timing
) -> Iterator[tuple[EmbedTask, str | None]]:
    """Each order once its bag is written, or with the reason that it has none."""
    # Within a task, one slide is searched for tissue while the last is in the encoder.
    size = min(math.ceil(len(orders) / _MIN_TASKS), _MAX_SLIDES_A_TASK)
    sent = [EmbedTask(located(order.source), order.path) for order in orders]
    own = {id(away): order for away, order in zip(sent, orders, strict=True)}
    tasks, filler = [sent[start : start + size] for start in range(0, len(sent), size)], _Filler(setup, spread)
    while tasks:
        again = []
        finished = run_all(filler, tasks, workers=spread.workers, cluster=spread.cluster, if_lost=lambda task: None)
        for task, result in finished:
            if result is None and len(task) > 1:
                again += [[order] for order in task]
                continue
            reasons, spent = result or ([LOST], Timing())
            timing.add(spent)
            for order, reason in zip(task, reasons, strict=True):
                if reason is None:
                    _wait_for(order.path)
                yield own[id(order)], reason
        tasks = again


def located(source: SlideSource) -> SlideSource:
    """For a worker, which has a working folder of its own."""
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


class _Filler:
    """Stays on a worker for the run, so that the encoder is loaded and the readers are started once."""

    def __init__(self, setup: EmbeddingSetup, spread: WorkerOptions) -> None:
        self._setup, self._device, self._precision = setup, spread.device, spread.precision

    @cached_property
    def _started(self) -> tuple[Pipeline, Readers]:
        hardware = choose_hardware(self._device, self._precision)
        return Pipeline(self._setup, hardware), Readers(feeding_gpu=hardware.device != "cpu")

    def __call__(self, orders: Sequence[EmbedTask]) -> tuple[list[str | None], Timing] | None:
        (pipeline, readers), timing = self._started, Timing()
        reasons: dict[Path, str] = {}
        # A worker that died may have finished some of them.
        missing = [order for order in orders if not _is_filled(order)]
        try:
            made = pipeline.run([order.source for order in missing], readers, timing, lambda amount: None)
            for order, bag in zip(missing, made, strict=True):
                if isinstance(bag, str):
                    reasons[order.path] = bag
                else:
                    write_bag(order.path, bag)
        except BaseException:
            # Its readers are closed, and the next task would take that for its own slides' fault.
            del self._started
            raise
        return [reasons.get(order.path) for order in orders], timing


def _is_filled(order: EmbedTask) -> bool:
    try:
        return not read_bag(order.path).damaged_tiles
    except SlideError:
        return False
