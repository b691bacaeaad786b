"""Make pseudo-labels: a larger network is trained on the labelled tiles, and classifies the others."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from histograde.encoders.resolve import resolve_encoder
from histograde.evaluation.metrics import Floats
from histograde.execution.cache import cache_file, is_cached
from histograde.execution.digests import digest
from histograde.execution.files import cache_folder
from histograde.execution.progress import progress
from histograde.features.embedder import Embedder
from histograde.optimisation.checkpoint import Checkpoint
from histograde.optimisation.loop import seeded
from histograde.training.folds import Indices
from histograde.training.settings import TrainingSettings
from histograde.training.tiles.learners import FrozenLearner, Learner, TunedLearner
from histograde.training.tiles.loop import LabelledTiles, classify, train_classifier
from histograde.training.tiles.pool import FoldSplit, FoldTiles, TilePool

MIN_PROBABILITY = 0.5


def pseudo_labels(
    pool: TilePool, splits: Sequence[FoldSplit], student: Embedder, class_count: int, settings: TrainingSettings
) -> list[LabelledTiles]:
    """Return each fold's pseudo-labels. They are cached, so every student in a study is trained on the same."""
    tuned = settings.fine_tunes or settings.tune_teacher
    own = replace(settings, init="pretrained" if tuned else "pretrained-frozen", seed=settings.split_seed)
    embedder = student.with_encoder(resolve_encoder(settings.teacher))
    taught_by = pool.digest, embedder.settings.identity(), embedder.hardware.precision, own
    paths = [_cache_path(taught_by, split) for split in splits]
    if missing := {path: split for path, split in zip(paths, splits, strict=True) if not is_cached(path)}:
        learner = TunedLearner(pool.groups, embedder, own) if tuned else FrozenLearner(pool.groups, embedder, {}, own)
        with learner:
            for path, split in missing.items():
                checkpoints = [Checkpoint.of(path.name, number) if tuned else None for number in range(own.teachers)]
                labelled = _teach(
                    learner, FoldTiles(pool, split, learner.readable), class_count, own.pseudo_labels, checkpoints
                )
                with cache_file(path) as temporary, temporary.open("wb") as file:
                    np.save(file, np.stack([labelled.tiles, labelled.classes]), allow_pickle=False)
                for checkpoint in filter(None, checkpoints):
                    checkpoint.discard()
    return [LabelledTiles(*np.load(path)) for path in paths]


def most_confident(probabilities: Floats, most: int) -> tuple[Indices, Indices]:
    """Return the positions and classes of each class's `most` likeliest tiles, of those likelier than not."""
    orders = [np.argsort(-column, kind="stable")[:most] for column in probabilities.T]
    kept = [order[probabilities[order, index] > MIN_PROBABILITY] for index, order in enumerate(orders)]
    return np.concatenate(kept), np.repeat(np.arange(len(kept)), [len(each) for each in kept])


def _teach(
    learner: Learner,
    tiles: FoldTiles,
    class_count: int,
    most: int,
    checkpoints: Sequence[Checkpoint | None],
) -> LabelledTiles:
    """Train a teacher for each of `checkpoints`, and let the one with the least validation loss label the tiles."""
    train, validation = tiles.labelled()
    candidates = tiles.unlabelled()
    if not len(candidates):
        return candidates
    best, least = None, np.inf
    with progress("Training the teacher", len(checkpoints)) as advance:
        for number, checkpoint in enumerate(checkpoints):
            with seeded(learner.device, tiles.split.seed, number) as seed:
                teacher = learner.new_classifier(class_count)
                curve = train_classifier(
                    teacher, learner, train, validation, learner.schedule, seed, advance, checkpoint
                )
            if best is None or curve.validation[curve.best_epoch] < least:
                best, least = teacher, curve.validation[curve.best_epoch]
    assert best is not None
    probabilities = torch.softmax(classify(best, learner, candidates.tiles), dim=1).numpy()
    positions, classes = most_confident(probabilities, most)
    return LabelledTiles(candidates.tiles[positions], classes)


def _cache_path(taught_by: object, split: FoldSplit) -> Path:
    return cache_folder("pseudo-labels") / f"{digest(repr((taught_by, split)))[:40]}.npy"
