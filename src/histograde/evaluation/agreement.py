"""Measure agreement among raters. Readings are an array of shape (slides, raters), with -1 for a missing one."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import NDArray
from scipy.stats import mannwhitneyu

from histograde.cohort.raters import RaterGrades
from histograde.evaluation.bootstrap import Bootstrap, Confusion
from histograde.evaluation.intervals import FEW_PATIENTS, Estimate, as_json, percentile_estimate
from histograde.evaluation.metrics import Floats, Integers, disagreement_weights, ratio
from histograde.evaluation.ranking import Ranking, area_series

Level = Literal["nominal", "ordinal", "interval"]


@dataclass(frozen=True)
class Pair:
    """A Pair compares two raters on the slides that both read. `confusion_matrix` has a row for each grade of `a`."""

    a: str
    b: str
    n: int
    patients: int
    confusion_matrix: Integers
    kappa: Estimate | None
    kappa_linear: Estimate | None
    kappa_quadratic: Estimate | None
    same_grade: Estimate | None


@dataclass(frozen=True)
class ConfidenceContrast:
    """A contrast holds the model's confidence where two raters agree and where they differ (Lubrano et al., Fig. 4).

    The test takes slides to be independent. `auc`, the chance that a slide agreed on has the higher confidence, is
    the same statistic with an interval that does not.
    """

    a: str
    b: str
    agreed: Floats
    differed: Floats
    u: float
    p: float
    p_bonferroni: float
    auc: Estimate | None

    def to_json(self) -> dict[str, Any]:
        sides = {"agreed": self.agreed, "differed": self.differed}
        described = {name: {"n": len(side), "median": float(np.median(side))} for name, side in sides.items()}
        return as_json(vars(self) | described)


@dataclass(frozen=True)
class Agreement:
    """An Agreement holds all the results. `n` counts the rows with two readings or more, and `left_out` the others."""

    n: int
    patients: int
    left_out: int
    readings: dict[str, int]
    pairs: list[Pair]
    alpha: dict[Level, Estimate | None]
    confidence: list[ConfidenceContrast]
    draws: int
    seed: int
    warnings: list[str]

    def to_json(self) -> dict[str, Any]:
        return as_json({"version": 1} | vars(self) | {"confidence": [each.to_json() for each in self.confidence]})


def rater_pairs(
    readings: Integers, raters: Sequence[str], patients: NDArray[Any], grade_count: int, draws: int, seed: int
) -> list[Pair]:
    pairs = []
    for (a, first), (b, second) in combinations(zip(raters, readings.T, strict=True), 2):
        both = (first >= 0) & (second >= 0)
        if not both.any():
            pairs.append(Pair(a, b, 0, 0, np.zeros((grade_count, grade_count), dtype=int), None, None, None, None))
            continue
        bootstrap = Bootstrap(patients[both], draws, seed)
        table = Confusion.of_labels(bootstrap, (first[both], second[both]), (grade_count, grade_count))
        figures = table.kappa("none"), table.kappa("linear"), table.kappa("quadratic"), table.share(table.correct)
        pairs.append(Pair(a, b, int(both.sum()), bootstrap.patient_count, table.observed, *figures))
    return pairs


def coincidences(readings: Integers, grade_count: int) -> Floats:
    """Return each slide's (K, K) count of ordered pairs of readings, weighted so that each reading counts once."""
    votes = (readings[:, :, None] == np.arange(grade_count)).sum(1)
    pairs = votes[:, :, None] * (votes[:, None, :] - np.eye(grade_count))
    return pairs / np.maximum(votes.sum(1) - 1, 1)[:, None, None]


def krippendorff_alpha(coincidence: Floats, level: Level) -> Any:
    """Return Krippendorff's alpha from the sum of `coincidences` over slides, or from a stack of such sums."""
    totals = coincidence.sum(-1)
    if level == "ordinal":
        mid_ranks = totals.cumsum(-1) - totals / 2
        distance = (mid_ranks[..., :, None] - mid_ranks[..., None, :]) ** 2
    else:
        distance = disagreement_weights(totals.shape[-1], "none" if level == "nominal" else "quadratic")
    by_chance = (totals[..., :, None] * totals[..., None, :] * distance).sum((-2, -1))
    return 1 - ratio((totals.sum(-1) - 1) * (coincidence * distance).sum((-2, -1)), by_chance)


def alpha_estimates(
    readings: Integers, patients: NDArray[Any], grade_count: int, draws: int, seed: int
) -> dict[Level, Estimate | None]:
    """Estimate alpha over all raters from the slides with two readings or more. There must be one such slide."""
    pairable = (readings >= 0).sum(1) >= 2
    bootstrap = Bootstrap(patients[pairable], draws, seed)
    table = Confusion.of_tables(bootstrap, coincidences(readings[pairable], grade_count))
    estimates: dict[Level, Estimate | None] = {}
    for level in get_args(Level):
        estimate = percentile_estimate(krippendorff_alpha(table.series, level))
        estimates[level] = estimate and table.widen_for_unseen_errors(
            estimate, "none" if level == "nominal" else "quadratic"
        )
    return estimates


def confidence_contrasts(
    readings: Integers, raters: Sequence[str], patients: NDArray[Any], confidence: Floats, draws: int, seed: int
) -> list[ConfidenceContrast]:
    """Return a contrast for each pair of raters that both agreed and differed. A missing confidence is NaN."""
    testable = []
    for (a, first), (b, second) in combinations(zip(raters, readings.T, strict=True), 2):
        usable = (first >= 0) & (second >= 0) & ~np.isnan(confidence)
        same = (first == second)[usable]
        if same.any() and not same.all():
            testable.append((a, b, usable, same))
    contrasts = []
    for a, b, usable, same in testable:
        scores, bootstrap = confidence[usable], Bootstrap(patients[usable], draws, seed)
        test = mannwhitneyu(scores[same], scores[~same], alternative="two-sided")
        p = float(np.nan_to_num(test.pvalue, nan=1.0))
        ranking = Ranking(same, scores, bootstrap.patient_of_slide)
        auc = ranking.auc(area_series([ranking], bootstrap)[0, 0])
        corrected = min(1.0, p * len(testable))
        contrasts.append(
            ConfidenceContrast(a, b, scores[same], scores[~same], float(test.statistic), p, corrected, auc)
        )
    return contrasts


def measure_agreement(
    readings: RaterGrades, grade_count: int, model: int | None, draws: int, seed: int, ordered: bool = True
) -> Agreement:
    """Compare all raters. `model` is the one whose confidence is given, which the contrasts therefore leave out."""
    grades, raters = readings.grades, readings.raters
    patients = np.arange(len(grades)) if readings.patients is None else readings.patients
    pairable = (grades >= 0).sum(1) >= 2
    pairs = rater_pairs(grades, raters, patients, grade_count, draws, seed)
    alpha = alpha_estimates(grades, patients, grade_count, draws, seed)
    if not ordered:
        pairs = [replace(pair, kappa_linear=None, kappa_quadratic=None) for pair in pairs]
        alpha |= {"ordinal": None, "interval": None}
    contrasts, warnings = [], []
    if readings.confidence is not None:
        others = [index for index in range(len(raters)) if index != model]
        names = [raters[index] for index in others]
        contrasts = confidence_contrasts(grades[:, others], names, patients, readings.confidence, draws, seed)
        if not contrasts:
            warnings.append(
                "Confidence is not compared: that takes two raters who agree on some slides and not others."
            )
    if readings.patients is None:
        warnings.append(
            "There is no patient column, so each row counts as a patient. If some share one, the intervals are too "
            "narrow: name the column with --patient-column."
        )
    if few := sum(0 < pair.patients < FEW_PATIENTS for pair in pairs):
        warnings.append(
            f"Fewer than {FEW_PATIENTS} patients stand behind {few} of {len(pairs)} pairs: intervals may be too narrow."
        )
    return Agreement(
        n=int(pairable.sum()),
        patients=len(np.unique(patients[pairable])),
        left_out=int((~pairable).sum()),
        readings=dict(zip(raters, (grades >= 0).sum(0).tolist(), strict=True)),
        pairs=pairs,
        alpha=alpha,
        confidence=contrasts,
        draws=draws,
        seed=seed,
        warnings=warnings,
    )
