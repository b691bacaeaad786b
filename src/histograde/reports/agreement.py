"""Write the page of the `agreement` command."""

from pathlib import Path

from histograde.evaluation.agreement import Agreement
from histograde.reports import plots
from histograde.reports.page import figure_uri, write_page
from histograde.scales.scale import Scale

# Pairs grow with the square of the raters. The tables and agreement.json have them all.
MOST_PANELS = 6
MOST_PLOTTED_PAIRS = 28


def write_agreement_page(path: Path, agreement: Agreement, scale: Scale, table_name: str) -> None:
    pairs = [pair for pair in agreement.pairs if pair.n]
    contrasts = agreement.confidence[:MOST_PANELS]
    write_page(
        path,
        "agreement.html",
        agreement=agreement,
        scale=scale,
        table_name=table_name,
        kappas=figure_uri(plots.kappa_plot(pairs, scale.ordered)) if 1 < len(pairs) <= MOST_PLOTTED_PAIRS else None,
        matrices=[
            (pair, figure_uri(plots.confusion_plot(pair.confusion_matrix, scale.grades, pair.a, pair.b)))
            for pair in pairs[:MOST_PANELS]
        ],
        more_pairs=len(pairs) > MOST_PANELS,
        contrasts=figure_uri(plots.contrast_plot(contrasts)) if contrasts else None,
    )
