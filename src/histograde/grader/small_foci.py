"""Score how strongly a slide's few worst tiles suggest a small lesion that its grade would miss."""

from collections.abc import Sequence

import numpy as np

from histograde.evaluation.metrics import Floats

EVEN_ODDS = 0.0
_CERTAIN = 30.0


def focus_scores(
    probabilities: Floats, cancer: Floats, lesion: Floats, slides_by_grade: Sequence[int], cancer_index: int
) -> Floats:
    """Return each slide's logit of cancer, or its positive logit of any lesion if that is higher and it is graded 0.

    A NaN logit means that the check was not trained. If every training slide had cancer, so may every new slide.
    """
    untrained = _CERTAIN if not any(slides_by_grade[:cancer_index]) else -_CERTAIN
    cancer = np.where(np.isnan(cancer), untrained, cancer)
    lesion = np.where(np.isnan(lesion), _CERTAIN if not slides_by_grade[0] else -_CERTAIN, lesion)
    return np.where((probabilities.argmax(axis=1) == 0) & (lesion > EVEN_ODDS), np.maximum(cancer, lesion), cancer)
