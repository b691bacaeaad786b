"""The one path from a bag to a grade and a decision. Tables, pictures and reports all take it."""

from dataclasses import dataclass, replace

import numpy as np

from histograde.confidence.policy import Policy, Scores, Verdicts
from histograde.confidence.temperature import margin
from histograde.evaluation.metrics import Floats, Integers
from histograde.execution.errors import SlideError
from histograde.features.bag import Bag
from histograde.features.setup import EmbeddingSetup
from histograde.grader.ensemble import Ensemble, Evidence, Opinion
from histograde.grader.flaws import flaws_of
from histograde.grader.measurements import Measurements, measure
from histograde.grader.settings import GraderSettings
from histograde.grader.small_foci import EVEN_ODDS, focus_scores
from histograde.scales.gleason import PATTERNS, scores_in_group
from histograde.slides.blue_ratio import bluest


@dataclass(frozen=True)
class Call:
    """What a grader makes of one slide. Grades are indices into its scale."""

    grade: int
    probabilities: Floats
    confidence: float
    raw_margin: float  # before calibration: the confidence as Lubrano et al. define it
    lowest: int
    highest: int
    accepted: bool
    focal: bool
    trusted: bool  # whether the probabilities and the range can be taken at their word
    novelty: float
    reason: str
    gleason_score: str | None
    score_basis: str | None  # whether that score was predicted, or is only its group's commonest
    measurements: Measurements | None  # where tiles are classified


@dataclass(frozen=True)
class Grader:
    settings: GraderSettings
    ensemble: Ensemble
    setup: EmbeddingSetup

    def with_policy(self, policy: Policy) -> "Grader":
        return replace(self, settings=self.settings.model_copy(update={"thresholds": policy}))

    def probabilities(self, bag: Bag) -> Floats:
        """Before calibration."""
        return self._opinion(bag).probabilities

    def scores(self, bag: Bag) -> Scores:
        return self._scores(bag, self._opinion(bag))

    def call(self, bag: Bag) -> tuple[Call, Evidence]:
        opinion, settings = self._opinion(bag), self.settings
        verdicts = settings.thresholds.judge(self._scores(bag, opinion), settings.scale.cancer_index)
        grade = int(verdicts.grades[0])
        score, basis = self._gleason_score(grade, opinion)
        call = Call(
            grade=grade,
            probabilities=verdicts.probabilities[0],
            confidence=float(verdicts.confidence[0]),
            raw_margin=float(margin(opinion.probabilities)),
            lowest=int(verdicts.lowest[0]),
            highest=int(verdicts.highest[0]),
            accepted=bool(verdicts.accepted[0]),
            focal=bool(verdicts.focal[0]),
            trusted=bool(verdicts.eligible[0]),
            novelty=opinion.novelty,
            reason=self._reason(bag, opinion, verdicts),
            gleason_score=score,
            score_basis=basis,
            measurements=self._measurements(bag, opinion.evidence),
        )
        return call, opinion.evidence

    def _gleason_score(self, grade: int, opinion: Opinion) -> tuple[str | None, str | None]:
        """The likeliest score within the grade group, so that the two never contradict one another."""
        if not self.settings.usual_scores:
            return None, None
        if (pairs := opinion.pattern_pairs) is None:
            return self.settings.usual_scores[grade], "usual for the group"
        best = max(scores_in_group(grade), key=lambda score: pairs[PATTERNS.index(score[0]), PATTERNS.index(score[1])])
        return "{}+{}".format(*best), "predicted"

    def _measurements(self, bag: Bag, evidence: Evidence) -> Measurements | None:
        if not self.settings.votes:
            return None
        classes = evidence.probabilities.argmax(axis=1)
        mpp = bag.mpp if bag.on_slide else None
        return measure(bag.corners, bag.side_level0, mpp, classes, bag.tissue_fractions, self.settings.scale)

    def _opinion(self, bag: Bag) -> Opinion:
        if bag.features.shape[1] != self.settings.width:
            raise SlideError(f"Its vectors have {bag.features.shape[1]} features, not {self.settings.width}.")
        if self.settings.bluest and bag.blue_ratios is None:
            raise SlideError("This grader picks tiles by Blue Ratio, which the feature file lacks. Give the slide.")
        seen = bluest(bag.blue_ratios) if self.settings.bluest and bag.blue_ratios is not None else None
        opinion = self.ensemble.opinion(bag.features, seen)
        if not np.isfinite(opinion.probabilities).all():
            raise SlideError("Its features are too large to be a slide's. Embed it again.")
        return opinion

    def _scores(self, bag: Bag, opinion: Opinion) -> Scores:
        flawed = bool(flaws_of(bag, self.settings.coarsest_mpp))
        probabilities, cancer, lesion = (np.array([x]) for x in (opinion.probabilities, opinion.cancer, opinion.lesion))
        settings = self.settings
        focus = focus_scores(probabilities, cancer, lesion, settings.slides_by_grade, settings.scale.cancer_index)
        return Scores(probabilities, focus, np.array([opinion.novelty]), np.array([flawed]))

    def _reason(self, bag: Bag, opinion: Opinion, verdicts: Verdicts) -> str:
        scale = self.settings.scale
        second, first = (scale.grades[grade] for grade in np.argsort(verdicts.probabilities[0], kind="stable")[-2:])
        called = scale.grades[verdicts.grades[0]]
        other = second if first == called else first
        confidence, bar = verdicts.confidence[0], self.settings.thresholds.bars(verdicts.grades, scale.cancer_index)[0]
        if verdicts.accepted[0]:
            return f"Sure of {called}: confidence {confidence:.2f}, where {bar:.2f} is enough."
        reasons = flaws_of(bag, self.settings.coarsest_mpp)
        if verdicts.unfamiliar[0]:
            reasons.append("Unfamiliar: the tissue is unlike the training slides, so the grade may mean nothing.")
        if verdicts.focal[0] and not any(self.settings.slides_by_grade[: verdicts.grades[0] + 1]):
            reasons.append(f"Called {called}, but this grader learned from no such slide.")
        elif verdicts.focal[0]:
            is_cancer = opinion.cancer > (self.settings.thresholds.focus or EVEN_ODDS)
            reasons.append(f"Called {called}, but a few tiles look like {'cancer' if is_cancer else 'a lesion'}.")
        if np.isinf(bar):
            reasons.append(f"This grader is not reliable enough to accept a call of {called}.")
        elif verdicts.unsure[0]:
            digits = 2 if round(confidence, 2) < round(bar, 2) else 4
            figures = f"confidence {confidence:.{digits}f}, where {bar:.{digits}f} is needed"
            reasons.append(f"Not sure enough of {called} against {other}: {figures}.")
        return " ".join(reasons)


def telling_tiles(call: Call, evidence: Evidence, settings: GraderSettings, count: int) -> Integers:
    """The tiles to look at first: those that bear the grade out, or where it may be too mild, those that gainsay it."""
    if evidence.cancer is not None and (call.focal or (call.grade == 0 < settings.scale.cancer_index)):
        strength = (
            evidence.cancer if call.grade or evidence.lesion is None else np.maximum(evidence.cancer, evidence.lesion)
        )
    elif settings.votes and call.gleason_score and call.grade:
        patterns = {PATTERNS.index(int(pattern)) for pattern in call.gleason_score.split("+")}
        # By rank, so that the strongest tiles of both patterns are shown.
        strength = evidence.probabilities[:, sorted(patterns)].argsort(axis=0).argsort(axis=0).max(axis=1)
    else:
        strength = evidence.probabilities[:, max(call.grade, 1) :].sum(axis=1)
        if evidence.attention is not None:
            strength = strength * evidence.attention
    return np.argsort(-strength, kind="stable")[:count]
