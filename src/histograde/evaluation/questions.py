"""Measure how well clinical questions are answered: the share answered, the two errors, and the work saved."""

from dataclasses import dataclass

import numpy as np

from histograde.evaluation.bootstrap import Bootstrap, CountTable
from histograde.evaluation.intervals import Estimate
from histograde.evaluation.metrics import Flags, Floats, Integers, macro_auc


@dataclass(frozen=True)
class QuestionFigures:
    """QuestionFigures describe the answers to one question. A share is None where there is no slide to take it of."""

    grade: str  # the answer is yes from this grade up
    true_yes: int
    true_no: int
    answered: Estimate | None  # of all slides
    false_no: Estimate | None  # of the true yeses, those answered no
    false_yes: Estimate | None  # of the true noes, those answered yes
    sensitivity: Estimate | None  # among the slides that were answered
    specificity: Estimate | None
    auc: float | None  # of the chance, on all slides


def question_figures(
    grade: str, is_yes: Flags, chances: Floats, answers: Integers, bootstrap: Bootstrap
) -> QuestionFigures:
    """Measure one question. `answers` are 1 for yes, 0 for no and -1 for unsure."""
    counts = CountTable.of_labels(bootstrap, (is_yes.astype(np.intp), answers + 1), (2, 3))
    true, given = np.indices(counts.shape)
    yes, said_no, said_yes = true == 1, given == 1, given == 2
    answered, has_both = said_no | said_yes, 0 < is_yes.sum() < len(is_yes)
    return QuestionFigures(
        grade=grade,
        true_yes=int(is_yes.sum()),
        true_no=int((~is_yes).sum()),
        answered=counts.share(answered),
        false_no=counts.share(said_no, among=yes),
        false_yes=counts.share(said_yes, among=~yes),
        sensitivity=counts.share(said_yes, among=yes & answered),
        specificity=counts.share(said_no, among=~yes & answered),
        auc=macro_auc(is_yes.astype(np.intp), np.stack([1 - chances, chances], axis=1)) if has_both else None,
    )


def work_saved_curve(is_yes: Flags, chances: Floats) -> tuple[Floats, Floats]:
    """Return the share of all slides answered no, and of the true yeses missed, as the threshold for a no rises."""
    _, level_of = np.unique(chances, return_inverse=True)
    saved, missed = np.cumsum(np.bincount(level_of)), np.cumsum(np.bincount(level_of, is_yes))
    return np.r_[0, saved] / len(is_yes), np.r_[0, missed] / is_yes.sum()
