"""Find the vectors of chosen tiles: in their slides' bags where they are there, and else by embedding them."""

import tempfile
from collections.abc import Mapping, Sequence
from itertools import islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from histograde.execution.cache import cache_file, is_cached
from histograde.execution.digests import digest
from histograde.execution.files import cache_folder
from histograde.execution.progress import progress
from histograde.features.embedder import Embedder
from histograde.features.store import read_bag
from histograde.slides.base import blank
from histograde.slides.tiling import PIPELINE_VERSION
from histograde.training.dataset import TileGroup
from histograde.training.tiles.reading import read_tiles

Vectors = NDArray[np.float32]


def tile_vectors(groups: Sequence[TileGroup], embedder: Embedder, bags: Mapping[str, Path]) -> Vectors:
    """Return a (tiles, width) array on disk, NaN for an unreadable tile. `bags` are `embedder`'s, by slide id."""
    missing = {_cache_path(each, embedder): each for each in groups if _from_bag(each, bags) is None}
    _embed({path: each for path, each in missing.items() if not is_cached(path)}, embedder)
    vectors: Vectors | None = None
    start = 0
    for each in groups:
        own = _from_bag(each, bags)
        own = np.load(_cache_path(each, embedder)) if own is None else own
        vectors = _on_disk(sum(map(len, groups)), own.shape[1]) if vectors is None else vectors
        vectors[start : start + len(own)] = own
        start += len(own)
    return np.zeros((0, 0), np.float32) if vectors is None else vectors


def _on_disk(count: int, width: int) -> Vectors:
    folder = cache_folder("tiles")
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=folder) as file:
        # Written out, not left sparse, so that a full disk is an error here and no crash later.
        for start in range(0, count, 4096):
            file.write(bytes(4 * width * min(4096, count - start)))
        file.flush()
        return np.asarray(np.memmap(file, np.float32, "r+", shape=(count, width)))


def _from_bag(tiles: TileGroup, bags: Mapping[str, Path]) -> Vectors | None:
    if tiles.source is None or tiles.source.slide_id not in bags:
        return None
    bag = read_bag(bags[tiles.source.slide_id])
    position = {(x, y): index for index, (x, y) in enumerate(bag.corners.tolist())}
    found = [position.get((x, y), -1) for x, y in tiles.corners.tolist()]
    return None if -1 in found or bag.side_level0 != tiles.side_level0 else bag.features[found]


def tiles_digest(tiles: TileGroup) -> str:
    """Return a digest that changes when the tiles' pixels do."""
    files = [(str(path.resolve()), path.stat().st_size, path.stat().st_mtime_ns) for path in tiles.files]
    place = tiles.source and tiles.source.signature(), tiles.corners.tolist(), tiles.side_level0
    return digest(repr((PIPELINE_VERSION, place, files)))


def _cache_path(tiles: TileGroup, embedder: Embedder) -> Path:
    made_by = embedder.settings.identity(), embedder.hardware.precision
    key = digest(repr((tiles_digest(tiles), made_by)))
    return cache_folder("tile-vectors") / key[:2] / f"{key[2:40]}.npy"


def _embed(groups: Mapping[Path, TileGroup], embedder: Embedder) -> None:
    if not groups:
        return
    side_px, unreadable = embedder.settings.encoder.recipe.input_px, []

    def noted(tile: NDArray[np.uint8] | None) -> NDArray[np.uint8]:
        unreadable.append(tile is None)
        return blank(side_px, side_px) if tile is None else tile

    vectors, start = embedder.encode(map(noted, read_tiles(groups.values(), embedder.settings))), 0
    with progress(f"Embedding tiles with {embedder.settings.encoder.name}", sum(map(len, groups.values()))) as advance:
        for path, each in groups.items():
            own = np.stack(list(islice(vectors, len(each))))
            own[unreadable[start : start + len(each)]] = np.nan
            with cache_file(path) as temporary, temporary.open("wb") as file:
                np.save(file, own, allow_pickle=False)
            start += len(each)
            advance(len(each))
