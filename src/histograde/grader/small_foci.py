"""How much a slide's few worst tiles gainsay a mild grade."""

from collections.abc import Sequence

import numpy as np

from histograde.evaluation.metrics import Floats

EVEN_ODDS = 0.0
_CERTAIN = 30.0


def focus_scores(
    probabilities: Floats, cancer: Floats, lesion: Floats, slides_by_grade: Sequence[int], cancer_index: int
) -> Floats:
    """The logit that each slide holds cancer. For one called lesion-free, that of any lesion, if it is over even odds.

    A logit is NaN where training could not teach it. Where no training slide lacked cancer, every slide may hold some.
    """
    untaught = _CERTAIN if not any(slides_by_grade[:cancer_index]) else -_CERTAIN
    cancer = np.where(np.isnan(cancer), untaught, cancer)
    lesion = np.where(np.isnan(lesion), _CERTAIN if not slides_by_grade[0] else -_CERTAIN, lesion)
    return np.where((probabilities.argmax(axis=1) == 0) & (lesion > EVEN_ODDS), np.maximum(cancer, lesion), cancer)
