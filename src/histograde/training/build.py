"""The second half of every training command: fit a grader, set its thresholds, and assess it."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from histograde.cohort.folds import hold_out_patients
from histograde.cohort.groups import DATASET, PATIENT, groups_of
from histograde.cohort.labels import SlideRow
from histograde.confidence.answers import chances_of
from histograde.confidence.certify import SET_ASIDE_SHARE, certify_policy, one_slide_each
from histograde.confidence.domain import Domain
from histograde.confidence.drift import drifted_slides, fit_drift_limit
from histograde.confidence.goals import Goals
from histograde.confidence.policy import Scores
from histograde.confidence.questions import fit_questions
from histograde.confidence.thresholds import estimate_policy, missing_slides
from histograde.evaluation.summary import Predictions, Summary, summarise
from histograde.execution.progress import log
from histograde.features.embedder import Embedder
from histograde.grader.grader import Grader
from histograde.grader.small_foci import EVEN_ODDS
from histograde.optimisation.state import LossCurve
from histograde.scales.scale import Scale
from histograde.training.advice import answers_advice, grade_warnings, learning_curve_advice, rare_grade_warnings
from histograde.training.dataset import Example, ScoredExamples, TrainingSet
from histograde.training.fit import Fit, fit_grader
from histograde.training.folds import Indices
from histograde.training.measuring import add_measurements
from histograde.training.safeguards import add_safeguards
from histograde.training.selection import Candidate
from histograde.training.settings import TrainingSettings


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
    log.info("%s", fit.folding)
    if settings.spec.candidates:
        log.info("%s chose %s, by its out-of-fold predictions.", settings.method, fit.grader.settings.chosen)
    grader, out_of_fold = add_safeguards(fit)
    grader, out_of_fold = add_measurements(fit, grader, out_of_fold, data.without(aside).labelled_tiles)
    grader = with_domain(grader, fit.examples, fit.fold_of, grader.settings.folded_by == DATASET)
    certifying = score(grader, fit.with_own_features(data.of(aside)).examples)
    grader = with_thresholds(grader, out_of_fold, certifying, goals, settings.seed)
    policy = grader.settings.thresholds
    decisions = policy.judge(out_of_fold.scores, scale.cancer_index)
    is_too_wrong = policy.confidence is None and not missing_slides(out_of_fold.truth, scale.cancer_index)
    if is_too_wrong and not goals.certify and goals.target_auc is None:
        advice = f"{policy.statement} {learning_curve_advice(fit.task, goals.max_error)}".strip()
        grader = grader.with_policy(policy.model_copy(update={"statement": advice}))
    warnings = rare_grade_warnings(scale, grader.settings.slides_by_grade)
    warnings += grade_warnings(decisions, out_of_fold.truth, scale)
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
    scale, rule = grader.settings.scale, grader.settings.thresholds.grade_rule
    cancer_index = scale.cancer_index
    policy = estimate_policy(
        seen.scores, seen.truth, seen.patients, cancer_index, goals, usual_focus, rule, ordered=scale.ordered
    )
    is_across = grader.settings.domain.across_hospitals
    groups = groups_of([each.row for each in seen.examples], DATASET if is_across else PATIENT)
    judged = seen
    if goals.certify:
        picked = np.arange(0) if aside is None else one_slide_each(aside.patients, seed)
        source = aside or seen
        judged = ScoredExamples([source.examples[index] for index in picked.tolist()], source.scores[picked])
        policy = certify_policy(policy, (seen.scores, seen.truth), (judged.scores, judged.truth), cancer_index, goals)
    decisions = policy.judge(judged.scores, cancer_index)
    questions = fit_questions(decisions, judged.truth, judged.patients, scale, goals)
    policy = policy.model_copy(
        update={"questions": questions, "drift_limit": fit_drift_limit(seen.scores.novelty, groups)}
    )
    if policy.confidence is None:
        advice = answers_advice(policy.answer(policy.judge(seen.scores, cancer_index), scale.cuts), scale)
        policy = policy.model_copy(update={"statement": f"{policy.statement} {advice}".strip()})
    return grader.with_policy(policy)


def with_domain(grader: Grader, examples: Sequence[Example], fold_of: Indices, across_hospitals: bool) -> Grader:
    """Return `grader` with a record of where these slides came from. Their folds set the limit for another stain."""
    slides = [slide for example in examples for slide in example.slides]
    origins = [origin for example in examples for origin in example.origins]
    folds = np.repeat(fold_of, [len(example.slides) for example in examples])
    domain = Domain.fit(origins, [slide.row.patient for slide in slides], folds, across_hospitals)
    return replace(grader, settings=grader.settings.model_copy(update={"domain": domain}))


def score(grader: Grader, examples: Sequence[Example]) -> ScoredExamples | None:
    """Run the grader on each example. Return None if there are none."""
    if not examples:
        return None
    return ScoredExamples(examples, Scores.joined([grader.scores(each.bag(), each.row.dataset) for each in examples]))


def assess(grader: Grader, slides: Mapping[str, ScoredExamples | None]) -> dict[str, Assessment]:
    """Apply the grader's thresholds to each set of scored slides, and measure the result."""
    settings, assessments = grader.settings, {}
    for kind, scored in slides.items():
        if scored is not None:
            policy, scale, scores, truth = settings.thresholds, settings.scale, scored.scores, scored.truth
            if kind == "test":  # as `grade` would treat them
                datasets = [each.row.dataset for each in scored.examples]
                drifted = drifted_slides(scores.novelty, scored.patients, datasets, policy)
                scores = replace(scores, flawed=scores.flawed | drifted)
            decided = policy.judge(scores, scale.cancer_index)
            predictions = Predictions(
                truth,
                decided.grades,
                np.array(scored.patients),
                decided.probabilities,
                decided.confidence,
                decided.accepted,
                chances_of(decided.probabilities, [*scale.cuts.values()]),
                policy.answer(decided, scale.cuts),
            )
            assessments[kind] = Assessment(
                predictions,
                summarise(predictions, settings.scale, seed=settings.seed),
                range_coverage=float(decided.plausible[np.arange(len(truth)), truth].mean()),
                unfamiliar=int(decided.unfamiliar.sum()),
            )
    return assessments
