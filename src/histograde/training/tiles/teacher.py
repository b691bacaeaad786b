"""Pseudo-labels: what a larger network, taught by the labelled tiles alone, makes of the other tiles."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from histograde.encoders.resolve import resolve_encoder
from histograde.evaluation.metrics import Floats
from histograde.execution.files import atomic_file, cache_folder
from histograde.execution.progress import progress
from histograde.features.embedder import Embedder
from histograde.optimisation.checkpoint import Checkpoint
from histograde.optimisation.loop import seeded
from histograde.training.folds import Indices
from histograde.training.settings import TrainingSettings
from histograde.training.tiles.learners import FrozenLearner, Learner, TunedLearner
from histograde.training.tiles.loop import LabelledTiles, classify, train_classifier
from histograde.training.tiles.pool import FoldSplit, TilePool

SURE = 0.5


def pseudo_labels(
    pool: TilePool, splits: Sequence[FoldSplit], student: Embedder, class_count: int, settings: TrainingSettings
) -> list[LabelledTiles]:
    """For each fold, from its own teacher. They are cached, so every student in a study learns from the same."""
    tuned = settings.fine_tunes or settings.tune_teacher
    own = replace(settings, init="pretrained" if tuned else "pretrained-frozen", seed=settings.split_seed)
    embedder = student.with_encoder(resolve_encoder(settings.teacher))
    taught_by = pool.digest, embedder.settings.identity(), embedder.hardware.precision, own
    paths = [_cache_path(taught_by, split) for split in splits]
    if missing := {path: split for path, split in zip(paths, splits, strict=True) if not path.exists()}:
        learner = TunedLearner(pool.groups, embedder, own) if tuned else FrozenLearner(pool.groups, embedder, {}, own)
        with learner:
            for path, split in missing.items():
                checkpoints = [Checkpoint.of(path.name, number) if tuned else None for number in range(own.teachers)]
                lessons = _teach(learner, pool, split, class_count, own.pseudo_labels, checkpoints)
                with atomic_file(path) as temporary, temporary.open("wb") as file:
                    np.save(file, np.stack([lessons.tiles, lessons.classes]), allow_pickle=False)
                for checkpoint in filter(None, checkpoints):
                    checkpoint.discard()
    return [LabelledTiles(*np.load(path)) for path in paths]


def surest(probabilities: Floats, most: int) -> tuple[Indices, Indices]:
    """The positions and classes of each class's `most` likeliest tiles, of those that are likelier than not."""
    orders = [np.argsort(-column, kind="stable")[:most] for column in probabilities.T]
    kept = [order[probabilities[order, index] > SURE] for index, order in enumerate(orders)]
    return np.concatenate(kept), np.repeat(np.arange(len(kept)), [len(each) for each in kept])


def _teach(
    learner: Learner,
    pool: TilePool,
    split: FoldSplit,
    class_count: int,
    most: int,
    checkpoints: Sequence[Checkpoint | None],
) -> LabelledTiles:
    """A teacher is trained for each of `checkpoints`, and the best one labels."""
    learn, stop = pool.labelled(split, learner.readable)
    candidates = pool.open(split, learner.readable)
    if not len(candidates):
        return candidates
    best, least = None, np.inf
    with progress("Training the teacher", len(checkpoints)) as advance:
        for number, checkpoint in enumerate(checkpoints):
            with seeded(learner.device, split.seed, number) as seed:
                teacher = learner.new_classifier(class_count)
                curve = train_classifier(teacher, learner, learn, stop, learner.schedule, seed, advance, checkpoint)
            if best is None or curve.validation[curve.best_epoch] < least:
                best, least = teacher, curve.validation[curve.best_epoch]
    assert best is not None
    probabilities = torch.softmax(classify(best, learner, candidates.tiles), dim=1).numpy()
    positions, classes = surest(probabilities, most)
    return LabelledTiles(candidates.tiles[positions], classes)


def _cache_path(taught_by: object, split: FoldSplit) -> Path:
    return cache_folder("pseudo-labels") / f"{hashlib.sha256(repr((taught_by, split)).encode()).hexdigest()[:40]}.npy"
