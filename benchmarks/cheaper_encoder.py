"""What three ways of making DINOv2-small cheaper save, and what they do to its vectors.

    python benchmarks/cheaper_encoder.py PATCHES BIOPSY [--ways int8,merging,glass]

PATCHES is as for `make_cohorts.py`. BIOPSY is a needle biopsy, whose tiles hold glass. Times are of one core.
"""

import argparse
import os
import tempfile
import time
from pathlib import Path

import numpy as np
import openvino as ov
import torch
from make_cohorts import PATIENTS, read_patches
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import cohen_kappa_score
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from torch import Tensor

from histograde.encoders import int8
from histograde.encoders.graphs import GRAPH_FILE
from histograde.encoders.networks import TileNetwork, load_network
from histograde.encoders.openvino_runtime import OpenVinoRuntime, converted, save_graph
from histograde.encoders.resolve import resolve_encoder
from histograde.encoders.runtime import choose_hardware
from histograde.slides.discovery import source_at
from histograde.slides.quality.tissue import is_stain
from histograde.slides.tiling import Tiling

SIDE_PX, PATCH_PX = 224, 14
MERGED_IN_EACH_BLOCK = 16


class Merging(TileNetwork):
    """After each block, the tokens of one half that are most like a token of the other join it (Bolya et al. 2023)."""

    def vectors(self, images: Tensor) -> Tensor:
        tokens = self.backbone.embeddings(images)[0]
        sizes = torch.ones(len(tokens) - 1, 1)
        for block in self.backbone.encoder.layer:
            tokens = block(tokens[None])[0]
            sums = torch.cat([tokens[1:] * sizes, sizes], dim=1)
            directions = torch.nn.functional.normalize(tokens[1:], dim=1)
            likeness, partner = (directions[::2] @ directions[1::2].T).max(dim=1)
            merged, kept = (
                (order := likeness.argsort(descending=True))[:MERGED_IN_EACH_BLOCK],
                order[MERGED_IN_EACH_BLOCK:],
            )
            joins = (partner[merged] == torch.arange(len(sums) // 2)[:, None]).float()
            sums = torch.cat([sums[::2][kept], sums[1::2] + joins @ sums[::2][merged]])
            tokens, sizes = torch.cat([tokens[:1], sums[:, :-1] / sums[:, -1:]]), sums[:, -1:]
        tokens = self.backbone.layernorm(tokens)
        return torch.cat([tokens[0], (tokens[1:] * sizes).sum(dim=0) / sizes.sum()])[None]


def encoded(folder: Path, precision: str, tiles: np.ndarray) -> tuple[np.ndarray, float]:
    """Return the tiles' vectors, and the milliseconds of processor time that one takes."""
    runtime = OpenVinoRuntime(folder, precision)
    list(runtime.encode(tiles[:4]))
    started = time.process_time()
    return np.stack(list(runtime.encode(tiles))), 1000 * (time.process_time() - started) / len(tiles)


def change(exact: np.ndarray, vectors: np.ndarray) -> str:
    """Describe the change. The error is relative to how much tiles differ, which a cosine hides."""
    cosine = np.mean((exact * vectors).sum(axis=1) / np.linalg.norm(exact, axis=1) / np.linalg.norm(vectors, axis=1))
    return f"cosine {cosine:.3f}, error {np.sqrt(np.mean((exact - vectors) ** 2 / exact.var(axis=0))):.2f} SD"


def without_glass(network: TileNetwork, biopsy: Path) -> None:
    with (source := source_at(biopsy)).open() as slide:
        layout = source.lay_tiles(slide, Tiling(tile_um=187.5))
        tiles = np.stack(list(slide.read_tiles(layout.corners, layout.side_level0, SIDE_PX)))
    side = SIDE_PX // PATCH_PX
    stained = np.stack([is_stain(tile).reshape(side, PATCH_PX, side, PATCH_PX).any(axis=(1, 3)) for tile in tiles])
    some, vectors = slice(None, None, len(tiles) // 32), []
    for tile, kept in zip(torch.from_numpy(tiles[some]), stained[some], strict=True):
        tokens = network.backbone.embeddings(tile[None].permute(0, 3, 1, 2) * network.scale + network.shift)
        tokens = network.backbone.encoder(tokens[:, np.r_[True, kept.ravel()]]).last_hidden_state
        vectors.append(network.pooled(network.backbone.layernorm(tokens))[0].numpy())
    exact = network(torch.from_numpy(tiles[some])).numpy()
    print(f"glass: {1 - stained.mean():.0%} of the tokens of {len(tiles)} tiles;", change(exact, np.stack(vectors)))


def main(patches: Path, biopsy: Path, ways: str) -> None:
    os.environ["HISTOGRADE_CORES"] = "1"
    by_class, encoder = list(read_patches(patches, SIDE_PX).values()), resolve_encoder("dinov2-small")
    tiles, classes = np.concatenate(by_class), np.repeat(np.arange(len(by_class)), list(map(len, by_class)))
    folds = PredefinedSplit(np.concatenate([np.arange(len(own)) * PATIENTS // len(own) for own in by_class]))
    precision = choose_hardware("cpu").precision
    exact, milliseconds = encoded(converted(encoder), precision, tiles)

    def show(name: str, vectors: np.ndarray, milliseconds: float) -> None:
        scaled = (vectors - vectors.mean(axis=0)) / vectors.std(axis=0)
        called = cross_val_predict(LogisticRegression(C=0.1, max_iter=1000), scaled, classes, cv=folds)
        kappa = cohen_kappa_score(classes, called, weights="quadratic")
        print(f"{name}: {milliseconds:.1f} ms a tile, {change(exact, vectors)}, probe's kappa {kappa:.3f}", flush=True)

    show(precision, exact, milliseconds)
    with tempfile.TemporaryDirectory() as name, torch.no_grad():
        if "int8" in ways:
            int8.quantise(encoder, list(tiles[::4]), Path(name))
            show("int8", *encoded(Path(name), "int8", tiles))
        if "merging" in ways:
            network, example = load_network(encoder), torch.from_numpy(tiles[:1])
            graph = ov.convert_model(
                Merging(network.backbone, network.recipe), example_input=example, input=[[*example.shape]]
            )
            save_graph(graph, Path(name, "merging", GRAPH_FILE))
            show("merging", *encoded(Path(name, "merging"), precision, tiles))
        if "glass" in ways:
            without_glass(load_network(encoder), biopsy)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("patches", "biopsy"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--ways", default="int8,merging,glass")
    main(**vars(parser.parse_args()))
