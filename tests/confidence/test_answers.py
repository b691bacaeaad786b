"""Simulations of the limits on a question's two errors. Run with -s to see the rates."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit, softmax
from sklearn.linear_model import LogisticRegression

from histograde.confidence.answers import NO, UNSURE, YES, AnswerThresholds, answer_questions, chances_of
from histograde.confidence.certify import DELTA
from histograde.confidence.goals import Goals
from histograde.confidence.policy import Policy, Scores
from histograde.confidence.questions import ASSURANCE, fit_questions
from histograde.confidence.thresholds import estimate_policy
from histograde.scales.builtin import GLEASON
from histograde.scales.scale import Scale

SCALE = Scale(name="synthetic", grades=("mild", "severe"), cancer_from=False, questions={"severe": "severe"})
STUDIES = 200


def decide(probabilities, policy=None):
    count = len(probabilities)
    return (policy or Policy()).judge(Scores(probabilities, np.zeros(count), np.ones(count), np.zeros(count, bool)), 0)


def slides(rng, count, prevalence):
    """The model is calibrated, so its likeliest grade is the common one for most of the rare class."""
    truth = (rng.random(count) < prevalence).astype(int)
    chance = expit(1.5 * rng.normal(1.5 * (truth - 0.5)) + np.log(prevalence / (1 - prevalence)))
    return decide(np.stack([1 - chance, chance], axis=1)), truth


def errors(thresholds, decisions, truth):
    answers = Policy(questions=thresholds).answer(decisions, SCALE.cuts)[:, 0]
    return (answers[truth == 1] == NO).mean(), (answers[truth == 0] == YES).mean(), (answers != UNSURE).mean()


@pytest.mark.parametrize("prevalence", [0.05, 0.95])
@pytest.mark.parametrize(("certify", "patients", "allowed"), [(False, 600, 1 - ASSURANCE), (True, 1200, DELTA)])
def test_both_limits_hold_with_one_class_at_a_twentieth(prevalence, certify, patients, allowed):
    rng, names, rates = np.random.default_rng(0), list(map(str, range(patients))), []
    population = slides(rng, 30_000, prevalence)
    for _ in range(STUDIES):
        decisions, truth = slides(rng, patients, prevalence)
        rates.append(errors(fit_questions(decisions, truth, names, SCALE, Goals(certify=certify)), *population))
    exceeded, means = (np.array(rates)[:, :2] > (0.05, 0.1)).mean(axis=0), np.mean(rates, axis=0)
    print(
        f"\nprevalence {prevalence}, certify {certify}: means {means.round(3)}, limits exceeded in {exceeded.round(3)}"
    )
    assert (means[:2] <= (0.05, 0.1)).all()
    assert (exceeded <= allowed + 2 * np.sqrt(allowed * (1 - allowed) / STUDIES)).all()
    assert means[2] > 0.15


def test_too_few_patients_certify_no_such_answer_and_the_note_says_how_many():
    decisions, truth = slides(np.random.default_rng(0), 200, 0.05)
    own = fit_questions(decisions, truth, list(map(str, range(200))), SCALE, Goals(certify=True))["severe"]
    assert own.no_up_to is None and own.yes_from is not None
    assert "takes 45 such patients" in own.note


def test_a_question_with_no_slide_on_one_side_is_always_unsure_and_says_why():
    truth = np.arange(100) % 5 + 1
    decisions = decide(softmax(4 * np.eye(6)[truth], axis=1))
    thresholds = fit_questions(decisions, truth, list(map(str, range(100))), GLEASON, Goals())
    answers = Policy(questions=thresholds).answer(decisions, GLEASON.cuts)
    assert (answers[:, 0] == UNSURE).all()
    assert "none of the patients" in thresholds["cancer"].note and "milder than GG1" in thresholds["cancer"].note
    assert (answers[:, 2] == (truth >= 4)).all()


def test_no_answer_goes_against_its_own_chance_even_where_the_grade_does():
    decisions, truth = slides(np.random.default_rng(0), 2000, 0.95)
    chances = decisions.probabilities[:, 1]
    stretched = replace(decisions, grades=(chances > 0.9).astype(int))
    thresholds = fit_questions(stretched, truth, list(map(str, range(2000))), SCALE, Goals())
    answers = Policy(questions=thresholds).answer(stretched, SCALE.cuts)[:, 0]
    assert (answers == NO).any() and chances[answers == NO].max() <= 0.5


def test_a_no_to_cancer_is_a_no_to_worse_and_each_question_still_keeps_its_limits():
    rng, count = np.random.default_rng(0), 3000
    truth = rng.integers(6, size=count)
    decisions = decide(softmax(2.5 * np.eye(6)[truth] + rng.normal(0, 1.5, (count, 6)), axis=1))
    thresholds = fit_questions(decisions, truth, list(map(str, range(count))), GLEASON, Goals())
    answers = Policy(questions=thresholds).answer(decisions, GLEASON.cuts)
    clear = chances_of(decisions.probabilities, [1])[:, 0] <= thresholds["cancer"].no_up_to
    assert clear.any() and (answers[clear] == NO).all()
    for column, (cut, most_false_no) in enumerate(zip(GLEASON.cuts.values(), (0.01, 0.05, 0.05), strict=True)):
        assert (answers[truth >= cut, column] == NO).mean() <= most_false_no
        assert (answers[truth < cut, column] == YES).mean() <= 0.1


@pytest.mark.parametrize("certified", [False, True])
def test_answers_never_contradict_the_grade_or_one_another_whatever_the_thresholds(certified):
    rng, cuts = np.random.default_rng(0), GLEASON.cuts
    for _ in range(50):
        probabilities, grades = rng.dirichlet(np.full(6, 0.4), 200), rng.integers(6, size=200)
        thresholds = {name: AnswerThresholds(no_up_to=rng.random(), yes_from=rng.random()) for name in cuts}
        eligible = rng.random(200) < 0.9
        answers = answer_questions(probabilities, grades, eligible, cuts, thresholds, certified)
        reaches = grades[:, None] >= [*cuts.values()]
        assert not ((answers == YES) & ~reaches).any() and not ((answers == NO) & reaches).any()
        assert (np.diff(np.where(answers == UNSURE, 0.5, answers)) <= 0).all()
        assert (answers[~eligible] == UNSURE).all()
        assert (np.diff(chances_of(probabilities, [*cuts.values()])) <= 0).all()


def test_thresholds_set_on_single_folds_err_on_the_safe_side_for_their_ensemble():
    rng, width, count, rates = np.random.default_rng(0), 30, 300, []

    def cohort(size):
        truth = rng.integers(2, size=size)
        return rng.normal(size=(size, width)) + (truth[:, None] - 0.5) * 2.4 / np.sqrt(width), truth

    new, new_truth = cohort(5000)
    for _ in range(30):
        (features, truth), fold_of, names = cohort(count), np.arange(count) % 5, list(map(str, range(count)))
        models = [LogisticRegression().fit(features[fold_of != n], truth[fold_of != n]) for n in range(5)]
        out_of_fold = np.stack([model.predict_proba(features) for model in models])[fold_of, np.arange(count)]
        scores = Scores(out_of_fold, np.zeros(count), np.ones(count), np.zeros(count, bool))
        policy = estimate_policy(scores, truth, names, 0, Goals())
        questions = fit_questions(policy.judge(scores, 0), truth, names, SCALE, Goals())
        singles = [model.predict_proba(new) for model in models]
        both = []
        for decisions in (decide(each, policy) for each in (*singles, np.mean(singles, axis=0))):
            wrong = (decisions.grades != new_truth)[decisions.accepted].sum() / max(decisions.accepted.sum(), 1)
            both.append((wrong, *errors(questions, decisions, new_truth)[:2]))
        rates.append((np.mean(both[:-1], axis=0), both[-1]))
    single, ensemble = np.mean(rates, axis=0)
    print(f"\nerror among accepted, false no, false yes: single folds {single.round(3)}, ensemble {ensemble.round(3)}")
    assert (ensemble < single).all()
