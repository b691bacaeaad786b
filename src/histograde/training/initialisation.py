"""The encoder that an initialisation starts from."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from histograde.encoders.presets import DEFAULT_ENCODER, find_preset
from histograde.encoders.spec import Encoder
from histograde.encoders.trainable import random_encoder
from histograde.execution.files import PathLike, cache_folder
from histograde.features.embedder import Embedder
from histograde.pretraining.processes import Process
from histograde.pretraining.simclr import SimclrSettings, pretrain_encoder
from histograde.slides.sources import SlideSource
from histograde.training.settings import TrainingSettings


def first_encoder(name: PathLike | None, runs: Sequence[TrainingSettings]) -> PathLike | None:
    """What to set an embedder up with. Where every run starts from random weights, none are downloaded."""
    if any(run.start != "random" for run in runs):
        # A cluster's workers do not start in this folder.
        return Path(name).absolute() if name and not find_preset(str(name)) and Path(name).is_dir() else name
    return random_encoder(name or DEFAULT_ENCODER, runs[0].split_seed).folder


def initialise_encoder(
    embedder: Embedder, name: PathLike, sources: Sequence[SlideSource], settings: TrainingSettings
) -> Embedder:
    """`embedder`, which is of the encoder `name`, under `settings.init`. SimCLR sees `sources` and no other slide."""
    if settings.start == "random":
        return embedder.with_encoder(random_encoder(name, settings.split_seed))
    if settings.start == "simclr":
        return embedder.with_encoder(_pretrained(embedder, name, sources, settings))
    return embedder


def simclr_settings(embedder: Embedder, settings: TrainingSettings) -> SimclrSettings:
    epochs = {} if settings.pretrain_epochs is None else {"epochs": settings.pretrain_epochs}
    return SimclrSettings(tiling=embedder.settings.tiling, seed=settings.split_seed, **epochs)


def _pretrained(
    embedder: Embedder, name: PathLike, sources: Sequence[SlideSource], settings: TrainingSettings
) -> Encoder:
    """Kept in the cache under its slides and settings, so that it is made once, and resumes if it was cut short."""
    own, pin = simclr_settings(embedder, settings), embedder.settings.encoder
    slides = sorted((source.signature(), source.mpp or 0) for source in sources)
    key = hashlib.sha256(repr((pin.fingerprint, own.model_dump_json(), slides)).encode()).hexdigest()
    folder = cache_folder("simclr") / key[:40]
    encoder = pretrain_encoder(sources, name, folder, own, Process(embedder.hardware.device)).encoder
    return replace(encoder, pin=encoder.pin.model_copy(update={"name": f"{pin.name}-simclr"}))
