"""What the commands that take labels share: checking the cohort, embedding it, and judging a grader on it."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from histograde.cohort.folds import hold_out_patients
from histograde.cohort.inputs import Inputs, some_of
from histograde.cohort.labels import SlideRow
from histograde.confidence.certify import SET_ASIDE_SHARE, certify_policy, one_slide_each
from histograde.confidence.goals import DEFAULT_MAX_ERROR, Goals
from histograde.confidence.policy import Policy, Scores
from histograde.confidence.thresholds import estimate_policy
from histograde.execution.errors import HistogradeError, Problems
from histograde.features.bag import Bag
from histograde.features.embedder import Embedder, Failed
from histograde.grader.flaws import flaws_of
from histograde.grader.small_foci import EVEN_ODDS
from histograde.scales.scale import Scale
from histograde.training.dataset import EmbeddedSlide, Example, ScoredExamples, TrainingSet


@dataclass(frozen=True)
class Cohort:
    data: TrainingSet
    failed: dict[str, str]  # reasons, by slide id
    failed_rows: list[tuple[int, str]]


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
    if any(row.grade_of_patient for row in rows):
        warnings.append(
            "Where only the patient has a grade, their slides form one bag, which counts as one slide here."
        )
    return warnings


def embed_cohort(inputs: Inputs, embedder: Embedder, ungraded: Collection[str] = ()) -> Cohort:
    """The slides that have a grade, and of the others those in `ungraded`."""
    wanted = [s for s in inputs.sources if inputs.rows[s.slide_id].grade is not None or s.slide_id in ungraded]
    failed, stored, mpps, flawed = {}, [], {}, {}
    for outcome in embedder.embed(wanted):
        slide_id = outcome.source.slide_id
        if isinstance(outcome, Failed):
            failed[slide_id] = outcome.reason
            continue
        bag = outcome.bag
        # A cluster's workers do not start in this folder.
        source, path = outcome.source, outcome.path.absolute()
        source = replace(source, path=source.path.absolute(), mask=source.mask and source.mask.absolute())
        has_ratios = bag.blue_ratios is not None
        stored.append(EmbeddedSlide(inputs.rows[slide_id], source, path, len(bag.features), has_ratios, _digest(bag)))
        mpps[slide_id], flawed[slide_id] = bag.mpp or 0, bool(flaws_of(bag, coarsest_mpp=np.inf))
    stored.sort(key=lambda slide: slide.row.slide_id)
    # The slide that failed may be the one that gave its patient the grade.
    incomplete = {inputs.rows[slide_id].patient for slide_id in failed}
    bags, rest = defaultdict(list), []
    for slide in stored:
        row = slide.row
        if row.grade is None or (row.grade_of_patient and row.patient in incomplete):
            rest.append(slide)
        else:
            bags[row.patient, None if row.grade_of_patient else row.slide_id, row.grade].append(slide)
    examples = []
    for (*_, grade), slides in bags.items():
        ids = [slide.row.slide_id for slide in slides]
        examples.append(
            Example(tuple(slides), grade, max(map(mpps.__getitem__, ids)) or None, any(map(flawed.get, ids)))
        )
    rows = sorted((inputs.rows[slide_id].row, reason) for slide_id, reason in failed.items())
    return Cohort(TrainingSet(examples, rest), failed, rows)


def _digest(bag: Bag) -> str:
    """The Blue Ratios come from the pixels alone, so they are the same under any encoder and precision."""
    values = bag.features if bag.blue_ratios is None else bag.blue_ratios
    return hashlib.sha256(bag.corners.tobytes() + values.tobytes()).hexdigest()[:12]


def goals_of(
    max_error: float | None, max_missed: float | None, target_auc: float | None, coverage: float, certify: bool
) -> Goals:
    if max_error is not None and target_auc is not None:
        raise HistogradeError("--max-error and --target-auc are two rules for one threshold. Give one of them.")
    return Goals(DEFAULT_MAX_ERROR if max_error is None else max_error, max_missed, target_auc, coverage, certify)


def check_enough(rows: Sequence[SlideRow], aside: Collection[str], folds: int, problems: Problems) -> None:
    learning = [row for row in rows if row.split == "train" and row.patient not in aside]
    if (count := len({row.patient for row in learning})) < folds:
        after = f", after {len(aside)} were set aside" if aside else ""
        problems.add(
            f"Too few patients for {folds} folds: {count} to train on{after}. "
            "Add slides of other patients, or lower --folds (3 at least)."
        )
    if len(grades := {row.grade for row in learning}) == 1 and None not in grades:
        problems.add("Every training slide has the same grade. Add slides of another.")


def refuse_too_few(cohort: Cohort, aside: Collection[str], folds: int) -> None:
    """Once more, now that it is known which slides failed."""
    problems = Problems()
    check_enough([example.row for example in cohort.data.examples], aside, folds, problems)
    if problems:
        for reason, count in Counter(cohort.failed.values()).most_common(3):
            problems.add(f"{count:,} of the slides failed: {reason}")
    problems.refuse_if_any()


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
    seen: ScoredExamples,
    aside: ScoredExamples | None,
    scale: Scale,
    goals: Goals,
    seed: int,
    usual_focus: float | None = EVEN_ODDS,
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
