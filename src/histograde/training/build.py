"""The second half of every training command: fit a grader, set its thresholds, and assess it."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from histograde.cohort.folds import hold_out_patients
from histograde.cohort.labels import SlideRow
from histograde.confidence.certify import SET_ASIDE_SHARE, certify_policy, one_slide_each
from histograde.confidence.goals import Goals
from histograde.confidence.policy import Scores
from histograde.confidence.thresholds import estimate_policy
from histograde.evaluation.summary import Predictions, Summary, summarise
from histograde.execution.progress import log
from histograde.features.embedder import Embedder
from histograde.grader.grader import Grader
from histograde.grader.small_foci import EVEN_ODDS
from histograde.optimisation.state import LossCurve
from histograde.scales.scale import Scale
from histograde.training.dataset import Example, ScoredExamples, TrainingSet
from histograde.training.fit import Fit, fit_grader
from histograde.training.measuring import add_measurements
from histograde.training.safeguards import add_safeguards
from histograde.training.selection import Candidate
from histograde.training.settings import TrainingSettings

_FEW_SLIDES = 5


@dataclass(frozen=True)
class BuiltGrader:
    """A BuiltGrader holds a finished grader, the scores that its thresholds were set on, and how it was fitted."""

    grader: Grader
    scored: dict[str, ScoredExamples | None]  # by kind of slide, as in `TrainingRecord`
    fit: Fit
    warnings: list[str]


@dataclass(frozen=True)
class Assessment:
    """An Assessment holds a grader's predictions and figures on one set of slides."""

    predictions: Predictions
    summary: Summary
    range_coverage: float
    unfamiliar: int


@dataclass(frozen=True)
class TrainingRecord:
    """A TrainingRecord holds what a grader's report says of its training."""

    assessments: Mapping[str, Assessment]  # by kind of slide: "test", "set_aside", "out_of_fold" or "calibration"
    failed_rows: Sequence[tuple[int, str]]
    warnings: Sequence[str]
    candidates: Sequence[Candidate] = ()
    curves: Mapping[str, Sequence[LossCurve]] = field(default_factory=dict)


def certification_patients(rows: Sequence[SlideRow], goals: Goals, seed: int) -> set[str]:
    """Draw the patients that `--certify` sets aside, which nothing else may use."""
    patients = [row.patient for row in rows if row.split == "train" and row.grade is not None]
    if not goals.certify or len(set(patients)) < 2:
        return set()
    # At random, not by grade: the guarantee needs them to be a fair draw of the patients to come.
    aside = hold_out_patients(patients, [0] * len(patients), SET_ASIDE_SHARE, seed)
    return {patient for patient, is_aside in zip(patients, aside, strict=True) if is_aside}


def build_grader(
    data: TrainingSet,
    aside: Collection[str],
    embedder: Embedder,
    scale: Scale,
    settings: TrainingSettings,
    goals: Goals,
) -> BuiltGrader:
    """Fit a grader to `data`, add safeguards and measurements, and set thresholds. Patients `aside` only certify."""
    fit = fit_grader(data.without(aside), embedder, scale, settings)
    if settings.spec.candidates:
        log.info("%s chose %s, by its out-of-fold predictions.", settings.method, fit.grader.settings.chosen)
    grader, out_of_fold = add_safeguards(fit)
    grader, out_of_fold = add_measurements(fit, grader, out_of_fold, data.without(aside).labelled_tiles)
    certifying = score(grader, fit.with_own_features(data.of(aside)).examples)
    grader = with_thresholds(grader, out_of_fold, certifying, goals, settings.seed)
    warnings = _rare_grade_warnings(scale, grader.settings.slides_by_grade)
    for warning in warnings:
        log.warning("%s", warning)
    warnings += [warning for models in fit.tile_models for warning in models.warnings]
    return BuiltGrader(grader, {"set_aside": certifying, "out_of_fold": out_of_fold}, fit, warnings)


def with_thresholds(
    grader: Grader,
    seen: ScoredExamples,
    aside: ScoredExamples | None,
    goals: Goals,
    seed: int,
    usual_focus: float | None = EVEN_ODDS,
) -> Grader:
    """Return `grader` with thresholds estimated on `seen` and, if the goals ask for it, certified on `aside`."""
    cancer_index, rule = grader.settings.scale.cancer_index, grader.settings.thresholds.grade_rule
    policy = estimate_policy(
        seen.scores,
        seen.truth,
        seen.patients,
        cancer_index,
        goals,
        usual_focus,
        rule,
        ordered=grader.settings.scale.ordered,
    )
    if goals.certify:
        picked = np.arange(0) if aside is None else one_slide_each(aside.patients, seed)
        independent = (aside or seen).scores[picked], (aside or seen).truth[picked]
        policy = certify_policy(policy, (seen.scores, seen.truth), independent, cancer_index, goals)
    return grader.with_policy(policy)


def score(grader: Grader, examples: Sequence[Example]) -> ScoredExamples | None:
    """Run the grader on each example. Return None if there are none."""
    if not examples:
        return None
    return ScoredExamples(examples, Scores.joined([grader.scores(example.bag()) for example in examples]))


def assess(grader: Grader, slides: Mapping[str, ScoredExamples | None]) -> dict[str, Assessment]:
    """Apply the grader's thresholds to each set of scored slides, and measure the result."""
    settings, assessments = grader.settings, {}
    for kind, scored in slides.items():
        if scored is not None:
            decided, truth = settings.thresholds.judge(scored.scores, settings.scale.cancer_index), scored.truth
            predictions = Predictions(
                truth,
                decided.grades,
                np.array(scored.patients),
                decided.probabilities,
                decided.confidence,
                decided.accepted,
            )
            assessments[kind] = Assessment(
                predictions,
                summarise(predictions, settings.scale, seed=settings.seed),
                range_coverage=float(decided.plausible[np.arange(len(truth)), truth].mean()),
                unfamiliar=int(decided.unfamiliar.sum()),
            )
    return assessments


def _rare_grade_warnings(scale: Scale, counts: Sequence[int]) -> list[str]:
    warnings, by_grade = [], dict(zip(scale.grades, counts, strict=True))
    if absent := [grade for grade, count in by_grade.items() if not count]:
        warnings.append(f"No training slide is {' or '.join(absent)}, so this grader cannot be trusted with one.")
    if rare := [f"{grade} ({count})" for grade, count in by_grade.items() if 0 < count < _FEW_SLIDES]:
        warnings.append(f"Few training slides are {', '.join(rare)}, which is too few to learn a grade well.")
    return warnings
