"""The last steps of `train` and `calibrate`: set the thresholds, judge the grader, and write its folder."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from histograde.confidence.policy import Scores
from histograde.evaluation.summary import Predictions, summarise
from histograde.execution.files import write_text
from histograde.execution.progress import log
from histograde.grader.grader import Grader
from histograde.grader.storage import save_grader
from histograde.reports.training import Assessment, TrainingRecord, write_training_page
from histograde.training.dataset import Example, ScoredExamples


def scored_by(grader: Grader, examples: Sequence[Example]) -> ScoredExamples | None:
    if not examples:
        return None
    return ScoredExamples(examples, Scores.joined([grader.scores(example.bag()) for example in examples]))


def assess(grader: Grader, slides: dict[str, ScoredExamples | None]) -> dict[str, Assessment]:
    settings, assessments = grader.settings, {}
    for kind, scored in slides.items():
        if scored is not None:
            verdicts, truth = settings.thresholds.judge(scored.scores, settings.scale.cancer_index), scored.truth
            predictions = Predictions(
                truth,
                verdicts.grades,
                np.array(scored.patients),
                verdicts.probabilities,
                verdicts.confidence,
                verdicts.accepted,
            )
            assessments[kind] = Assessment(
                predictions,
                summarise(predictions, settings.scale, seed=settings.seed),
                range_coverage=float(np.mean((verdicts.lowest <= truth) & (truth <= verdicts.highest))),
                unfamiliar=int(verdicts.unfamiliar.sum()),
            )
    return assessments


def write_grader(folder: Path, grader: Grader, record: TrainingRecord) -> dict[str, Any]:
    """Returns the content of `training.json`."""
    figures = {
        kind: {**each.summary.to_json(), "range_coverage": each.range_coverage, "unfamiliar": each.unfamiliar}
        for kind, each in record.assessments.items()
    }
    candidates = [
        {
            "method": " + ".join(each.methods),
            "cost": each.cost,
            "kappa_quadratic": None if np.isnan(each.kappa) else each.kappa,
            "missed_cancers": each.missed_cancers,
        }
        for each in record.candidates
    ]
    failed = [{"row": row, "status": "failed", "reason": reason} for row, reason in record.failed_rows]
    content = {"version": 1, **figures, "candidates": candidates, "failed": failed, "warnings": list(record.warnings)}
    # An earlier grader's figures must not outlive it, even if this run is killed.
    for name in ("metrics.json", "training.json", "report.html"):
        (folder / name).unlink(missing_ok=True)
    save_grader(grader, folder)
    write_text(folder / "training.json", json.dumps(content, indent=2) + "\n")
    if "test" in figures:
        write_text(folder / "metrics.json", json.dumps(figures["test"], indent=2) + "\n")
    write_training_page(folder / "report.html", grader.settings, record)
    for kind, each in record.assessments.items():
        summary = each.summary
        log.info(
            "%s, %d slides: quadratic kappa %s, macro AUC %s.",
            *(kind.replace("_", " ").capitalize(), summary.n),
            *(summary.kappa_quadratic or "undefined", summary.auc_macro or "undefined"),
        )
    policy = grader.settings.thresholds
    (log.warning if policy.confidence is None else log.info)("%s", policy.statement)
    return content
