"""Word the warnings that apply to a run as a whole."""

from collections import Counter
from collections.abc import Collection

import numpy as np

from histograde.confidence.novelty import has_drifted
from histograde.grader.grader import Grader
from histograde.runs.index import Row, RunIndex

_MIN_DRIFT_SLIDES = 50


def cautions(grader: Grader, index: RunIndex, graded: Collection[str]) -> list[str]:
    """Return the warnings for a run in which `grader` has just graded the slides `graded`."""
    settings, policy, warnings = grader.settings, grader.settings.thresholds, []
    if absent := [
        name for name, count in zip(settings.scale.grades, settings.slides_by_grade, strict=True) if not count
    ]:
        warnings.append(f"This grader was shown no slide of {' or '.join(absent)}, so it cannot be trusted with one.")
    rows = _recent_rows(index, grader.digest, graded)
    novelty, patients = (
        np.array([row["novelty"] for row in rows]),
        [row["patient_id"] or row["slide_id"] for row in rows],
    )
    if has_drifted(novelty, patients, policy.novelty_reference, policy.reference_patients):
        promise = "guarantee" if policy.basis == "certified" else "estimated error rate"
        warnings.append(
            f"As a whole, these slides differ from the training slides, so the {promise} no longer applies, even to "
            "those accepted. Set new thresholds on labelled slides like these, with `histograde calibrate`."
        )
    if settings.by_patient and not index.cases:
        warnings.append("This grader accepts whole cases, not slides. Give --table, with each slide's patient_id.")
    graders = Counter(slide.row.get("grader_id") or "one that was not recorded" for slide in index.slides.values())
    if graders.keys() - {grader.digest}:
        counts = ", ".join(f"{count:,} by {name}" for name, count in graders.items())
        warnings.append(
            f"This grader is {grader.digest}, and the run holds another grader's rows. Each row keeps its own, as "
            f"grader_id says: {counts}. To grade all the slides with this one, leave out --add."
        )
    return warnings


def _recent_rows(index: RunIndex, grader_id: str, graded: Collection[str]) -> list[Row]:
    """Return the rows just graded, and if those are too few to show a drift, the latest before them."""
    rows = [slide.row for slide in index.slides.values() if slide.is_graded and slide.row.get("grader_id") == grader_id]
    rows.sort(key=lambda row: (row["slide_id"] in graded, row["graded_at"], row["slide_id"]), reverse=True)
    return rows[: max(len(graded), _MIN_DRIFT_SLIDES)]
