"""Compute all the results of `evaluate`: the summary, and its break-down by confidence and by a column."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from histograde.evaluation.bootstrap import DRAWS, Bootstrap
from histograde.evaluation.intervals import as_json
from histograde.evaluation.matching import MatchedSlides
from histograde.evaluation.metrics import Flags
from histograde.evaluation.reliability import Reliability, reliability
from histograde.evaluation.selection import RemovalCurve, removal_curves
from histograde.evaluation.summary import Predictions, Summary, summarise
from histograde.evaluation.survival import Survival, measure_survival
from histograde.execution.errors import HistogradeError
from histograde.execution.progress import progress
from histograde.scales.scale import Scale

PAPER_THRESHOLD = 0.5


@dataclass(frozen=True)
class Findings:
    match: MatchedSlides
    predictions: Predictions
    """These are the predictions of `match`, with the confidence and decisions that could be worked out."""
    summary: Summary
    threshold: float | None
    """This confidence divides `by_confidence`, unless the table's own decisions do."""
    by_confidence: dict[str, Summary]
    by_column: str | None
    by_level: dict[str, Summary]
    removal: dict[str, RemovalCurve]
    reliability: Reliability | None
    survival: Survival | None

    @property
    def warnings(self) -> list[str]:
        return [*self.match.warnings, *self.summary.warnings, *(self.survival.warnings if self.survival else [])]

    def to_json(self) -> dict[str, Any]:
        return self.summary.to_json() | {
            "warnings": self.warnings,
            "predicted_column": self.match.source.column,
            "left_out": {reason: len(slide_ids) for reason, slide_ids in self.match.left_out.items()},
            "threshold": self.threshold,
            "by_confidence": {name: summary.to_json() for name, summary in self.by_confidence.items()},
            "by_column": self.by_column,
            "by": {level: summary.to_json() for level, summary in self.by_level.items()},
            "reliability": as_json(self.reliability),
            "survival": self.survival and self.survival.to_json(),
        }


def evaluate_slides(
    match: MatchedSlides,
    scale: Scale,
    *,
    by: str | None = None,
    threshold: float | None = None,
    event: str | None = None,
    time: str | None = None,
    draws: int = DRAWS,
    seed: int = 0,
) -> Findings:
    """Compute every metric. `threshold` accepts slides from that confidence up, in place of the table's decisions."""
    levels = np.empty(0) if by is None else match.levels(by)
    follow_up = None if event is None and time is None else match.follow_up(event, time)
    predictions = _with_confidence(match.predictions)
    confidence, probabilities = predictions.confidence, predictions.probabilities
    if threshold is not None:
        if confidence is None:
            raise HistogradeError("--threshold needs a confidence or probabilities in the predictions. Leave it out.")
        predictions = replace(predictions, accepted=confidence >= threshold)
    confident = predictions.accepted
    if confident is None and confidence is not None and confidence.min() >= 0 and confidence.max() <= 1:
        threshold, confident = PAPER_THRESHOLD, confidence >= PAPER_THRESHOLD
    sides = {} if confident is None else {"confident": confident, "uncertain": ~confident}

    with progress("Drawing patients", len(predictions) * (1 + bool(sides) + (by is not None))) as advance:

        def summary_of(slides: Flags) -> Summary:
            summary = summarise(predictions.subset(slides), scale, draws, seed)
            advance(summary.n)
            return summary

        summary = summary_of(np.ones(len(predictions), dtype=bool))
        by_confidence = {name: summary_of(slides) for name, slides in sides.items() if slides.any()}
        by_level = {str(level): summary_of(levels == level) for level in np.unique(levels)}
    removal, calibration = {}, None
    if confidence is not None and np.ptp(confidence) > 0:
        removal = removal_curves(predictions, confidence, scale, seed)
    if probabilities is not None:
        bootstrap = Bootstrap(predictions.patients, draws, seed)
        calibration = reliability(predictions.truth, predictions.predicted, probabilities, bootstrap)
    survival = (
        measure_survival(predictions, follow_up, (event, time), scale, draws, seed)
        if follow_up and event and time
        else None
    )
    return Findings(match, predictions, summary, threshold, by_confidence, by, by_level, removal, calibration, survival)


def _with_confidence(predictions: Predictions) -> Predictions:
    """Fill in a missing confidence with the gap between the top two probabilities."""
    if predictions.confidence is not None or predictions.probabilities is None:
        return predictions
    ordered = np.sort(predictions.probabilities, axis=1)
    # Rounded, so that 0.7 less 0.2 reaches a threshold of 0.5.
    return replace(predictions, confidence=(ordered[:, -1] - ordered[:, -2]).round(12))
