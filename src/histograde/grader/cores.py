"""Group a slide's tiles into biopsy cores, and measure lengths along them.

Within this file, places and lengths are in tile sides.
"""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import coo_array, csr_array
from scipy.sparse.csgraph import connected_components, dijkstra
from scipy.spatial import KDTree

from histograde.evaluation.metrics import Flags, Floats, Integers

# Between centres, along x or y: neighbours, and tiles with one missing between them.
_TOUCHING, _NEARLY_TOUCHING = 1.5, 2.5
_MAX_CORE_WIDTH_MM = 1.5
_FRAGMENT_SHARE = 0.15  # of the slide's largest piece of tissue
_AXIS_ROUNDS = 3
_AXIS_SPACING = 0.05


@dataclass(frozen=True)
class Core:
    """A Core lists the tiles of one piece of tissue, and then those of each fragment that is counted with it."""

    pieces: list[Integers]

    @property
    def tiles(self) -> Integers:
        return np.concatenate(self.pieces)

    def lengths(self, places: Floats, tissue: Floats, is_tumour: Flags) -> tuple[float, float]:
        """Return the length of the core and of its tumour, along the centre line and without gaps."""
        length = tumour_length = 0.0
        for piece in self.pieces:
            along = _positions_along_core(places[piece], tissue[piece])
            length += _covered_length(along)
            tumour_length += min(_covered_length(along[is_tumour[piece]]), _covered_length(along))
        return length, tumour_length


def find_cores(places: Floats, side_mm: float) -> list[Core]:
    """Return a slide's cores in reading order. A small fragment belongs to the nearest core, and is not one itself."""
    pieces = _pieces(places, _MAX_CORE_WIDTH_MM / side_mm)
    least = _FRAGMENT_SHARE * max(map(len, pieces))
    cores = [Core([piece]) for piece in pieces if len(piece) >= least]
    core_of_tile = np.repeat(np.arange(len(cores)), [len(core.tiles) for core in cores])
    tree = KDTree(places[np.concatenate([core.tiles for core in cores])])
    for fragment in (piece for piece in pieces if len(piece) < least):
        distances, nearest = tree.query(places[fragment])
        cores[core_of_tile[nearest[distances.argmin()]]].pieces.append(fragment)
    return cores


def stride(places: Floats) -> float:
    """Return the usual step from a tile to the next, which is 1 unless another tool made the tiles overlap."""
    return float(np.clip(np.median(KDTree(places).query(places, k=2, p=np.inf)[0][:, 1]), 0.05, 1))


def neighbour_means(places: Floats, values: Floats) -> Floats:
    """Average each tile's row of `values` with the rows of the tiles that touch it."""
    first, second = _pairs(places, _TOUCHING).T
    touches = coo_array((np.ones(len(first)), (first, second)), shape=(len(places),) * 2).tocsr()
    touches = touches + touches.T
    return (values + touches @ values) / (1 + touches.sum(axis=1))[:, None]


def _pairs(places: Floats, reach: float) -> Integers:
    return KDTree(places).query_pairs(reach, p=np.inf, output_type="ndarray")


def _graph(places: Floats, pairs: Integers) -> csr_array:
    lengths = np.linalg.norm(places[pairs[:, 0]] - places[pairs[:, 1]], axis=1)
    ends = pairs.T.astype(np.int32)  # the oldest SciPy finds no paths with wider indices
    return coo_array((lengths, tuple(ends)), shape=(len(places),) * 2).tocsr()


def _pieces(places: Floats, max_width: float) -> list[Integers]:
    """Group tiles into pieces of tissue, bridging a gap of one tile if it is no longer than a core is wide."""
    touching, near = _pairs(places, _TOUCHING), _pairs(places, _NEARLY_TOUCHING)
    _, piece = connected_components(_graph(places, touching), directed=False)
    gaps: dict[frozenset[int], list[Integers]] = {}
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
