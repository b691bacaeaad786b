"""The evaluation page, and its section on performance, which the training report embeds too."""

from markupsafe import Markup

from histograde.evaluation.bootstrap import Bootstrap
from histograde.evaluation.ranking import roc_curve
from histograde.evaluation.summary import Predictions, Summary
from histograde.reports import plots
from histograde.reports.page import figure_uri, render
from histograde.scales.scale import Scale

# More draws would not move a band by the width of its line.
BAND_DRAWS = 2_000
RANK_COLUMNS = {"auc": "AUC", "average_precision": "Average precision"}
COUNT_COLUMNS = {
    "recall": "Recall",
    "specificity": "Specificity",
    "precision": "Precision",
    "npv": "NPV",
    "accuracy": "Accuracy",
}


def performance_section(predictions: Predictions, summary: Summary, scale: Scale) -> Markup:
    """Headline figures, confusion matrix, ROC curves and the table of grades. It names no slide and no patient."""
    return render(
        "performance.html",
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
