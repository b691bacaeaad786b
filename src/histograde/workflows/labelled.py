"""What the commands that take labels share: checking the cohort, embedding it, and judging a grader on it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from histograde.cohort.folds import hold_out_patients
from histograde.cohort.labels import SlideRow
from histograde.confidence.certify import SET_ASIDE_SHARE, certify_policy, one_slide_each
from histograde.confidence.goals import Goals
from histograde.confidence.policy import Policy, Scores
from histograde.confidence.thresholds import estimate_policy
from histograde.features.embedder import Embedder, Failed
from histograde.grader.flaws import flaws_of
from histograde.scales.scale import Scale
from histograde.training.examples import Example, Scored
from histograde.workflows.inputs import Inputs, some_of


@dataclass(frozen=True)
class Cohort:
    examples: list[Example]  # in the order of their ids, so that the table's order changes nothing
    failed: dict[str, str]  # reasons, by slide id
    failed_rows: dict[int, str]


def label_warnings(rows: Sequence[SlideRow]) -> list[str]:
    """They name rows, not slides, since they go into the grader."""
    warnings = []
    if unlabelled := [str(row.row) for row in rows if row.grade is None]:
        warnings.append(f"Rows with no grade: {some_of(unlabelled)}.")
    if not any(row.patient_id for row in rows):
        warnings.append(
            "The table has no patient column, so each slide counts as a patient. If some share one, every figure here "
            "is too good: add a patient_id column."
        )
    return warnings


def embed_cohort(inputs: Inputs, embedder: Embedder) -> Cohort:
    cohort = Cohort([], {}, {})
    for outcome in embedder.embed([s for s in inputs.sources if inputs.rows[s.slide_id].grade is not None]):
        row = inputs.rows[outcome.source.slide_id]
        if isinstance(outcome, Failed):
            cohort.failed[row.slide_id] = cohort.failed_rows[row.row] = outcome.reason
        elif row.grade is not None:
            flawed = bool(flaws_of(outcome.bag, coarsest_mpp=np.inf))
            cohort.examples.append(Example(row, row.grade, outcome.source, outcome.path, outcome.bag.mpp, flawed))
    cohort.examples.sort(key=lambda example: example.row.slide_id)
    return cohort


def set_aside(rows: Sequence[SlideRow], goals: Goals, seed: int) -> set[str]:
    """The patients that a certificate needs, whom nothing else may look at."""
    pool = [row for row in rows if row.split == "train" and row.grade is not None]
    patients = [row.patient for row in pool]
    if not goals.certify or len(set(patients)) < 2:
        return set()
    # At random, not by grade: the guarantee needs them to be a fair draw of the patients to come.
    aside = hold_out_patients(patients, [0] * len(pool), SET_ASIDE_SHARE, seed)
    return {patient for patient, is_aside in zip(patients, aside, strict=True) if is_aside}


def choose_policy(
    seen: Scored, aside: Scored | None, scale: Scale, goals: Goals, seed: int, usual_focus: float | None = None
) -> Policy:
    policy = estimate_policy(seen.scores, seen.truth, seen.patients, scale.cancer_index, goals, usual_focus)
    if not goals.certify:
        return policy
    if aside is None:
        independent: tuple[Scores, np.ndarray] = seen.scores[np.arange(0)], seen.truth[:0]
    else:
        picked = one_slide_each(aside.patients, seed)
        independent = aside.scores[picked], aside.truth[picked]
    return certify_policy(policy, (seen.scores, seen.truth), independent, scale.cancer_index, goals)
