"""Share the area of overlapping tiles among them, so that no tissue is measured twice."""

from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from histograde.slides.base import Corners


def unshared_fractions(corners: Corners, side: int) -> NDArray[np.float64]:
    """Return the fraction of each tile's area that counts as its own, where a point under n tiles gives each 1 / n.

    The fractions add up to the area that the tiles cover, in tiles.
    """
    order, areas = np.argsort(corners[:, 1], kind="stable"), np.zeros(len(corners))
    lefts, tops = corners[order].T
    # Between two neighbouring horizontal edges, the same tiles lie across the whole band.
    for top, bottom in pairwise(np.union1d(tops, tops + side)):
        band = slice(*np.searchsorted(tops, [top - side, top], side="right"))
        if len(starts := np.sort(lefts[band])):
            edges = np.union1d(starts, starts + side)
            depths = np.searchsorted(starts, edges, "right") - np.searchsorted(starts + side, edges, "right")
            reached = np.concatenate([[0], np.cumsum(np.diff(edges) / depths[:-1].clip(1))])
            widths = np.interp(lefts[band] + side, edges, reached) - np.interp(lefts[band], edges, reached)
            areas[order[band]] += (bottom - top) * widths
    return areas / side**2
