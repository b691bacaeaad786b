"""What the embedding benchmarks share: whole processes, timed from start to exit, with no features cached."""

import csv
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path

import psutil

from histograde.encoders.resolve import resolve_encoder
from histograde.encoders.runtime import choose_hardware, start_runtime
from histograde.slides.discovery import source_at
from histograde.slides.tiling import Tiling

TILE_UM = 187.5


@dataclass(frozen=True)
class Run:
    seconds: float
    peak_bytes: int  # resident, of the process and its children together
    output: str
    tiles: int = 0

    @property
    def rate(self) -> float:
        return self.tiles / self.seconds


@contextmanager
def workspace() -> Iterator[Path]:
    """A scratch folder with a cache of its own, so that the user's is neither used nor emptied."""
    with tempfile.TemporaryDirectory() as name:
        os.environ["HISTOGRADE_CACHE"] = str(Path(name, "cache"))
        yield Path(name)


def timed(command: Sequence[object], watch_memory: bool = False) -> Run:
    with tempfile.TemporaryFile("w+") as output:
        started, peak = time.perf_counter(), 0
        process = subprocess.Popen([str(word) for word in command], stdout=output, stderr=output)
        while watch_memory and process.poll() is None:
            with suppress(psutil.Error):
                root = psutil.Process(process.pid)
                peak = max(peak, sum(each.memory_info().rss for each in (root, *root.children(recursive=True))))
            with suppress(subprocess.TimeoutExpired):
                process.wait(0.5)  # a look takes 2 ms of a core from the command
        status, seconds = process.wait(), time.perf_counter() - started
        output.seek(0)
        text = output.read()
    if status:
        sys.exit(f"{command} failed:\n{text}")
    return Run(seconds, peak, text)


def histograde(command: str, *arguments: object, scratch: Path, watch_memory: bool = False) -> Run:
    """`embed` or `grade`. The converted encoder and an int8 calibration stay cached."""
    for folder in (scratch / "cache" / "features", scratch / command):
        shutil.rmtree(folder, ignore_errors=True)
    run = timed([sys.executable, "-m", "histograde", command, *arguments, "--out", scratch / command], watch_memory)
    with (scratch / command / ("slides.csv" if command == "embed" else "grades.csv")).open(encoding="utf-8") as table:
        return Run(run.seconds, run.peak_bytes, run.output, sum(int(row["tiles"]) for row in csv.DictReader(table)))


def encoder_rate(name: str, slide: Path, seconds: float = 5) -> float:
    """Tiles a second of the encoder alone, warmed up, on 256 of this slide's tiles in memory."""
    encoder, source = resolve_encoder(name), source_at(slide)
    with source.open() as opened:
        layout = source.lay_tiles(opened, Tiling(tile_um=TILE_UM))
        read = opened.read_tiles(layout.corners[:256], layout.side_level0, encoder.pin.recipe.input_px)
        tiles = [tile for tile in read if tile is not None]
    hardware = choose_hardware()
    runtime = start_runtime(encoder, hardware)

    def rate(count: int) -> float:
        started = time.perf_counter()
        return sum(1 for _ in runtime.encode(islice(cycle(tiles), count))) / (time.perf_counter() - started)

    batch = 16 if hardware.device == "cpu" else 256
    rate(2 * batch)
    return rate(batch * max(round(rate(4 * batch) * seconds / batch), 1))
