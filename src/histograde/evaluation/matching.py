"""Predictions joined to labels by slide id, with an account of every slide that the join leaves out."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from histograde.cohort.labels import SlideRow
from histograde.cohort.predictions import PredictionTable
from histograde.cohort.readings import MISSING
from histograde.cohort.table import header_key
from histograde.evaluation.summary import Predictions
from histograde.execution.errors import HistogradeError

MOST_LEVELS = 100
EXAMPLES = 3
LEFT_OUT = {
    "failed": "could not be graded",
    "no_label": "had a prediction but no true grade",
    "no_prediction": "had a true grade but no prediction",
    "other_split": "belonged to another split",
}


@dataclass(frozen=True)
class Match:
    """`labels` and `rows`, the positions in the prediction table, run in step with `predictions`."""

    predictions: Predictions
    source: PredictionTable
    labels: list[SlideRow]
    rows: list[int]
    left_out: dict[str, list[str]]
    """Slide ids, for each key of `LEFT_OUT`."""
    warnings: list[str]

    def levels(self, column: str) -> np.ndarray:
        """Each slide's text in a column of the labels, or else of the predictions."""
        tables = [row.cells for row in self.labels], [self.source.table.rows[index].cells for index in self.rows]
        for rows in tables:
            if name := next((name for name in rows[0] if header_key(name) == header_key(column)), None):
                levels = np.array([row[name] or "(empty)" for row in rows])
                if (count := len(set(levels))) > MOST_LEVELS:
                    raise HistogradeError(
                        f"Column '{name}' has {count:,} different values. Give --by one with at most {MOST_LEVELS}."
                    )
                return levels
        names = ", ".join(dict.fromkeys([*tables[0][0], *tables[1][0]]))
        raise HistogradeError(f"Neither table has a column '{column}'. Give --by one of: {names}.")


def match_slides(source: PredictionTable, labels: Sequence[SlideRow], split: str | None = None) -> Match:
    """Join the two, keeping only `split` if it is given. Slides come in the order of their ids."""
    labelled = {row.slide_id: row for row in labels if row.grade is not None}
    row_of = {slide_id: index for index, slide_id in enumerate(source.slide_ids)}
    left_out: dict[str, list[str]] = {reason: [] for reason in LEFT_OUT}
    kept: list[SlideRow] = []
    for slide_id in sorted(labelled.keys() | row_of.keys()):
        label, row = labelled.get(slide_id), row_of.get(slide_id)
        if label and split and label.split != split:
            left_out["other_split"].append(slide_id)
        elif row is None:
            left_out["no_prediction"].append(slide_id)
        elif source.grades[row] == MISSING:
            left_out["failed"].append(slide_id)
        elif label is None:
            left_out["no_label"].append(slide_id)
        else:
            kept.append(label)
    if not kept:
        raise HistogradeError(
            f"No slide has both a true and a predicted grade. {' '.join(_accounts(left_out))} "
            "Check that the tables hold the same slides and spell their ids alike; --slide-column names the ids."
        )
    rows = [row_of[label.slide_id] for label in kept]
    patients = [
        label.patient_id or source.table.cell(source.table.rows[row], "patient")
        for label, row in zip(kept, rows, strict=True)
    ]
    predictions = Predictions(
        np.array([label.grade for label in kept]),
        source.grades[rows],
        np.array([patient or label.patient for patient, label in zip(patients, kept, strict=True)]),
        *(
            None if given is None else given[rows]
            for given in (source.probabilities, source.confidence, source.accepted)
        ),
    )
    warnings = _split_warnings(kept, labels) + _left_out_warnings(left_out, kept, labelled)
    if not any(patients):
        warnings.append(
            "There is no patient column, so each slide counts as a patient. If some share one, the intervals are too "
            "narrow: name the column with --patient-column."
        )
    return Match(predictions, source, kept, rows, left_out, warnings)


def _accounts(left_out: dict[str, list[str]]) -> list[str]:
    return [
        f"{len(ids):,} slide{'s' * (len(ids) > 1)} {LEFT_OUT[reason]} "
        f"({', '.join(ids[:EXAMPLES])}{', ...' * (len(ids) > EXAMPLES)})."
        for reason, ids in left_out.items()
        if ids
    ]


def _left_out_warnings(
    left_out: dict[str, list[str]], kept: Sequence[SlideRow], labelled: dict[str, SlideRow]
) -> list[str]:
    # Grading the test rows alone is the right thing to do, and earns no warning about the others.
    splits = {row.split for row in kept}
    expected = [slide_id for slide_id in left_out["no_prediction"] if labelled[slide_id].split in splits]
    accounts = _accounts(left_out | {"no_prediction": expected, "other_split": []})
    return [f"{' '.join(accounts)} The figures leave them out, and hard slides may be among them."] if accounts else []


def _split_warnings(kept: Sequence[SlideRow], labels: Sequence[SlideRow]) -> list[str]:
    training = sum(row.split != "test" for row in kept)
    if not training or all(row.split == "train" for row in labels):
        return []
    return [
        f"{training:,} of the {len(kept):,} slides are training or validation rows. If the grader learned from them, "
        "they flatter every figure. Give --split test to leave them out."
    ]
