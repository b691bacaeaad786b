"""Rank methods on the same test patients, and find those that are tied with the best."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.stats import norm, t

from histograde.evaluation.bootstrap import Bootstrap
from histograde.evaluation.intervals import TAIL, Estimate
from histograde.evaluation.metrics import Floats, Integers, Weights, defined_mean, kappa

DRAWS = 2000

Entrant = tuple[str, str]  # a method and an initialisation


@dataclass(frozen=True)
class TrueLabels:
    """These are the true labels, with one entry for each test slide or each labelled test tile."""

    classes: Integers
    class_count: int
    patients: NDArray[Any]
    datasets: NDArray[Any]
    kappa_weights: Weights = "quadratic"

    @property
    def dataset_names(self) -> list[str]:
        return list(dict.fromkeys(self.datasets.tolist()))


@dataclass(frozen=True)
class RankedMethod:
    entrant: Entrant
    kappas: Floats  # (repeats, data sets), NaN where undefined
    behind: Estimate | None  # the leader's combined kappa less this one's

    @property
    def means(self) -> Floats:
        return defined_mean(self.kappas)

    @property
    def spreads(self) -> Floats:
        return self.kappas.std(axis=0, ddof=1) if len(self.kappas) > 1 else np.full(self.kappas.shape[1], np.nan)

    @property
    def combined(self) -> float:
        """Return the unweighted mean of kappa over the data sets, as Dominguez-Morales et al. do."""
        return float(defined_mean(self.means))

    @property
    def combined_spread(self) -> float:
        """Return the root mean square of the data sets' standard deviations."""
        return float(np.sqrt(defined_mean(self.spreads**2)))

    @property
    def tied(self) -> bool:
        return self.behind is None or self.behind.low is None or self.behind.low <= 0


def rank(truth: TrueLabels, predicted: Mapping[Entrant, Integers], seed: int, draws: int = DRAWS) -> list[RankedMethod]:
    """Rank the methods, best first, given the (repeats, entries) classes that each predicted.

    All entrants are judged on the same draws of patients. Each draw resamples an entrant's repeats too, so that a
    lucky seed does not pass for a better method.
    """
    bootstrap, rng = Bootstrap(truth.patients, draws, seed), np.random.default_rng(seed)
    weights = np.concatenate(list(bootstrap.weights()), axis=1)
    kappas, series = {}, {}
    for entrant, classes in predicted.items():
        each = np.stack([_kappa_series(truth, row, bootstrap.patient_of_slide, weights) for row in classes])
        kappas[entrant], combined = each[:, :, 0], defined_mean(each.swapaxes(0, 1))
        repeats = rng.integers(len(classes), size=combined.shape)
        repeats[:, 0] = np.arange(len(classes))
        series[entrant] = defined_mean(np.take_along_axis(combined, repeats, axis=0))
    order = sorted(predicted, key=lambda entrant: -np.nan_to_num(series[entrant][0], nan=-2))
    return [
        RankedMethod(entrant, kappas[entrant], _gap(series[order[0]] - series[entrant], bootstrap.patient_count))
        for entrant in order
    ]


def _kappa_series(truth: TrueLabels, predicted: Integers, patient_of: Integers, weights: Floats) -> Floats:
    """Return the bootstrap series of kappa for each data set, in shape (data sets, 1 + draws)."""
    count, rows = truth.class_count, []
    for name in truth.dataset_names:
        own = truth.datasets == name
        patients, which = np.unique(patient_of[own], return_inverse=True)
        tables = np.zeros((len(patients), count * count))
        np.add.at(tables, (which, truth.classes[own] * count + predicted[own]), 1)
        series = kappa((weights[patients].T @ tables).reshape(-1, count, count), truth.kappa_weights)
        # On one true class, kappa is 0 for any error and undefined for none, which says nothing of a method.
        rows.append(series if len(np.unique(truth.classes[own])) > 1 else np.full_like(series, np.nan))
    return np.stack(rows)


def _gap(series: Floats, patients: int) -> Estimate | None:
    """Estimate a difference in kappa. Its percentiles are moved out by Student's t, since patients may be few."""
    value, drawn = float(series[0]), series[1:][~np.isnan(series[1:])]
    if np.isnan(value):
        return None
    if not len(drawn):
        return Estimate(value, None, None)
    tail = norm.cdf(np.sqrt(patients / (patients - 1)) * t.ppf(TAIL, patients - 1))
    low, high = np.quantile(drawn, [tail, 1 - tail])
    return Estimate(value, min(float(low), value), max(float(high), value))


def verdict(out_of_fold: list[RankedMethod], on_test: list[RankedMethod]) -> str:
    """Say which method to train with, going by `out_of_fold` alone, and how it then did on the test rows."""
    chosen = out_of_fold[0].entrant
    tested = next(each.combined for each in on_test if each.entrant == chosen)
    figure = "undefined, since no data set has two grades there" if np.isnan(tested) else f"{tested:.3f}"
    return (
        f"Out of fold on the training patients: {describe_ranking(out_of_fold)} "
        f"On the test rows, which had no part in that choice, the kappa of {chosen[0]} is {figure}."
    )


def describe_ranking(standings: list[RankedMethod]) -> str:
    """Say which method leads, and which are tied with it."""
    leader, *others = standings
    name, figure = "{} ({})".format(*leader.entrant), f"{leader.combined:.3f}"
    if np.isnan(leader.combined):
        return "Kappa is undefined, since no data set has two grades among these rows. Add rows of other grades."
    if not others:
        return f"{name} reached kappa {figure}. Nothing else ran to compare it with."
    if not (tied := [each for each in others if each.tied]):
        return f"{name} is best, with kappa {figure}: it leads every other by more than chance."
    one_init = len({each.entrant[1] for each in standings}) == 1
    names = ", ".join(each.entrant[0] if one_init else "{} ({})".format(*each.entrant) for each in tied)
    return f"No one method is best. {name} has the highest kappa, {figure}, but is tied with {names}."
