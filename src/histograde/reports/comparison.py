"""Write the page of `compare`: the verdict, the paper's two tables, the best model and each method's run time."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from histograde.evaluation.comparison import DRAWS, Entrant, Standing, verdict
from histograde.evaluation.metrics import defined_mean
from histograde.evaluation.summary import Predictions, summarise
from histograde.reports import plots
from histograde.reports.evaluation import performance_section
from histograde.reports.page import figure_uri, write_page
from histograde.study.results import Level
from histograde.training.methods.table import METHODS


def write_comparison_page(
    path: Path,
    levels: Mapping[str, Level],
    seconds: Mapping[Entrant, float],
    skipped: Mapping[str, Sequence[Entrant]],
    lead: str,
    warnings: Sequence[str],
    seed: int,
) -> None:
    write_page(
        path,
        "comparison.html",
        levels=levels,
        patients={name: len(set(level.truth.patients.tolist())) for name, level in levels.items()},
        verdicts={name: verdict(level.standings) for name, level in levels.items()},
        gaps={name: figure_uri(_gap_plot(level.standings)) for name, level in levels.items()},
        best={name: _best_model(level, name, seed) for name, level in levels.items()},
        seconds=seconds,
        need_tile_labels=[name for name, method in METHODS.items() if method.needs_tile_labels],
        skipped=skipped,
        lead=lead,
        warnings=warnings,
        draws=DRAWS,
    )


def _best_model(level: Level, noun: str, seed: int) -> tuple[int, str]:
    """Return the number of the best method's best repeat, and that repeat's section on performance."""
    leader = level.standings[0]
    repeat = int(np.argmax(np.nan_to_num(defined_mean(leader.kappas.T), nan=-2)))
    probabilities = level.probabilities[leader.entrant][repeat]
    predictions = Predictions(level.truth.classes, probabilities.argmax(axis=1), level.truth.patients, probabilities)
    summary = summarise(predictions, level.scale, DRAWS, seed)
    return repeat + 1, performance_section(predictions, summary, level.scale, noun)


def _gap_plot(standings: Sequence[Standing]) -> Figure:
    figure, (plot,) = plots.panels(1, 1, 8.0, 0.9 + 0.24 * len(standings))
    for place, each in enumerate(standings):
        if (gap := each.behind) is not None:
            colour = plots.BLUE if each.tied else plots.GREY
            if gap.low is not None and gap.high is not None:
                plot.plot([-gap.high, -gap.low], [place, place], color=colour, linewidth=1.5)
            plot.plot(-gap.value, place, "o", color=colour, markersize=5)
    plot.axvline(0, color=plots.INK, linewidth=0.8)
    plot.set_yticks(range(len(standings)), ["{}, {}".format(*each.entrant) for each in standings])
    plot.set_ylim(len(standings) - 0.5, -0.5)
    plots.name_axes(plot, "Combined kappa, less the leader's")
    return figure
