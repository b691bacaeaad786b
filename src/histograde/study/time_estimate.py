"""Estimate how long a study's runs will take at most, by timing a few steps of each on this machine."""

import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np
import torch

from histograde.encoders.resolve import resolve_encoder
from histograde.encoders.runtime import has_bf16
from histograde.encoders.spec import Encoder
from histograde.encoders.trainable import encode_images, load_trainable
from histograde.study.runs import EncodedSplit, Run, Study
from histograde.training.bags.cross_validation import cross_validate
from histograde.training.fit import task_of
from histograde.training.folds import VALIDATION_SHARE, Fold
from histograde.training.initialisation import simclr_settings
from histograde.training.methods.heads import schedule_of
from histograde.training.methods.table import METHODS
from histograde.training.settings import TrainingSettings
from histograde.training.tiles.classifiers import tile_pool
from histograde.training.tiles.learners import FROZEN, TUNED

_PROBE_BAGS, _PROBE_TRIES, _PROBE_TILES = 16, 3, 8
_FORWARD_SHARE = 1 / 4  # the time to embed a tile, as a share of the time to train on it


@dataclass(frozen=True)
class TimeEstimate:
    """A TimeEstimate holds how long each run of a study should take, and the work that they share."""

    runs: Mapping[Run, float]  # seconds
    shared: float  # seconds for embedding, pre-training and teachers

    @property
    def seconds(self) -> float:
        return sum(self.runs.values()) + self.shared

    @property
    def useful_processes(self) -> int:
        """Return how many processes help. With more, the longest run would go on alone, on few cores."""
        return max(round(sum(self.runs.values()) / max(self.runs.values())), 1) if self.runs else 1

    def seconds_left(self, done: Collection[Run], elapsed: float) -> float:
        """Extrapolate from the pace so far. Until half is done, never exceed the estimate: first runs are slow."""
        left = sum(seconds for run, seconds in self.runs.items() if run not in done)
        spent = sum(self.runs[run] for run in done)
        return left * (elapsed / spent if spent > left else min(elapsed / spent, 1))


def estimate_time(study: Study, runs: Sequence[Run], split: EncodedSplit) -> TimeEstimate:
    """Estimate the time in one process if no run stops early, with any embedding and pre-training still due."""
    embedder, slides = split.embedder, [*split.train.slides, *split.test.slides]
    all_tiles = sum(slide.tiles for slide in slides)

    @cache
    def step(name: str | None) -> float:
        """Return the seconds to train this encoder on one tile. None means the study's own encoder."""
        own = embedder.setup.encoder_here() if name is None else None
        return _seconds_per_tile(own or resolve_encoder(str(name)), embedder.hardware.device)

    @cache
    def one_run(method: str, init: str) -> float:
        settings = study.settings_of(Run(method, init, 1))
        if not settings.spec.votes:
            return _head_seconds(split, study, settings)
        tiles = _training_tiles(split, study, settings)
        if settings.fine_tunes:
            return step(None) * (tiles + _FORWARD_SHARE * all_tiles)
        return settings.folds * tiles * _frozen_seconds_per_tile(split, settings)

    shared = 0.0
    for start in {run.init.removesuffix("-frozen") for run in runs} - study.splits.keys():
        shared += step(None) * _FORWARD_SHARE * all_tiles
        if start == "simclr":
            simclr = simclr_settings(embedder, study.settings)
            drawn = sum(min(slide.tiles, simclr.tiles_per_slide) for slide in split.train.slides)
            shared += step(None) * 2 * drawn * simclr.epochs
    students = [each for each in map(study.settings_of, runs) if each.spec.needs_teacher]
    for tuned, folds in {
        (each.fine_tunes or each.tune_teacher, 1 if each.fine_tunes else each.folds) for each in students
    }:
        own = replace(students[0], method="supervised", init="pretrained")
        trained = tuned * folds * own.teachers * _training_tiles(split, study, own)
        shared += step(own.teacher) * (trained + _FORWARD_SHARE * all_tiles * (folds if tuned else 1))
    return TimeEstimate({run: one_run(run.method, run.init) for run in runs}, shared)


def _training_tiles(split: EncodedSplit, study: Study, settings: TrainingSettings) -> float:
    """Return how many tiles one fold trains on, over all its epochs."""
    schedule = (TUNED if settings.fine_tunes else FROZEN).under(settings)
    tiles = sum(map(len, tile_pool(split.train, study.scale, settings).groups)) * _training_share(settings)
    return min(tiles, schedule.epoch_tiles or tiles) * schedule.epochs


def _training_share(settings: TrainingSettings) -> float:
    return (1 - 1 / settings.folds) * (1 - VALIDATION_SHARE)


def _head_seconds(split: EncodedSplit, study: Study, settings: TrainingSettings) -> float:
    if candidates := settings.spec.candidates:
        on_bags = [name for name in candidates if not METHODS[name].votes]
        return sum(_head_seconds(split, study, replace(settings, method=name)) for name in on_bags)
    examples = split.train.examples
    sample = examples[:: max(len(examples) // _PROBE_BAGS, 1)]
    everything = np.arange(len(sample))
    fold, quick = Fold(everything, everything[: len(sample) // 5 + 1], everything[:1]), replace(settings, epochs=1)
    task = task_of(sample, [fold], study.scale, quick, split.embedder.hardware.device)
    epoch = _best_time(partial(cross_validate, settings.method, task, lambda _: None)) / len(sample)
    epochs = schedule_of(settings.method, settings, len(examples)).max_epochs if settings.spec.has_epochs else 1
    return epoch * len(examples) * _training_share(settings) * epochs * settings.folds


def _frozen_seconds_per_tile(split: EncodedSplit, settings: TrainingSettings) -> float:
    size, width = FROZEN.under(settings).batch_size, split.train.examples[0].features().shape[1]
    weight, vectors = torch.zeros(width, 4, requires_grad=True), torch.ones(size, width)
    optimiser = torch.optim.Adam([weight])

    def step() -> None:
        (vectors @ weight).log_softmax(dim=1).mean().backward()
        optimiser.step()

    return _best_time(step) / size


def _seconds_per_tile(encoder: Encoder, device: str) -> float:
    network, side = load_trainable(encoder).to(device), encoder.pin.recipe.input_px
    images = torch.zeros(_PROBE_TILES * (1 if device == "cpu" else 4), 3, side, side, device=device)
    in_bf16 = has_bf16(device)

    def step() -> None:
        with torch.autocast(images.device.type, torch.bfloat16, enabled=in_bf16):
            loss = encode_images(network, images).sum()
        loss.backward()
        next(network.parameters()).sum().item()  # waits for a GPU

    return _best_time(step) / len(images)


def _best_time(work: Callable[[], object]) -> float:
    """Return the shortest of a few timings, since the first is slow while libraries warm up."""
    times = []
    for _ in range(_PROBE_TRIES):
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return min(times)
