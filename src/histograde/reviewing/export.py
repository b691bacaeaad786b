"""The review as tables: one that `train`, `evaluate` and `agreement` take as it is, and the log of every reading."""

from collections import Counter
from dataclasses import asdict, dataclass
from pathlib import Path

from histograde.execution.spreadsheet import write_csv
from histograde.reviewing.standing import Standing
from histograde.reviewing.store import Reading
from histograde.reviewing.study import Study
from histograde.slides.names import slide_id_of

REVIEWED_FILE, READINGS_FILE = "reviewed.csv", "readings.csv"
_ALWAYS = ("slide_id", "grade", "source", "model_grade")

Row = dict[str, object]


@dataclass(frozen=True)
class Export:
    columns: list[str]
    rows: list[Row]
    raters: list[str]  # the people's columns

    def write(self, path: Path) -> None:
        write_csv(path, self.columns, self.rows)


def reviewed_table(study: Study) -> Export:
    """The slides that a person has read or labelled. The model's own grade never becomes a label."""
    standings, people = study.standings(), study.store.people()
    # With a prefix, since a person may be called Pat, Set or Label.
    raters = {person.name: f"{'reader' if person.role == 'reader' else 'reviewer'}_{person.name}" for person in people}
    file_names = Counter(slide_id_of(slide.place.path.name) for slide in study.slides.values())
    splits = {label.patient_id: label.split for label in study.labels.values() if label.patient_id}
    has_splits = any(label.split != "train" for label in study.labels.values())
    has_patients = any(map(study.patient, study.slides))
    moves, rows = study.store.moves(), list[Row]()
    for number, slide in sorted(study.slides.items(), key=lambda item: item[1].slide_id):
        standing, label, patient = standings[number], study.label(number), study.patient(number)
        if not standing.readings and label.grade is None:
            continue
        source = _source(standing, has_label=label.grade is not None)
        final = label if source == "original" else standing
        own = {name: standing.last_by(name) for name in raters}
        name = slide_id_of(slide.place.path.name)
        rows.append(
            {
                "slide_id": slide.slide_id,
                "patient_id": (patient or f"slide/{slide.slide_id}") if has_patients else None,
                "grade": final.grade,
                "gleason_score": final.gleason_score,
                "source": source,
                **{raters[name]: reading and reading.grade for name, reading in own.items()},
                "original_grade": label.grade,
                "model_grade": slide.grade,
                "confidence": slide.confidence,
                "decision": "accept" if slide.accepted else "review",
                **{f"p_{g}": slide.probabilities[i] if slide.probabilities else None for i, g in _grades(study)},
                # A new slide of a test patient must not be learned from.
                "split": (label.split or splits.get(label.patient_id or patient or "", "train"))
                if has_splits
                else None,
                "dataset": label.dataset,
                "mpp": slide.place.mpp,
                # Only where the id would not find the file, so that the table works wherever the slides are put.
                "path": str(moves.get(number, slide.place.path))
                if name != slide.slide_id or file_names[name] > 1
                else None,
                "notes": _notes([*own.values(), *(standing.deciding if standing.state == "settled" else ())]),
            }
        )
    used = [column for column in (rows[0] if rows else _ALWAYS) if _is_used(column, rows)]
    return Export(used, rows, [column for column in raters.values() if column in used])


def readings_table(study: Study) -> Export:
    """Also those that were replaced, and those of slides that a later run has dropped."""
    slide_ids = study.store.slide_ids()
    rows: list[Row] = [{"slide_id": slide_ids[each.slide], **asdict(each)} for each in study.store.readings()]
    return Export(["slide_id", "kind", "name", "grade", "gleason_score", "note", "model_grade", "at"], rows, [])


def _grades(study: Study) -> enumerate[str]:
    return enumerate(study.scale.grades)


def _source(standing: Standing, has_label: bool) -> str:
    if standing.is_excluded:
        return "excluded"
    if standing.state == "open":
        return "original" if has_label else "waiting"
    return standing.state


def _is_used(column: str, rows: list[Row]) -> bool:
    return column in _ALWAYS or any(row[column] is not None for row in rows)


def _notes(readings: list[Reading | None]) -> str | None:
    return " | ".join(f"{each.name}: {' '.join(each.note.split())}" for each in readings if each and each.note) or None
