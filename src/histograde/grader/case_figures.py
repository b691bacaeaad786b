"""Sum a case's slides into the figures that a biopsy report gives for the whole case."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from histograde.grader.measurements import Measurements, measure_areas, total
from histograde.scales.scale import Scale

GLEASON_FIGURES = "highest_gleason_score", "overall_gleason_score", "percent_pattern_4"


@dataclass(frozen=True)
class CaseFigures:
    """CaseFigures cover the slides of a case that were measured. None means undefined."""

    slides_measured: int
    cores: int | None
    cores_positive: int | None
    highest_gleason_score: str | None
    overall_gleason_score: str | None
    overall_grade: str
    length_mm: float | None
    tumour_length_mm: float | None
    tumour_share: float
    greatest_tumour_length_mm: float | None  # in any one core
    greatest_tumour_share: float | None
    percent_pattern_4: float | None


def case_figures(slides: Sequence[Measurements], scale: Scale, case_grade: str | None) -> CaseFigures | None:
    """Sum the slides. The overall score is that of all their tumour together, and never above the highest.

    There are no figures unless the worst of these slides has the case's grade, which they would else contradict.
    """
    slides = [slide for slide in slides if not slide.is_unsure]
    if not slides or scale.grades[max(slide.grade for slide in slides)] != case_grade:
        return None
    cores = [core for slide in slides for core in slide.cores]
    has_cores = all(slide.cores for slide in slides)
    # Within a grade group, 5+4 is higher than 4+5.
    highest = max(cores if has_cores else slides, key=lambda each: (each.grade, each.gleason_score or ""))
    together = measure_areas(np.sum([slide.class_areas for slide in slides], axis=0), scale)
    overall = highest if together.grade > highest.grade else together
    sums = replace(
        together,
        length_mm=total([slide.length_mm for slide in slides]),
        tumour_length_mm=total([slide.tumour_length_mm for slide in slides]),
    ).as_row()
    rows = [core.as_row() for core in cores]

    def greatest(column: str) -> float | None:
        return None if sums[column] is None else max((row[column] or 0.0 for row in rows), default=None)

    return CaseFigures(
        slides_measured=len(slides),
        cores=len(cores) if has_cores else None,
        cores_positive=sum(core.tumour_share > 0 for core in cores) if has_cores else None,
        highest_gleason_score=highest.gleason_score,
        overall_gleason_score=overall.gleason_score,
        overall_grade=scale.grades[overall.grade],
        length_mm=sums["length_mm"],
        tumour_length_mm=sums["tumour_length_mm"],
        tumour_share=sums["tumour_share"] or 0.0,
        greatest_tumour_length_mm=greatest("tumour_length_mm"),
        greatest_tumour_share=greatest("tumour_share"),
        percent_pattern_4=sums["percent_pattern_4"],
    )
