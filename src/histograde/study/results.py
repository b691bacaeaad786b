"""Turn the results of a study's runs into its tables."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from histograde.cohort.labels import SlideRow
from histograde.evaluation.comparison import Entrant, Standing, Truth, rank
from histograde.evaluation.metrics import Floats, Integers
from histograde.execution.spreadsheet import write_csv
from histograde.scales.scale import Scale
from histograde.study.runs import Run, RunResult
from histograde.training.dataset import TrainingSet

RESULT_COLUMNS = "method", "init", "repeat", "level", "dataset", "kappa_quadratic"
ONE_DATASET = "all"


@dataclass(frozen=True)
class Level:
    """A Level holds the results at one level: on slides, or on tiles."""

    scale: Scale  # whose grades are that level's classes
    truth: Truth
    probabilities: Mapping[Entrant, Floats]  # (repeats, entries, classes)
    standings: list[Standing]


def by_entrant(results: Mapping[Run, RunResult]) -> dict[Entrant, list[RunResult]]:
    repeats = defaultdict(list)
    for run in sorted(results, key=lambda run: run.repeat):
        repeats[run.method, run.init].append(results[run])
    return dict(sorted(repeats.items()))


def levels_of(
    results: Mapping[Entrant, list[RunResult]], testing: TrainingSet, scale: Scale, seed: int
) -> dict[str, Level]:
    """Rank the entrants on slides and, where test tiles are labelled, on tiles."""
    slides = {entrant: np.stack([each.slides for each in own]) for entrant, own in results.items()}
    grades = np.array([example.grade for example in testing.examples])
    levels = {"slide": _level(scale, grades, [example.row for example in testing.examples], slides, seed)}
    if tiles := {key: np.stack([each.tiles for each in own]) for key, own in results.items() if len(own[0].tiles)}:
        read = np.all([np.isfinite(each).all(axis=(0, 2)) for each in tiles.values()], axis=0)
        classes = np.concatenate([group.classes for group in testing.labelled_tiles])
        rows = [group.row for group in testing.labelled_tiles if group.row for _ in range(len(group))]
        tile_scale = scale if scale.scoring == "worst" else Scale(name=scale.name, grades=scale.tile_classes)
        kept = {entrant: each[:, read] for entrant, each in tiles.items()}
        levels["tile"] = _level(tile_scale, classes[read], [rows[index] for index in np.flatnonzero(read)], kept, seed)
    return levels


def _level(
    scale: Scale, classes: Integers, rows: Sequence[SlideRow], probabilities: Mapping[Entrant, Floats], seed: int
) -> Level:
    patients, datasets = np.array([row.patient for row in rows]), np.array([row.dataset or ONE_DATASET for row in rows])
    truth = Truth(classes, len(scale.grades), patients, datasets)
    predicted = {entrant: each.argmax(axis=2) for entrant, each in probabilities.items()}
    return Level(scale, truth, probabilities, rank(truth, predicted, seed))


def result_rows(levels: Mapping[str, Level]) -> list[dict[str, Any]]:
    rows = []
    for name, level in levels.items():
        for each in level.standings:
            for (repeat, dataset), value in np.ndenumerate(each.kappas):
                figure = None if np.isnan(value) else round(float(value), 6)
                cells = *each.entrant, repeat + 1, name, level.truth.dataset_names[dataset], figure
                rows.append(dict(zip(RESULT_COLUMNS, cells, strict=True)))
    return rows


def write_predictions(path: Path, level: Level, testing: TrainingSet) -> None:
    grades = level.scale.grades
    columns = ["method", "init", "repeat", "slide_id", "true_grade", "grade", *(f"p_{grade}" for grade in grades)]
    cells = (
        (
            *entrant,
            repeat + 1,
            example.row.slide_id,
            grades[example.grade],
            grades[own.argmax()],
            *own.round(4).tolist(),
        )
        for entrant, repeats in level.probabilities.items()
        for repeat, slides in enumerate(repeats)
        for example, own in zip(testing.examples, slides, strict=True)
    )
    write_csv(path, columns, (dict(zip(columns, row, strict=True)) for row in cells))
