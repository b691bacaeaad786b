"""Keep the labels that the slides had before the review with it, so that no export loses their splits."""

from collections.abc import Sequence

from pydantic import BaseModel, ConfigDict, TypeAdapter

from histograde.cohort.labels import SlideRow
from histograde.scales.scale import Scale


class OriginalLabel(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    grade: str | None = None
    gleason_score: str | None = None
    patient_grade: str | None = None  # in place of those two, where the slide has no grade of its own
    patient_id: str | None = None
    split: str | None = None
    dataset: str | None = None


_TABLE = TypeAdapter(dict[str, OriginalLabel])


def labels_to_json(rows: Sequence[SlideRow], scale: Scale) -> str:
    return _TABLE.dump_json({row.slide_id: _label_of(row, scale) for row in rows}).decode()


def _label_of(row: SlideRow, scale: Scale) -> OriginalLabel:
    grade = None if row.grade is None else scale.grades[row.grade]
    score = row.patterns and "{}+{}".format(*row.patterns)
    grades = {"patient_grade": score or grade} if row.grade_of_patient else {"grade": grade, "gleason_score": score}
    return OriginalLabel(**grades, patient_id=row.patient_id, split=row.split, dataset=row.dataset)


def labels_from_json(json: str | None) -> dict[str, OriginalLabel]:
    return _TABLE.validate_json(json or "{}")
