"""The outcome of a grading run: slides in the order that they need a pathologist, and their cases."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from histograde.grader.grader import Call
from histograde.grader.measurements import measurement_columns
from histograde.grader.settings import GraderSettings
from histograde.scales.scale import Scale


@dataclass(frozen=True)
class Entry:
    slide_id: str
    patient_id: str | None
    call: Call | None  # None when the slide failed
    reason: str
    facts: Mapping[str, object] = field(default_factory=dict)
    bag_path: Path | None = None

    @property
    def decision(self) -> str:
        return "accept" if self.call and self.call.accepted else "review"

    def row(self, scale: Scale) -> dict[str, object]:
        status = "graded" if self.call else "failed"
        row = {"slide_id": self.slide_id, "status": status, "decision": self.decision, "reason": self.reason}
        if (call := self.call) is None:
            return {**row, "patient_id": self.patient_id}
        return {
            **row,
            "grade": scale.grades[call.grade],
            "confidence": round(call.confidence, 6),
            # Significant figures, since rounding small probabilities to zero would tie them in an AUC.
            **{f"p_{grade}": float(f"{p:.7g}") for grade, p in zip(scale.grades, call.probabilities, strict=True)},
            "gleason_score": call.gleason_score,
            "gleason_score_basis": call.score_basis,
            "range_low": scale.grades[call.lowest],
            "range_high": scale.grades[call.highest],
            "raw_margin": round(call.raw_margin, 6),
            "novelty": round(call.novelty, 3),
            "patient_id": self.patient_id,
            **self.facts,
            **(call.measurements.as_row() if call.measurements else {}),
        }


def slide_columns(settings: GraderSettings, with_patients: bool) -> list[str]:
    scale = settings.scale
    return [
        *("slide_id", "status", "grade", "confidence", "decision", "reason"),
        *(f"p_{grade}" for grade in scale.grades),
        *(("gleason_score", "gleason_score_basis") if scale.scoring == "gleason" else ()),
        *("range_low", "range_high", "raw_margin", "novelty", "tiles", "tissue_share", "damaged_tiles", "mpp"),
        *(measurement_columns(scale) if settings.votes else ()),
        *(("patient_id",) if with_patients else ()),
    ]


def core_rows(entries: Iterable[Entry]) -> list[dict[str, object]]:
    """Each piece of tissue on each slide that was measured, numbered in reading order."""
    return [
        {"slide_id": entry.slide_id, "core": number, "tiles": len(core.tiles), **core.as_row()}
        for entry in entries
        if entry.call and entry.call.measurements
        for number, core in enumerate(entry.call.measurements.cores, start=1)
    ]


def by_need(entries: Iterable[Entry]) -> list[Entry]:
    """Failed slides, then possible missed cancers, then grades that may mean nothing, then from the least sure up."""

    def need(entry: Entry) -> tuple[object, ...]:
        if (call := entry.call) is None:
            return (0, entry.slide_id)
        return (1, not call.focal, call.trusted, call.accepted, call.confidence, entry.slide_id)

    return sorted(entries, key=need)


@dataclass(frozen=True)
class Case:
    patient_id: str
    grade: str | None
    decision: str
    reason: str
    worst_slide: str | None
    slides: int
    slides_to_review: int


def cases_of(
    entries: Sequence[Entry], scale: Scale, pooled_call: Callable[[Sequence[Entry]], Call | None] | None = None
) -> list[Case]:
    """A case takes its worst slide's grade, or the `pooled_call` of its slides. Those to review come first."""
    by_patient = defaultdict(list)
    for entry in entries:
        if entry.patient_id is not None:
            by_patient[entry.patient_id].append(entry)
    cases = [
        _pooled_case(patient, slides, pooled_call(slides), scale) if pooled_call else _case(patient, slides, scale)
        for patient, slides in by_patient.items()
    ]
    return sorted(cases, key=lambda case: case.decision == "accept")


def _case(patient: str, slides: Sequence[Entry], scale: Scale) -> Case:
    open_slides = [slide for slide in slides if slide.decision == "review"]
    graded = [(slide.call, slide.slide_id) for slide in slides if slide.call]
    if not graded:
        return Case(patient, None, "review", "No slide could be graded.", None, len(slides), len(open_slides))
    worst, worst_id = max(graded, key=lambda pair: (pair[0].grade, pair[0].accepted, pair[0].confidence))
    rivals = [slide.slide_id for slide in open_slides if _could_be(slide.call, scale) > worst.grade]
    if not worst.accepted:
        decision, reason = "review", f"Its worst slide, {worst_id}, is under review."
    elif rivals:
        decision, reason = "review", f"Under review, and could be worse: {', '.join(rivals)}."
    else:
        decision, reason = "accept", "Its worst slide is accepted, and no slide under review could be worse."
    return Case(patient, scale.grades[worst.grade], decision, reason, worst_id, len(slides), len(open_slides))


def _pooled_case(patient: str, slides: Sequence[Entry], call: Call | None, scale: Scale) -> Case:
    """`call` is of all the patient's slides that could be graded, as one bag."""
    failed = [slide.slide_id for slide in slides if slide.call is None]
    if call is None:
        return _case(patient, slides, scale)
    accepted = call.accepted and not failed
    reason = f"Could not be graded, and could be worse: {', '.join(failed)}." if failed else call.reason
    decision, to_review = ("accept", 0) if accepted else ("review", len(slides))
    return Case(patient, scale.grades[call.grade], decision, reason, None, len(slides), to_review)


def _could_be(call: Call | None, scale: Scale) -> int:
    """The worst that a slide under review may turn out. Too unsure to accept, it is at least one worse than called."""
    top = len(scale.grades) - 1
    return min(max(call.highest, call.grade + 1), top) if call and call.trusted else top
