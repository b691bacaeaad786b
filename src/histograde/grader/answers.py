"""Put the answers to a scale's clinical questions into the columns of a slide's or a case's row."""

from collections.abc import Sequence

from histograde.grader.grader import Call
from histograde.scales.scale import Scale

QuestionCells = dict[str, float | str | None]


def question_columns(scale: Scale) -> list[str]:
    return [f"{kind}_{name}" for name in scale.questions for kind in ("chance", "answer")]


def question_cells(calls: Sequence[Call | None], scale: Scale) -> QuestionCells:
    """Return the cells of one slide, or of a case. None stands for a slide that failed, which could be anything.

    A case's answer is yes if any slide's is, and no only if every slide's is. Its chance is its highest slide's.
    """
    cells: QuestionCells = {}
    for name in scale.questions:
        chances = [call.chances[name] for call in calls if call and name in call.chances]
        answers = {call.answers.get(name, "unsure") if call else "unsure" for call in calls}
        cells[f"chance_{name}"] = float(f"{max(chances):.7g}") if chances else None
        cells[f"answer_{name}"] = "yes" if "yes" in answers else "no" if answers == {"no"} else "unsure"
    return cells
