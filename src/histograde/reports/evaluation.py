"""Write the evaluation page. The training report embeds its section on performance too."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from markupsafe import Markup

from histograde.evaluation.bootstrap import Bootstrap
from histograde.evaluation.findings import Findings
from histograde.evaluation.matching import LEFT_OUT
from histograde.evaluation.ranking import roc_curve
from histograde.evaluation.summary import Predictions, Summary
from histograde.execution.spreadsheet import write_csv
from histograde.reports import plots
from histograde.reports.page import data_uri, figure_uri, render, write_page
from histograde.scales.scale import Scale
from histograde.slides.names import slide_id_of

# More draws would not move a band by the width of its line.
BAND_DRAWS = 2_000
MOST_MISGRADED = 40
MOST_STRIPS = 20
RANK_COLUMNS = {"auc": "AUC", "average_precision": "Average precision"}
COUNT_COLUMNS = {
    "recall": "Recall",
    "specificity": "Specificity",
    "precision": "Precision",
    "npv": "NPV",
    "accuracy": "Accuracy",
}


class SlideOutcome(NamedTuple):
    slide_id: str
    outcome: str
    true_grade: str
    predicted_grade: str
    cost: float
    confidence: float | None
    decision: str | None


def performance_section(predictions: Predictions, summary: Summary, scale: Scale, noun: str = "slide") -> Markup:
    """Render the main metrics, confusion matrix, ROC curves and table of grades. They name no slide or patient."""
    return render(
        "performance.html",
        things=f"{noun.capitalize()}s",
        summary=summary,
        scale=scale,
        columns=COUNT_COLUMNS if predictions.probabilities is None else RANK_COLUMNS | COUNT_COLUMNS,
        confusion=figure_uri(plots.confusion_plot(summary.confusion_matrix, scale.grades)),
        roc=_roc_uri(predictions, summary),
    )


def _roc_uri(predictions: Predictions, summary: Summary) -> str | None:
    if predictions.probabilities is None:
        return None
    bootstrap = Bootstrap(predictions.patients, min(summary.draws, BAND_DRAWS), summary.seed)
    curves = {}
    for index, (grade, figures) in enumerate(summary.per_grade.items()):
        curve = roc_curve(predictions.truth == index, predictions.probabilities[:, index], bootstrap)
        if curve and figures.auc:
            curves[grade] = curve, figures.auc.value
    return figure_uri(plots.roc_plot(curves)) if curves else None


def write_evaluation_page(path: Path, findings: Findings, scale: Scale, labels_name: str) -> None:
    outcomes = _outcomes(findings, scale)
    # An accepted error is the one that nobody will catch, so those come first, and the costliest first among them.
    misgraded = sorted(
        (outcome for outcome in outcomes if outcome.outcome == "wrong"),
        key=lambda outcome: (outcome.decision != "accept", -outcome.cost, -(outcome.confidence or 0)),
    )
    write_page(
        path,
        "evaluation.html",
        findings=findings,
        scale=scale,
        labels_name=labels_name,
        left_out=[(LEFT_OUT[reason], len(ids)) for reason, ids in findings.match.left_out.items() if ids],
        performance=performance_section(findings.predictions, findings.summary, scale),
        matrices={
            name: figure_uri(plots.confusion_plot(summary.confusion_matrix, scale.grades))
            for name, summary in findings.by_confidence.items()
        },
        removal=figure_uri(plots.removal_plot(findings.removal)) if findings.removal else None,
        reliability=figure_uri(plots.reliability_plot(findings.reliability)) if findings.reliability else None,
        misgraded=misgraded[:MOST_MISGRADED],
        misgraded_count=len(misgraded),
        tiles=_tile_strips(findings.match.source.table.path.parent / "tiles", misgraded[:MOST_MISGRADED]),
    )


def write_outcomes(path: Path, findings: Findings, scale: Scale) -> None:
    """Write a row for every slide of either table, saying whether it was right, wrong or left out, and why."""
    left_out = [
        {"slide_id": slide_id, "outcome": reason} for reason, ids in findings.match.left_out.items() for slide_id in ids
    ]
    write_csv(path, SlideOutcome._fields, [*(outcome._asdict() for outcome in _outcomes(findings, scale)), *left_out])


def _outcomes(findings: Findings, scale: Scale) -> list[SlideOutcome]:
    given = findings.predictions
    return [
        SlideOutcome(
            label.slide_id,
            "right" if true == called else "wrong",
            scale.grades[true],
            scale.grades[called],
            scale.costs[true][called],
            None if given.confidence is None else float(given.confidence[index]),
            None if given.accepted is None else "accept" if given.accepted[index] else "review",
        )
        for index, (label, true, called) in enumerate(
            zip(findings.match.labels, given.truth, given.predicted, strict=True)
        )
    ]


def _tile_strips(folder: Path, slides: Sequence[SlideOutcome]) -> dict[str, str]:
    # The folder is listed, and no path made from an id: an id is text from a table, and could point anywhere.
    files = {slide_id_of(file.name): file for file in folder.glob("*.jpg") if file.is_file()}
    shown = [slide.slide_id for slide in slides if slide.slide_id in files][:MOST_STRIPS]
    return {slide_id: data_uri(files[slide_id].read_bytes(), "image/jpeg") for slide_id in shown}
