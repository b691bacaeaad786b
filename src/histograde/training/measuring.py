"""Give a fitted grader its measurements of cancer, and check them out of fold."""

from collections.abc import Sequence
from dataclasses import replace
from typing import cast

import numpy as np
import torch
from torch import nn

from histograde.execution.progress import progress
from histograde.features.bag import Bag
from histograde.features.store import read_bag
from histograde.grader.evidence import classified_tiles
from histograde.grader.grader import Grader
from histograde.grader.measurements import ClassifiedTiles, measure
from histograde.grader.tile_assignment import best_fitting_score, first_tumour_class
from histograde.grader.tile_patterns import TilePatternModel
from histograde.models.head import Head
from histograde.training.dataset import ScoredExamples, TileGroup
from histograde.training.fit import Fit
from histograde.training.measurement_accuracy import MeasuredSlide, describe_accuracy
from histograde.training.tile_patterns import WeakBag, expected_proportions, fit_tile_patterns
from histograde.training.tiles.vectors import tile_vectors

# The classifier is linear, so more tiles than these cost time and add little.
_MAX_SLIDES, _MAX_TILES, _MAX_LABELLED_TILES = 400, 30_000, 10_000
_SLIDES_CHECKED_FOR_COORDINATES = 20
_MIN_SLIDES_A_SIDE = 3


def add_measurements(
    fit: Fit, grader: Grader, out_of_fold: ScoredExamples, labelled: Sequence[TileGroup]
) -> tuple[Grader, ScoredExamples]:
    """Return the grader with a tile pattern model if it needs one, and with a note of how exact its measurements are.

    Grades and probabilities do not change. The scores that are returned mark each slide whose tiles contradict its
    grade, since `grade` sends such slides to review.
    """
    settings, models = grader.settings, None
    if not settings.scale.has_cancer:
        return grader, out_of_fold
    if not settings.votes:
        if not settings.scale.cancer_index or not _has_coordinates(fit):
            return grader, out_of_fold
        if (fitted := _fit_models(fit, labelled)) is None:
            note = (
                f"This grader does not measure cancer. To learn where it lies, it needs {_MIN_SLIDES_A_SIDE} or more "
                "training slides with cancer and as many without, or annotations of both kinds of tissue."
            )
            return replace(grader, settings=settings.model_copy(update={"measurement_note": note})), out_of_fold
        grader.ensemble.tile_patterns, *models = fitted
    measured = _measure_out_of_fold(fit, grader, models, out_of_fold, labelled)
    note = describe_accuracy(list(measured.values()), settings, has_tile_labels=bool(labelled))
    flawed = out_of_fold.scores.flawed.copy()
    flawed[[position for position, each in measured.items() if each.measurements.contradiction]] = True
    settings = settings.model_copy(update={"tile_patterns": models is not None, "measurement_note": note})
    return replace(grader, settings=settings), replace(out_of_fold, scores=replace(out_of_fold.scores, flawed=flawed))


def _has_coordinates(fit: Fit) -> bool:
    spaced = fit.examples[:: max(len(fit.examples) // _SLIDES_CHECKED_FOR_COORDINATES, 1)]
    return any(read_bag(each.slides[0].path, each.slides[0].source.mpp).on_slide for each in spaced)


def _fit_models(fit: Fit, labelled: Sequence[TileGroup]) -> list[TilePatternModel] | None:
    """Fit a model on all patients, then one without each fold's. Return None if the labels cannot teach one."""
    task, rng = fit.task, np.random.default_rng(fit.task.settings.seed)
    labelled = [group for group in labelled if group.row is None or group.row.split != "val"]
    bags = [*_slide_bags(fit, rng), *_labelled_bags(fit, labelled, rng)]
    with_cancer = sum(bool(bag.expected[first_tumour_class(task.scale) :].any()) for bag in bags)
    if min(with_cancer, len(bags) - with_cancer) < _MIN_SLIDES_A_SIDE:
        return None
    held_out = [set(), *({fit.examples[index].row.patient for index in fold.held_out} for fold in task.folds)]
    return fit_tile_patterns(bags, held_out)


def _slide_bags(fit: Fit, rng: np.random.Generator) -> list[WeakBag]:
    """Sample tiles from the training slides. Of many slides, each grade keeps an even share."""
    truth = fit.task.truth
    rank = np.zeros(len(truth))
    for grade in np.unique(truth):
        rank[truth == grade] = rng.permutation(int((truth == grade).sum()))
    usable = [index for index in np.argsort(rank, kind="stable").tolist() if fit.examples[index].row.split != "val"]
    chosen, bags = sorted(usable[:_MAX_SLIDES]), []
    for index in chosen:
        example, tiles = fit.examples[index], fit.task.bags.batch([index]).tiles.cpu().numpy()
        expected = expected_proportions(fit.task.scale, example.grade, example.row.patterns)
        sample = rng.permutation(len(tiles))[: _MAX_TILES // len(chosen)]
        bags.append(WeakBag(tiles[sample], expected, example.row.patient))
    return bags


def _labelled_bags(fit: Fit, labelled: Sequence[TileGroup], rng: np.random.Generator) -> list[WeakBag]:
    """Return a bag for each class in each group of labelled tiles."""
    paths = {slide.row.slide_id: slide.path for example in fit.examples for slide in example.slides}
    one_hot, bags = np.eye(len(fit.task.scale.tile_classes)), []
    share = min(_MAX_LABELLED_TILES / max(sum(map(len, labelled)), 1), 1)
    vectors, start = tile_vectors(labelled, fit.embedder, paths), 0
    for group in labelled:
        for label in np.unique(group.classes).tolist():
            own = start + rng.permutation(np.flatnonzero(group.classes == label))
            tiles = vectors[own[: int(np.ceil(share * len(own)))]]
            if len(tiles := tiles[np.isfinite(tiles).all(axis=1)]):
                standardised = fit.task.bags.standardiser(torch.from_numpy(tiles)).numpy()
                bags.append(WeakBag(standardised, one_hot[label], group.row.patient if group.row else None))
        start += len(group)
    return bags


def _measure_out_of_fold(
    fit: Fit,
    grader: Grader,
    models: Sequence[TilePatternModel] | None,
    out_of_fold: ScoredExamples,
    labelled: Sequence[TileGroup],
) -> dict[int, MeasuredSlide]:
    """Measure each held-out slide as `grade` would, by its fold's models. The keys are places in `out_of_fold`."""
    scale, usual_scores, measured = grader.settings.scale, grader.settings.usual_scores, {}
    fold_of = {index: number for number, fold in enumerate(fit.task.folds) for index in fold.held_out.tolist()}
    grades = grader.settings.thresholds.judge(out_of_fold.scores, scale.cancer_index).grades
    labels = {group.row.slide_id: group for group in labelled if group.row and group.source}

    @torch.no_grad()
    def classified(bag: Bag, fold: int) -> ClassifiedTiles | None:
        features = grader.ensemble.standardiser(torch.from_numpy(bag.features))
        if models is not None:
            return models[fold].classify(features, bag) if bag.on_slide else None
        head = cast(Head, cast(nn.ModuleList, grader.ensemble.members[0])[fold])
        return classified_tiles(bag, head.tile_logits(features).softmax(dim=1).double().numpy())

    with progress("Checking the measurements", len(fit.held_out)) as advance:
        for position, index in enumerate(fit.held_out.tolist()):
            example, grade = fit.examples[index], int(grades[position])
            if len(example.slides) == 1 and (tiles := classified(example.bag(), fold_of[index])):
                usual = usual_scores[grade] if usual_scores else None
                score = usual and best_fitting_score(tiles.probabilities, tiles.tissue, grade, usual)
                measurements = measure(tiles, scale, grade, score)
                measured[position] = MeasuredSlide.of(
                    example.row, tiles, measurements, labels.get(example.row.slide_id)
                )
            advance(1)
    return measured
