"""Measure how well grades predict a patient's outcome: Harrell's concordance index and Kaplan-Meier curves."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.stats import CensoredData, ecdf

from histograde.cohort.follow_up import FollowUp
from histograde.evaluation.bootstrap import Bootstrap
from histograde.evaluation.intervals import Estimate, as_json, percentile_estimate
from histograde.evaluation.metrics import Flags, Floats, Integers, ratio
from histograde.evaluation.summary import Predictions
from histograde.scales.scale import Scale

FEW_OUTCOMES = 20
MOST_CONCORDANCE_DRAWS = 2000
_EVENTS_AT_ONCE = 256


@dataclass(frozen=True)
class SurvivalCurve:
    """This is the Kaplan-Meier curve of one grade's patients, at each time when one had an event or was censored."""

    patients: int
    events: int
    times: Floats
    at_risk: Integers
    event_free: Floats
    low: Floats  # the pointwise 95% band, NaN where the curve is 0 or 1
    high: Floats


@dataclass(frozen=True)
class Survival:
    """These results compare the `label`, the `model`'s grade and, given probabilities, its `expected_grade`."""

    event_column: str
    time_column: str
    patients: int
    events: int
    without_follow_up: int
    concordance: dict[str, Estimate | None]
    difference_from_label: dict[str, Estimate | None]
    curves: dict[str, dict[str, SurvivalCurve]]  # for the label and the model, by grade

    @property
    def warnings(self) -> list[str]:
        found = []
        if self.without_follow_up:
            found.append(
                f"Patients with no follow-up ({self.without_follow_up:,}) are left out of the outcome figures."
            )
        if self.events < FEW_OUTCOMES:
            found.append(f"With fewer than {FEW_OUTCOMES} events ({self.events}), the concordance index is unreliable.")
        return found

    def to_json(self) -> dict[str, Any]:
        return as_json({name: value for name, value in vars(self).items() if name != "curves"})


def measure_survival(
    predictions: Predictions,
    follow_up: Mapping[str, FollowUp],
    columns: tuple[str, str],
    scale: Scale,
    draws: int,
    seed: int,
) -> Survival:
    """Count each patient once, by their worst slide or commonest unordered class, since an outcome is a patient's."""
    patients, patient_of_slide = np.unique(predictions.patients, return_inverse=True)
    followed = np.array([patient in follow_up for patient in patients])
    events = np.array([follow_up[patient].event for patient in patients[followed]])
    times = np.array([follow_up[patient].time for patient in patients[followed]])

    def worst(by_slide: Floats | Integers) -> Floats:
        by_patient = np.full(len(patients), -np.inf)
        np.maximum.at(by_patient, patient_of_slide, by_slide)
        return by_patient[followed]

    def commonest(by_slide: Integers) -> Floats:
        counts = np.zeros((len(patients), len(scale.grades)))
        np.add.at(counts, (patient_of_slide, by_slide), 1)
        return counts.argmax(axis=1)[followed]

    of_patients = worst if scale.ordered else commonest
    grades = {"label": of_patients(predictions.truth), "model": of_patients(predictions.predicted)}
    # Unordered classes do not rank patients, so they have curves and no concordance.
    risks = dict(grades) if scale.ordered else {}
    if predictions.probabilities is not None and scale.ordered:
        # Rounded, or the last bits of a sum would break true ties.
        risks["expected_grade"] = worst((predictions.probabilities @ np.arange(len(scale.grades))).round(12))
    weights = np.hstack(list(Bootstrap(patients[followed], min(draws, MOST_CONCORDANCE_DRAWS), seed).weights()))
    series = {name: concordance_series(risk, events, times, weights) for name, risk in risks.items()}
    return Survival(
        *columns,
        patients=len(events),
        events=int(events.sum()),
        without_follow_up=int((~followed).sum()),
        concordance={name: percentile_estimate(own) for name, own in series.items()},
        difference_from_label={
            name: percentile_estimate(own - series["label"]) for name, own in series.items() if name != "label"
        },
        curves={
            name: {scale.grades[int(g)]: kaplan_meier(events[own == g], times[own == g]) for g in np.unique(own)}
            for name, own in grades.items()
        },
    )


def concordance_series(risk: Floats, events: Flags, times: Floats, weights: Floats) -> Floats:
    """Return Harrell's index for each column of (patients, draws) weights. A tie in risk counts half.

    A pair counts if one had the event while the other was still followed, or was censored at that very time.
    """
    concordant, comparable = np.zeros((2, weights.shape[1]))
    had_event = np.flatnonzero(events)
    for start in range(0, len(had_event), _EVENTS_AT_ONCE):
        first = had_event[start : start + _EVENTS_AT_ONCE]
        outlasts = (times > times[first, None]) | ((times == times[first, None]) & ~events)
        credit = np.where(outlasts, (np.sign(risk[first, None] - risk) + 1) / 2, 0)
        concordant += (weights[first] * (credit @ weights)).sum(axis=0)
        comparable += (weights[first] * (outlasts @ weights)).sum(axis=0)
    return ratio(concordant, comparable)


def kaplan_meier(events: Flags, times: Floats) -> SurvivalCurve:
    """Estimate the share of patients who are free of the event, with a band by Greenwood's log-log formula."""
    curve = ecdf(CensoredData.right_censored(times, ~events)).sf
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # that the band is undefined at 0 and 1
        low, high = curve.confidence_interval(method="log-log")
    at_risk = len(times) - np.searchsorted(np.sort(times), curve.quantiles)
    shares = curve.probabilities, low.probabilities, high.probabilities
    return SurvivalCurve(len(times), int(events.sum()), curve.quantiles, at_risk, *shares)
