"""The bootstrap of `evaluate`, against a loop of scikit-learn calls on the same slides.

    python benchmarks/bootstrap.py [TABLE --predicted COL --label COL]

`summarise` gives every figure of metrics.json. The loop gives only quadratic kappa and, where there are
probabilities, macro AUC. It is timed on `--loop-draws` draws and scaled up.
"""

import argparse
import time

import numpy as np
from sklearn.metrics import cohen_kappa_score, roc_auc_score

from histograde.cohort.labels import ColumnNames, read_labels
from histograde.cohort.predictions import read_predictions
from histograde.evaluation.bootstrap import DRAWS
from histograde.evaluation.matching import match_slides
from histograde.evaluation.summary import Predictions, summarise
from histograde.execution.errors import Problems
from histograde.scales.builtin import GLEASON


def simulated(slides: int) -> Predictions:
    random = np.random.default_rng(0)
    truth = random.integers(6, size=slides)
    odds = np.exp(-((np.arange(6) - random.normal(truth, 0.7)[:, None]) ** 2))
    return Predictions(truth, odds.argmax(1), np.arange(slides), odds / odds.sum(1, keepdims=True))


def from_table(path: str, predicted: str | None, label: str | None) -> Predictions:
    problems = Problems()
    source = read_predictions(path, GLEASON, problems, predicted)
    labels = read_labels(path, GLEASON, problems, ColumnNames(label=label))
    problems.refuse_if_any()
    return match_slides(source, labels).predictions


def loop(given: Predictions, draws: int) -> None:
    random = np.random.default_rng(0)
    for _ in range(draws):
        drawn = random.integers(len(given), size=len(given))
        cohen_kappa_score(given.truth[drawn], given.predicted[drawn], labels=range(6), weights="quadratic")
        if given.probabilities is not None:
            roc_auc_score(given.truth[drawn], given.probabilities[drawn], multi_class="ovr")


def compare(name: str, given: Predictions, loop_draws: int) -> None:
    loop(given, 1)
    started = time.perf_counter()
    summarise(given, GLEASON)
    between = time.perf_counter()
    loop(given, loop_draws)
    ours, theirs = between - started, (time.perf_counter() - between) * DRAWS / loop_draws
    print(f"{name}, {len(given):,} slides: {ours:.2f} s against {theirs:.1f} s, {theirs / ours:.0f} times as fast")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("table", nargs="?", help="true and predicted grade groups in one table")
    parser.add_argument("--predicted")
    parser.add_argument("--label")
    parser.add_argument("--loop-draws", type=int, default=300)
    arguments = parser.parse_args()
    if arguments.table:
        compare("The table", from_table(arguments.table, arguments.predicted, arguments.label), arguments.loop_draws)
    for count in 300, 10_000:
        compare("Simulated, with probabilities", simulated(count), arguments.loop_draws)
