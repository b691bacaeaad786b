"""Set a trained grader's thresholds on another lab's labelled slides, and say what those slides cannot set."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from histograde.cohort.folds import patient_folds
from histograde.cohort.groups import DATASET, group_folds, groups_of, hospital_key
from histograde.cohort.matching import some_of
from histograde.confidence.domain import Domain
from histograde.confidence.goals import Goals
from histograde.confidence.policy import Scores
from histograde.execution.errors import HistogradeError, Problems
from histograde.grader.grader import Grader
from histograde.grader.settings import GraderSettings
from histograde.scales.scale import Scale
from histograde.training.adapt import adapt_grader
from histograde.training.build import score, with_domain, with_thresholds
from histograde.training.dataset import Example, ScoredExamples, TrainingSet
from histograde.training.fit import is_pooled
from histograde.training.folds import LARGEST_SHARE, MIN_HOSPITALS

MIN_PATIENTS = 5


def recalibrate(
    original: Grader, data: TrainingSet, aside: Collection[str], goals: Goals, seed: int, adapt: bool
) -> tuple[Grader, dict[str, ScoredExamples | None], list[str]]:
    """Return the new grader, the scored slides by kind, and warnings. The patients `aside` only certify it."""
    usable = [each for each in data.without(aside).examples if each.row.split != "test"]
    rows, truth = [each.row for each in usable], [each.grade for each in usable]
    if len({row.patient for row in rows}) < MIN_PATIENTS:
        raise HistogradeError(f"Thresholds need the slides of {MIN_PATIENTS} patients or more outside the test rows.")
    namesakes = _refuse_trained_on(data.examples, original.settings)
    settings = original.settings.model_copy(update={"by_patient": is_pooled(usable), "domain": Domain()})
    grader, warnings = replace(original, settings=settings), _gaps(set(truth), settings.scale)
    if namesakes and not settings.trained_at:
        warnings.append(
            f"Patients who have the id of a training patient ({namesakes:,}) are taken for other people, since their "
            "rows name a hospital and the training table named none. If they are the same, these thresholds are too "
            "lax: remove their rows."
        )
    if adapt:
        grader, seen = adapt_grader(grader, usable, seed)
        if not settings.grade_means:
            effect = "changes nothing in it" if settings.votes else "moves its cut points, not its features"
            warnings.append(f"This grader is from an earlier version, so --adapt {effect}.")
    else:
        seen = ScoredExamples(usable, Scores.joined([grader.scores(each.bag()) for each in usable]))

    hospitals = groups_of(rows, DATASET)
    # A hospital is not held out if the grader was trained on it, or has been adapted to it.
    unseen = [hospital not in ("", *settings.trained_at) for hospital in hospitals]
    new = Counter(hospital for hospital, is_unseen in zip(hospitals, unseen, strict=True) if is_unseen)
    is_mixed = len(new) >= MIN_HOSPITALS and max(*new.values(), unseen.count(False)) <= LARGEST_SHARE * len(rows)
    if across := is_mixed and not adapt:
        fold_of = group_folds(hospitals, len(hospitals))
    else:
        fold_of = patient_folds([row.patient for row in rows], truth, MIN_PATIENTS, seed)
    grader = with_domain(grader, usable, fold_of, across)
    certifying = score(grader, data.of(aside).examples)
    grader = with_thresholds(grader, seen, certifying, goals, seed, usual_focus=settings.thresholds.focus)
    return grader, {"set_aside": certifying, "calibration": seen}, warnings


def _refuse_trained_on(examples: Sequence[Example], settings: GraderSettings) -> int:
    """Refuse the training slides and their patients' other slides, on which any threshold would look safe.

    Two hospitals may number their patients alike. Return how many patients are let through for that reason.
    """
    problems, bags, patients = Problems(), set(settings.trained_on), set(settings.trained_patients)
    slides = [slide for each in examples for slide in each.slides]
    if learned := [slide.row.slide_id for slide in slides if slide.digest in bags]:
        problems.add(f"The grader was trained on {some_of(learned)}, so it is too sure of them. Remove those rows.")
    others = (slide.row for slide in slides if slide.digest not in bags)
    same_id = [row for row in others if row.patient_id and settings.patient_digest(row.patient_id) in patients]
    if related := {row.patient: None for row in same_id if hospital_key(row.dataset) in ("", *settings.trained_at)}:
        problems.add(
            f"The grader was trained on other slides of the patients {some_of(list(related))}, so it is too sure of "
            "them. Remove their rows. If they are other people with the same ids, name their hospital in a "
            "dataset column."
        )
    problems.refuse_if_any()
    return len({row.patient for row in same_id})


def _gaps(grades: set[int], scale: Scale) -> list[str]:
    """Return warnings of what slides of only these grades cannot show."""
    present = " or ".join(scale.grades[grade] for grade in sorted(grades))
    warnings, is_cancer = [], np.array(sorted(grades)) >= scale.cancer_index
    if len(grades) < 2:
        warnings.append(
            f"The slides are all {present}, so they cannot show how the grader errs, and it will accept nothing. The "
            "checks for unfamiliar slides are set. Add slides of other grades, in the mix that the lab sees."
        )
    elif scale.cancer_index and is_cancer.all():
        warnings.append(
            f"The slides are all {present}, so they cannot show how often a milder slide is called cancer, and the "
            f"error among accepted slides leaves that out. No call below {scale.cancer_from} will be accepted. Add "
            "such slides, in the mix that the lab sees."
        )
    elif scale.cancer_index and not is_cancer.any():
        warnings.append(
            f"No slide is {scale.cancer_from} or worse, so they cannot show how many cancers are missed, and the "
            "grader will accept nothing. Add such slides."
        )
    if len(grades) > 1 and (absent := [name for grade, name in enumerate(scale.grades) if grade not in grades]):
        warnings.append(
            f"No slide that set the thresholds is {' or '.join(absent)}, so they say nothing of such slides."
        )
    return warnings
