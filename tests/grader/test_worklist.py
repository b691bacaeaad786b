from types import SimpleNamespace

import pytest

from histograde.grader.worklist import Entry, cases_of, need_of
from histograde.scales.builtin import GLEASON


def slide(name, grade=None, *, highest=None, accepted=True, trusted=True, focal=False, confidence=0.9):
    facts = {"accepted": accepted, "trusted": trusted, "focal": focal, "confidence": confidence, "measurements": None}
    call = (
        None
        if grade is None
        else SimpleNamespace(chances={}, answers={}, grade=grade, highest=highest or grade, **facts)
    )
    return Entry(name, "patient", call, "")


@pytest.mark.parametrize(
    ("other", "decision"),
    [
        (slide("b", 1), "accept"),
        (slide("b", 1, highest=3, accepted=False), "accept"),
        (slide("b", 1, highest=4, accepted=False), "review"),
        (slide("b", 3, accepted=False), "review"),
        (slide("b", 0, accepted=False, trusted=False), "review"),
        (slide("b"), "review"),
    ],
)
def test_a_case_takes_its_worst_grade_and_waits_for_any_slide_that_could_be_worse(other, decision):
    (case,) = cases_of([other, slide("a", 3)], GLEASON)
    assert (case.grade, case.worst_slide, case.decision) == ("GG3", "a", decision)


def test_a_case_with_no_graded_slide_has_no_grade():
    (case,) = cases_of([slide("a")], GLEASON)
    assert (case.grade, case.decision) == (None, "review")


def test_the_worklist_starts_with_failures_and_possible_missed_cancers():
    entries = [
        slide("failed"),
        slide("focal", 0, accepted=False, trusted=False, focal=True),
        slide("unfamiliar", 2, accepted=False, trusted=False),
        slide("torn", 2, accepted=False, confidence=0.1),
        slide("unsure", 2, accepted=False, confidence=0.4),
        slide("accepted", 5, confidence=0.3),
    ]
    assert sorted(entries[1::2] + entries[::2], key=need_of) == entries
