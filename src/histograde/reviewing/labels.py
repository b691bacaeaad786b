"""The labels that the slides had before the review. They are kept with it, so that no export loses their splits."""

from collections.abc import Sequence

from pydantic import BaseModel, ConfigDict, TypeAdapter

from histograde.cohort.labels import SlideRow
from histograde.scales.scale import Scale


class Label(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    grade: str | None = None
    gleason_score: str | None = None
    patient_id: str | None = None
    split: str | None = None
    dataset: str | None = None


_TABLE = TypeAdapter(dict[str, Label])


def labels_to_json(rows: Sequence[SlideRow], scale: Scale) -> str:
    labels = {
        row.slide_id: Label(
            grade=None if row.grade is None else scale.grades[row.grade],
            gleason_score=row.patterns and "{}+{}".format(*row.patterns),
            patient_id=row.patient_id,
            split=row.split,
            dataset=row.dataset,
        )
        for row in rows
    }
    return _TABLE.dump_json(labels).decode()


def labels_from_json(json: str | None) -> dict[str, Label]:
    return _TABLE.validate_json(json or "{}")
