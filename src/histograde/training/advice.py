"""Word what a user should know of a new grader: which grades it fails on, and what to try if it accepts nothing."""

import numpy as np
from sklearn.linear_model import LogisticRegression

from histograde.confidence.answers import UNSURE
from histograde.confidence.policy import SlideDecisions
from histograde.evaluation.metrics import Integers
from histograde.scales.scale import Scale
from histograde.training.bags.cross_validation import BagTask

_FEW_SLIDES = 5
_WORTH_ANSWERING = 0.1  # of the slides
_LINEAR_PRIOR = 8.0
_SHARES = (0.25, 0.5, 1.0)  # of the training patients, for the learning curve
_SUREST = 0.25  # of the slides, among which its error is taken
_DOUBLINGS = 2  # by which it is extended


def grade_warnings(decisions: SlideDecisions, truth: Integers, scale: Scale) -> list[str]:
    """Return a warning for each grade that is never predicted, or that is mostly wrong when it is accepted."""
    warnings, called, accepted = [], decisions.grades, decisions.accepted
    for grade, name in enumerate(scale.grades):
        is_true = truth == grade
        if is_true.any() and grade not in called:
            usual = scale.grades[np.bincount(called[is_true]).argmax()]
            warnings.append(
                f"{name} is never predicted: its {is_true.sum():,} held-out slides are mostly called {usual}."
            )
        for slides, words in (
            (accepted & is_true, "that are truly"),
            (accepted & (called == grade), "that are called"),
        ):
            wrong = np.count_nonzero(slides & (called != truth))
            if wrong >= 2 and wrong > slides.sum() / 2:
                warnings.append(
                    f"Of the {slides.sum():,} accepted slides {words} {name}, {wrong:,} are graded wrongly. "
                    "--max-error is an average over all grades, which hides that."
                )
    return warnings


def rare_grade_warnings(scale: Scale, counts: tuple[int, ...]) -> list[str]:
    """Return warnings of the grades that have few training slides, or none."""
    warnings, by_grade = [], dict(zip(scale.grades, counts, strict=True))
    if absent := [grade for grade, count in by_grade.items() if not count]:
        warnings.append(f"No training slide is {' or '.join(absent)}, so this grader cannot be trusted with one.")
    if rare := [f"{grade} ({count})" for grade, count in by_grade.items() if 0 < count < _FEW_SLIDES]:
        warnings.append(f"Few training slides are {', '.join(rare)}, which is too few to learn a grade well.")
    return warnings


def answers_advice(answers: Integers, scale: Scale) -> str:
    """Return a sentence on the questions that are answered often enough to be of use, if any is."""
    shares = dict(zip(scale.cuts, (answers != UNSURE).mean(axis=0), strict=True))
    useful = [f"{name} for {share:.0%}" for name, share in shares.items() if share >= _WORTH_ANSWERING]
    return f"It still answers {', '.join(useful)} of those slides: see the answer_ columns." if useful else ""


def learning_curve_advice(task: BagTask, max_error: float) -> str:
    """Say whether more slides are likely to reach `max_error`, from the learning curve of a linear model."""
    errors = np.array([_error_of_surest(task, share) for share in _SHARES])
    if not np.isfinite(errors).all():
        return ""
    slope = np.polyfit(np.log2(_SHARES), errors, 1)[0]
    figures = "{:.0%}, {:.0%} and {:.0%}".format(*errors)
    curve = f"on a quarter, a half and all of the patients, a linear model is wrong on {figures} of its surest slides"
    if slope < 0 and errors[-1] + _DOUBLINGS * slope <= max_error:
        return f"More slides may help: {curve}."
    return f"More slides alone are unlikely to be enough: {curve}. A pathology encoder, or fewer grades, may be."


def _error_of_surest(task: BagTask, share: float) -> float:
    """Return the out-of-fold error among the surest slides, when each fold trains on this share of its patients."""
    rng, patients = np.random.default_rng(task.settings.seed), np.array([row.patient for row in task.rows])
    sureness, wrong = [], []
    for fold in task.folds:
        names = rng.permutation(np.unique(patients[fold.train_without_checkpoint]))
        slides = np.flatnonzero(np.isin(patients, names[: round(share * len(names))]))
        if len(np.unique(task.truth[slides])) < 2:
            return np.nan
        model = LogisticRegression(C=_LINEAR_PRIOR / task.bags.width, max_iter=1000)
        probabilities = model.fit(task.bags.means[slides], task.truth[slides]).predict_proba(
            task.bags.means[fold.held_out]
        )
        sureness += probabilities.max(axis=1).tolist()
        wrong += (model.classes_[probabilities.argmax(axis=1)] != task.truth[fold.held_out]).tolist()
    return float(np.array(wrong)[np.argsort(sureness)[::-1][: max(round(_SUREST * len(wrong)), 1)]].mean())
