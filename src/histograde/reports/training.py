"""The page inside a grader. It names no slide and no patient, since a grader is passed around."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from matplotlib.figure import Figure

from histograde.evaluation.bootstrap import Bootstrap
from histograde.evaluation.reliability import reliability
from histograde.evaluation.summary import Predictions, Summary
from histograde.grader.settings import GraderSettings
from histograde.optimisation.state import LossCurve
from histograde.reports import plots
from histograde.reports.evaluation import BAND_DRAWS, performance_section
from histograde.reports.page import figure_uri, write_page
from histograde.training.selection import Candidate


@dataclass(frozen=True)
class Assessment:
    predictions: Predictions
    summary: Summary
    range_coverage: float
    unfamiliar: int


@dataclass(frozen=True)
class TrainingRecord:
    # By kind of slide: "test", "set_aside", "out_of_fold" or "calibration".
    assessments: Mapping[str, Assessment]
    failed_rows: Sequence[tuple[int, str]]
    warnings: Sequence[str]
    candidates: Sequence[Candidate] = ()
    curves: Mapping[str, Sequence[LossCurve]] = field(default_factory=dict)


def write_training_page(path: Path, settings: GraderSettings, record: TrainingRecord) -> None:
    sections = {
        kind: (each, performance_section(each.predictions, each.summary, settings.scale))
        for kind, each in record.assessments.items()
    }
    first = next(iter(record.assessments.values()))
    write_page(
        path,
        "training.html",
        settings=settings,
        policy=settings.thresholds,
        record=record,
        sections=sections,
        curves=figure_uri(_curves_plot(record.curves)) if record.curves else None,
        reliability=_reliability_uri(first.predictions, settings.seed),
    )


def _reliability_uri(predictions: Predictions, seed: int) -> str | None:
    if predictions.probabilities is None:
        return None
    bootstrap = Bootstrap(predictions.patients, BAND_DRAWS, seed)
    bins = reliability(predictions.truth, predictions.predicted, predictions.probabilities, bootstrap)
    return figure_uri(plots.reliability_plot(bins))


def _curves_plot(curves: Mapping[str, Sequence[LossCurve]]) -> Figure:
    figure, axes = plots.panels(len(curves), 3, 4.6, 3.0)
    for plot, (name, folds) in zip(axes, curves.items(), strict=True):
        for curve in folds:
            epochs, best = range(1, len(curve.train) + 1), curve.best_epoch
            lines = plot.plot(epochs, curve.train, color=plots.GREY, linewidth=1)
            lines += plot.plot(epochs, curve.validation, color=plots.BLUE, linewidth=1)
            lines += plot.plot(best + 1, curve.validation[best], "o", color=plots.ORANGE, markersize=5, zorder=3)
        plot.set_ylim(bottom=0)
        plots.name_axes(plot, "Epoch", "Loss", name)
    labels = "Learning patients", "Stopping patients", "Epoch kept"
    figure.legend(lines, labels, loc="outside lower center", ncols=3, frameon=False, fontsize=plots.FONT_SIZE)
    return figure
