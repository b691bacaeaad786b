"""Train a tile classifier for each fold, by any of the tile methods."""

import shutil
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import nn

from histograde.cohort.tile_labels import weak_class
from histograde.encoders.spec import Encoder
from histograde.encoders.trainable import save_trained
from histograde.execution.errors import HistogradeError
from histograde.execution.files import cache_folder
from histograde.execution.progress import log, progress
from histograde.features.embedder import Embedder
from histograde.optimisation.checkpoint import Checkpoint
from histograde.optimisation.loop import seeded
from histograde.optimisation.state import LossCurve
from histograde.scales.scale import Scale
from histograde.training.dataset import TrainingSet
from histograde.training.folds import Fold
from histograde.training.methods.table import METHODS
from histograde.training.settings import TrainingSettings
from histograde.training.tiles.learners import FrozenLearner, Learner, TunedLearner
from histograde.training.tiles.loop import train_classifier
from histograde.training.tiles.pool import FoldSplit, FoldTiles, TilePool
from histograde.training.tiles.sampling import not_among, unlabelled_tiles, weak_tiles
from histograde.training.tiles.teacher import pseudo_labels

TUNED_FOLDER = "tuned"  # in the cache


@dataclass(frozen=True)
class TileModels:
    """A TileModels holds one method's tile classifier for each fold."""

    layers: list[nn.Linear]  # for each fold, on vectors as the encoder gives them
    curves: list[LossCurve]
    encoder: Encoder | None  # if it was fine-tuned
    checkpoints: list[Checkpoint]
    warnings: list[str]

    def discard(self) -> None:
        """Delete what fine-tuning left in the cache."""
        for checkpoint in self.checkpoints:
            checkpoint.discard()
        if self.encoder is not None:
            shutil.rmtree(self.encoder.folder, ignore_errors=True)


def train_tile_models(
    data: TrainingSet, folds: Sequence[Fold], embedder: Embedder, scale: Scale, settings: TrainingSettings
) -> TileModels:
    """Train a classifier for each fold. A fine-tuned encoder is given only one fold."""
    pool, class_count = tile_pool(data, scale, settings), len(scale.tile_classes)
    warnings = _check_classes(pool, data, scale, settings)
    splits = [_fold_split(data, fold, settings.split_seed + number) for number, fold in enumerate(folds)]
    taught = pseudo_labels(pool, splits, embedder, class_count, settings) if settings.spec.needs_teacher else []
    if settings.fine_tunes:
        learner: Learner = TunedLearner(pool.groups, embedder, settings)
    else:
        bags = {slide.row.slide_id: slide.path for slide in data.slides}
        learner = FrozenLearner(pool.groups, embedder, bags, settings)

    layers, curves, encoder, checkpoints = [], [], None, []
    by_fold = [FoldTiles(pool, split, learner.readable) for split in splits]
    for number, labelled in enumerate(taught):
        by_fold[number] = replace(by_fold[number], pseudo_labelled=labelled[learner.readable[labelled.tiles]])
    plans = list(map(settings.spec.fit_function(), by_fold))
    schedules = learner.schedule, replace(learner.schedule, epochs=settings.further_epochs or learner.schedule.epochs)
    # Two fine-tuning methods may be given the same tiles. Seeded alike, they would share one encoder's cache entries.
    salt = [name for name, each in METHODS.items() if each.votes].index(settings.method) if settings.fine_tunes else 0
    with learner, progress(f"Training {settings.method}", sum(map(len, plans))) as advance:
        for number, stages in enumerate(plans):
            with seeded(learner.device, settings.seed, number, salt) as seed:
                classifier = learner.new_classifier(class_count)
                for stage, (train, validation) in enumerate(stages):
                    if settings.fine_tunes:
                        made_of = pool.digest, embedder.settings.identity(), embedder.hardware, settings, splits
                        checkpoints.append(Checkpoint.of(*made_of, stage, train.classes.tobytes()))
                    checkpoint = checkpoints[-1] if checkpoints else None
                    curve = train_classifier(
                        classifier, learner, train, validation, schedules[stage], seed, advance, checkpoint
                    )
            layer = classifier.layer.cpu()
            if not layer.weight.isfinite().all():
                raise HistogradeError("Training diverged. Give a lower --learning-rate.")
            if isinstance(learner, FrozenLearner):
                with torch.no_grad():
                    layer.weight.div_(learner.standardiser.spread)
                    layer.bias.sub_(layer.weight @ learner.standardiser.mean)
            elif isinstance(learner, TunedLearner) and classifier.network is not None:
                saved = save_trained(classifier.network, learner.encoder, cache_folder(TUNED_FOLDER) / uuid.uuid4().hex)
                name = f"{learner.encoder.pin.name}, fine-tuned"
                encoder = replace(saved, pin=saved.pin.model_copy(update={"name": name}))
            layers.append(layer)
            curves.append(curve)
    return TileModels(layers, curves, encoder, checkpoints, warnings)


def tile_pool(data: TrainingSet, scale: Scale, settings: TrainingSettings) -> TilePool:
    """Gather the labelled, weakly labelled and unlabelled tiles that the method uses."""
    method, seed = settings.spec, settings.split_seed
    labelled = data.labelled_tiles if method.needs_tile_labels else []
    weak = weak_tiles(data, scale, seed) if method.needs_weak_labels else []
    return TilePool(
        labelled,
        not_among(weak, labelled) if method.one_label_each else weak,
        not_among(unlabelled_tiles(data, seed), labelled) if method.needs_teacher else [],
    )


def _check_classes(pool: TilePool, data: TrainingSet, scale: Scale, settings: TrainingSettings) -> list[str]:
    """Refuse tiles with no benign class. Log and return warnings of lesser gaps."""
    trained_on = (group for group in pool.groups if group.row is None or group.row.split != "val")
    present = {int(index) for group in trained_on for index in np.unique(group.classes)}
    absent = [name for index, name in enumerate(scale.tile_classes) if index not in present]
    if 0 not in present and scale.ordered:
        raise HistogradeError(
            f"No tile to learn from is {absent[0]}, so every slide would be given a lesion. Unmarked tissue "
            f"has no label: outline or list some {absent[0]} tissue too."
        )
    warnings = []
    if absent:
        warnings.append(f"No tile to learn from is {' or '.join(absent)}, so such tissue is given another class.")
    unclear = sum(weak_class(example.row, scale) is None for example in data.examples)
    if unclear and settings.spec.needs_weak_labels:
        warnings.append(
            f"{unclear:,} slides give no weak labels, since a grade group leaves their primary pattern open."
        )
    for warning in warnings:
        log.warning("%s", warning)
    return warnings


def _fold_split(data: TrainingSet, fold: Fold, seed: int) -> FoldSplit:
    validation, held_out = (
        {data.examples[index].row.patient for index in part} for part in (fold.validation, fold.held_out)
    )
    return FoldSplit(
        validation | {slide.row.patient for slide in data.ungraded if slide.row.split == "val"}, held_out, seed
    )
