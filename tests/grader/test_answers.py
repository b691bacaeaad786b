from types import SimpleNamespace

import pytest

from histograde.grader.answers import question_cells
from histograde.scales.scale import Scale

SCALE = Scale(name="two", grades=("benign", "cancer"), questions={"cancer": "cancer"})


@pytest.mark.parametrize(
    ("slides", "answer"),
    [(["no", "no"], "no"), (["no", "unsure"], "unsure"), (["no", None], "unsure"), (["no", "yes", None], "yes")],
)
def test_a_case_is_yes_if_any_slide_is_and_no_only_if_all_are(slides, answer):
    calls = [
        own and SimpleNamespace(answers={"cancer": own}, chances={"cancer": 0.25 if own == "no" else 0.5})
        for own in slides
    ]
    chance = 0.25 if set(slides) <= {"no", None} else 0.5
    assert question_cells(calls, SCALE) == {"chance_cancer": chance, "answer_cancer": answer}
