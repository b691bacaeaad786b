"""Measure the tumour in a slide, and in each core on it, from the classes of its tiles.

Within this file, places and lengths are in tile sides.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array, csr_array
from scipy.sparse.csgraph import connected_components, dijkstra
from scipy.spatial import KDTree

from histograde.scales.gleason import PATTERNS
from histograde.scales.scale import Scale
from histograde.slides.base import Corners

Floats = NDArray[np.float64]
Indices = NDArray[np.int64]

# Between centres, along x or y: neighbours, and tiles with one missing between them.
_TOUCHING, _NEARLY_TOUCHING = 1.5, 2.5
_MAX_CORE_WIDTH_MM = 1.5
_AXIS_ROUNDS = 3
_AXIS_SPACING = 0.05
_DIGITS = {
    "tissue_mm2": 3,
    "tumour_mm2": 3,
    "tumour_share": 4,
    "length_mm": 2,
    "tumour_length_mm": 2,
    "percent_pattern_4": 1,
}


@dataclass(frozen=True)
class Measurements:
    """Measurements describe one core, or one slide, whose lengths are its cores' sums. None means undefined."""

    tumour_share: float | None
    percent_pattern_4: float | None
    tissue_mm2: float | None = None
    tumour_mm2: float | None = None
    length_mm: float | None = None
    tumour_length_mm: float | None = None
    cores: tuple["Measurements", ...] = ()
    """A slide's cores are listed in reading order of their first tiles."""
    tiles: tuple[int, ...] = ()
    """A core's tiles are given as indices into `corners`."""

    def as_row(self) -> dict[str, object]:
        values = {name: getattr(self, name) for name in _DIGITS}
        return {name: value and round(value, _DIGITS[name]) for name, value in values.items()}


def measurement_columns(scale: Scale) -> list[str]:
    return [name for name in _DIGITS if name != "percent_pattern_4" or scale.scoring == "gleason"]


def measure(
    corners: Corners,
    side_level0: int,
    mpp: float | None,
    tile_classes: NDArray[np.integer],
    tissue_fractions: Floats | None,
    scale: Scale,
) -> Measurements:
    """Measure tiles that do not overlap. Ready-cut tiles (`mpp` None) have no size or place, and give shares alone."""
    classes = np.asarray(tile_classes, np.int64)
    tissue = np.ones(len(corners)) if tissue_fractions is None else np.asarray(tissue_fractions, np.float64)
    if not len(corners) == len(classes) == len(tissue) or not np.isin(classes, range(len(scale.tile_classes))).all():
        raise ValueError("Every tile needs a corner, one of the scale's tile classes, and a tissue fraction.")
    is_gleason = scale.scoring == "gleason"
    is_tumour = classes >= (1 if is_gleason else scale.cancer_index)

    def of(tiles: Indices) -> Measurements:
        area, tumour = float(tissue[tiles].sum()), float(tissue[tiles] @ is_tumour[tiles])
        pattern_4 = float(tissue[tiles] @ (classes[tiles] == PATTERNS.index(4)))
        shares = Measurements(
            tumour / area if area else None, 100 * pattern_4 / tumour if is_gleason and tumour else None
        )
        if mpp is None:
            return shares
        tile_mm2 = (side_level0 * mpp / 1000) ** 2
        return replace(shares, tissue_mm2=area * tile_mm2, tumour_mm2=tumour * tile_mm2)

    slide = of(np.arange(len(classes)))
    if mpp is None or not len(classes):
        return slide
    places, side_mm, cores = np.asarray(corners) / side_level0, side_level0 * mpp / 1000, []
    for tiles in _cores(places, _MAX_CORE_WIDTH_MM / side_mm):
        along = _positions_along_core(places[tiles], tissue[tiles])
        length, tumour_length = (_covered_length(each) * side_mm for each in (along, along[is_tumour[tiles]]))
        cores.append(replace(of(tiles), length_mm=length, tumour_length_mm=tumour_length, tiles=tuple(tiles.tolist())))
    return replace(
        slide,
        length_mm=sum(core.length_mm or 0.0 for core in cores),
        tumour_length_mm=sum(core.tumour_length_mm or 0.0 for core in cores),
        cores=tuple(cores),
    )


def _pairs(places: Floats, reach: float) -> Indices:
    return KDTree(places).query_pairs(reach, p=np.inf, output_type="ndarray")


def _graph(places: Floats, pairs: Indices) -> csr_array:
    lengths = np.linalg.norm(places[pairs[:, 0]] - places[pairs[:, 1]], axis=1)
    return coo_array((lengths, tuple(pairs.T)), shape=(len(places),) * 2).tocsr()


def _cores(places: Floats, max_width: float) -> list[Indices]:
    """Group tiles into cores. Pieces one tile apart are joined if the gap is no longer than a core is wide."""
    touching, near = _pairs(places, _TOUCHING), _pairs(places, _NEARLY_TOUCHING)
    _, piece = connected_components(_graph(places, touching), directed=False)
    gaps: dict[frozenset[int], list[Indices]] = {}
    for pair in near[piece[near[:, 0]] != piece[near[:, 1]]]:
        gaps.setdefault(frozenset(piece[pair].tolist()), []).append(pair)
    bridges = [pairs[:1] for pairs in gaps.values() if np.ptp(places[np.ravel(pairs)], axis=0).max() <= max_width]
    _, core = connected_components(_graph(places, np.vstack([touching, *bridges])), directed=False)
    in_reading_order = np.lexsort(places.T)
    return [in_reading_order[core[in_reading_order] == each] for each in dict.fromkeys(core[in_reading_order].tolist())]


def _positions_along_core(places: Floats, tissue: Floats) -> Floats:
    """Return each tile's position along the core's centre line."""
    graph = _graph(places, _pairs(places, _NEARLY_TOUCHING))
    from_one_end = dijkstra(graph, directed=False, indices=dijkstra(graph, directed=False, indices=0).argmax())
    along = (from_one_end - dijkstra(graph, directed=False, indices=from_one_end.argmax())) / 2
    # Slices as long as the core is wide follow its bends, but not the steps of the grid.
    slices = int(np.ptp(along) / max(len(places) / (np.ptp(along) + 1), 3))
    if slices < 3:
        centred = places - places.mean(axis=0)
        return centred @ np.linalg.eigh(centred.T @ centred).eigenvectors[:, -1]
    # The shortest path cuts every bend and runs from corner to corner, so it only starts the search.
    for _ in range(_AXIS_ROUNDS):
        which = np.minimum(((along - along.min()) / np.ptp(along) * slices).astype(int), slices - 1)
        weights = np.bincount(which, tissue + 1e-6)
        sums = np.column_stack([np.bincount(which, axis * (tissue + 1e-6)) for axis in places.T])
        along = _projected(places, sums[weights > 0] / weights[weights > 0, None], overhang=np.ptp(along) / slices)
    return along


def _projected(places: Floats, line: Floats, overhang: float) -> Floats:
    """Project each place on `line`, extended by `overhang` at both ends, and return the distances along it."""
    outwards = line[[0, -1]] - line[[1, -2]]
    first, last = line[[0, -1]] + overhang * outwards / np.linalg.norm(outwards, axis=1, keepdims=True).clip(1e-9)
    line = np.vstack([first, line, last])
    reached = np.concatenate([[0], np.linalg.norm(np.diff(line, axis=0), axis=1).cumsum()])
    steps = np.arange(0, reached[-1], _AXIS_SPACING)
    points = np.column_stack([np.interp(steps, reached, axis) for axis in line.T])
    return steps[KDTree(points).query(places)[1]]


def _covered_length(along: Floats) -> float:
    """Return the length that tiles at these positions cover, leaving out the gaps between them."""
    if not len(along):
        return 0.0
    steps = np.diff(np.sort(along))
    return float(1 + np.where(steps < _TOUCHING, steps, 1).sum())
