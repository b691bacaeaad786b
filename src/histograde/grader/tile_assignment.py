"""Assign each tile a class that the slide's grade allows, and say when that overrules the tile classifier."""

from collections.abc import Sequence

import numpy as np

from histograde.evaluation.metrics import Floats, Integers
from histograde.scales.gleason import PATTERNS, scores_in_group
from histograde.scales.scale import Scale

# The least and the most of the tumour that the higher of two patterns may be, when it is the secondary or the primary.
_AS_SECONDARY, _AS_PRIMARY = (0.05, 0.45), (0.55, 0.9)
_CONFIDENT = 0.9
_MAX_OVERRULED_TISSUE, _MAX_OVERRULED_TUMOUR, _MAX_OVERRULED_TILES = 0.15, 0.5, 2
_OTHER_SCORE_MARGIN = 0.1


def first_tumour_class(scale: Scale) -> int:
    return 1 if scale.scoring == "gleason" else scale.cancer_index


def assign_tiles(
    probabilities: Floats, tissue: Floats, cores: Sequence[Integers], scale: Scale, grade: int, score: str | None
) -> Floats:
    """Return (tiles, tile classes): the share of each tile that is counted in each class.

    A tile has its likeliest class wherever the grade allows that. No core gets a higher grade than the slide, and at
    least one gets the same. A tile is all tumour or has none, but it may be divided between two Gleason patterns.
    """
    one_hot, likeliest = np.eye(probabilities.shape[1]), probabilities.argmax(axis=1)
    if scale.scoring != "gleason":
        classes = np.where(likeliest <= grade, likeliest, probabilities[:, : grade + 1].argmax(axis=1))
        if classes.max() < grade:
            classes[probabilities[:, grade].argmax()] = grade
        return one_hot[classes]
    assigned = one_hot[np.zeros(len(likeliest), int)]
    if not grade:
        return assigned
    primary, secondary = (PATTERNS.index(int(each)) for each in str(score).split("+"))
    lower, higher = sorted((primary, secondary))
    is_tumour = likeliest > 0
    if not is_tumour.any():
        is_tumour[probabilities[:, 0].argmin()] = True
    share: Floats = np.ones(len(likeliest))
    if lower != higher:
        # A third pattern counts as the nearer of the two.
        middle = (lower + higher) // 2 + 1
        odds = probabilities[:, middle:].sum(axis=1) / probabilities[:, 1:middle].sum(axis=1).clip(min=1e-12)
        limits = _AS_PRIMARY if primary == higher else _AS_SECONDARY
        share = _higher_pattern_shares(odds, tissue * is_tumour, cores, *limits)
    assigned[is_tumour] = (np.outer(share, one_hot[higher]) + np.outer(1 - share, one_hot[lower]))[is_tumour]
    return assigned


def best_fitting_score(probabilities: Floats, tissue: Floats, grade: int, usual: str) -> str:
    """Return the score in a grade group that is nearest to the tiles' patterns. A near tie goes to the usual one."""
    areas = np.bincount(probabilities.argmax(axis=1), tissue, len(PATTERNS))[1:]
    if not grade or not areas.any():
        return usual
    shares = dict(zip(PATTERNS[1:], (areas / areas.sum()).tolist(), strict=True))

    def misfit(score: tuple[int, int]) -> float:
        primary, secondary = score
        typical = {primary: 1.0} if primary == secondary else {primary: 0.7, secondary: 0.3}
        overlap = sum(min(share, shares[pattern]) for pattern, share in typical.items())
        return 1 - overlap + (0 if f"{primary}+{secondary}" == usual else _OTHER_SCORE_MARGIN)

    return "{}+{}".format(*min(scores_in_group(grade), key=misfit))


def contradiction(probabilities: Floats, tissue: Floats, assigned: Floats, scale: Scale) -> str:
    """Describe what the tiles show if it cannot be reconciled with `assigned`, and else return an empty string."""
    first = first_tumour_class(scale)
    cancer, is_tumour = probabilities[:, first:].sum(axis=1), assigned[:, first:].any(axis=1)
    if not is_tumour.any():
        overruled = cancer > 0.5
        share = tissue[overruled].sum() / tissue.sum()
        if share > _MAX_OVERRULED_TISSUE and overruled.sum() > _MAX_OVERRULED_TILES:
            return f"{share:.0%} of the tissue looks like cancer"
        return ""
    if cancer.max() <= 1 - _CONFIDENT:
        return "no tile looks like cancer"
    # What counts is area that a confident class lacks, so that one tile divided between two patterns is no conflict.
    overruled = is_tumour & (probabilities.max(axis=1) >= _CONFIDENT)
    likeliest = probabilities.argmax(axis=1)
    lost = np.bincount(likeliest, overruled * tissue * (1 - assigned[np.arange(len(tissue)), likeliest]))
    if lost.sum() > _MAX_OVERRULED_TUMOUR * tissue[is_tumour].sum() and overruled.sum() > _MAX_OVERRULED_TILES:
        return f"most of the tumour looks like {scale.tile_classes[lost.argmax()]}"
    return ""


def _higher_pattern_shares(odds: Floats, areas: Floats, cores: Sequence[Integers], least: float, most: float) -> Floats:
    """Return the share of each tile that has the higher pattern, which goes to tiles in the order of their `odds`.

    It covers the tiles whose odds favour it, but at least `least` of the slide's tumour and at most `most` of a core's.
    """
    room = np.zeros(len(areas))
    for core in cores:
        room[core] = _filled_in_order(areas[core], odds[core], most * areas[core].sum())
    wanted = max(room[odds > 1].sum(), least * areas.sum())
    return (_filled_in_order(room, odds, wanted) / areas.clip(min=1e-12)).round(9)


def _filled_in_order(room: Floats, priority: Floats, amount: float) -> Floats:
    """Share `amount` out from the highest priority down, giving no place more than its `room`."""
    order, filled = np.argsort(-priority, kind="stable"), np.zeros(len(room))
    filled[order] = np.clip(amount - (np.cumsum(room[order]) - room[order]), 0, room[order])
    return filled
