"""Does SimCLR learn anything? A linear probe on its encoder, against one on the random weights it started from.

    python benchmarks/simclr_probe.py DATA --out ENCODER [--epochs N] [--input-px N] [--device cuda]

DATA holds slides/ (folders of tiles), labels.csv (with a split column) and tile_labels.csv, on the dysplasia scale.
Pre-training and the probes see the training patients only. Each probe's penalty is chosen by cross-validation over
those patients: compare settings by that figure, not by the test one.
"""

import argparse
import json
import logging
import time
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import cohen_kappa_score, make_scorer
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from histograde.encoders.networks import TileNetwork
from histograde.encoders.runtime import choose_hardware
from histograde.encoders.trainable import load_trainable, random_encoder
from histograde.execution.progress import log
from histograde.optimisation.tile_store import TileStore
from histograde.scales.builtin import DYSPLASIA
from histograde.slides.base import resized
from histograde.slides.formats.images import read_image
from histograde.workflows.pretrain import pretrain


@torch.no_grad()
def normalised(network: TileNetwork, store: TileStore, learn: np.ndarray, device: str) -> TileNetwork:
    """A harder baseline. A fresh ResNet's residual branches are scaled to 0, and its batch norms have seen no tile."""
    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.reset_parameters()
            layer.momentum = None
    for batch in np.array_split(np.random.default_rng(0).permutation(learn)[:256], 4):
        network.train().to(device)(store.batch(batch).to(device))
    return network


def probe(network: TileNetwork, store: TileStore, tiles: pd.DataFrame, device: str) -> dict[str, float]:
    """Quadratic kappa."""
    network.eval().to(device)
    batches = np.array_split(np.arange(len(store)), len(store) // 64 + 1)
    with torch.inference_mode():
        vectors = torch.cat([network(store.batch(batch).to(device)) for batch in batches]).cpu().numpy()
    truth, is_test = tiles["grade"].map(DYSPLASIA.grades.index).to_numpy(), (tiles["split"] == "test").to_numpy()
    search = GridSearchCV(
        make_pipeline(StandardScaler(), LogisticRegression(max_iter=2000)),
        {"logisticregression__C": [0.001, 0.01, 0.1, 1]},
        scoring=make_scorer(cohen_kappa_score, weights="quadratic"),
        cv=GroupKFold(5),
    ).fit(vectors[~is_test], truth[~is_test], groups=tiles["patient_id"][~is_test])
    tested = search.score(vectors[is_test], truth[is_test])
    return {"cross_validation": round(search.best_score_, 3), "test": round(tested, 3)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, required=True, help="where the encoder is kept; a run there is resumed")
    parser.add_argument("--encoder", default="resnet18")
    for flag in ("--epochs", "--input-px", "--batch-size"):
        parser.add_argument(flag, type=int, default=argparse.SUPPRESS, help="as `pretrain` has it unless given")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--seed", type=int, default=0)
    options = vars(parser.parse_args())
    data, device = options.pop("data"), choose_hardware(options["device"], "fp32").device
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)

    slides = pd.read_csv(data / "labels.csv", dtype=str).drop(columns="grade")
    tiles = pd.read_csv(data / "tile_labels.csv", dtype=str).merge(slides, on="slide_id")
    started = time.process_time()
    trained = pretrain(data / "slides", table=data / "labels.csv", init="random", **options)
    seconds, side_px = round(time.process_time() - started), trained.encoder.pin.recipe.input_px
    start = random_encoder(options["encoder"], options["seed"])
    with TileStore(side_px) as store:
        store.add(resized(read_image(data / "slides" / row.slide_id / row.tile), side_px) for row in tiles.itertuples())
        learn = np.flatnonzero(tiles["split"] != "test")
        networks = {
            "random": load_trainable(start, side_px),
            "random_normalised": normalised(load_trainable(start, side_px), store, learn, device),
            "simclr": load_trainable(trained.encoder),
        }
        figures = {
            "device": device,
            "input_px": side_px,
            "pretraining_cpu_seconds": seconds,
            "pretraining_tiles": trained.tiles,
            "loss_first_and_last": [round(trained.losses[0], 3), round(trained.losses[-1], 3)],
            "test_tiles": len(tiles) - len(learn),
            **{name: probe(network, store, tiles, device) for name, network in networks.items()},
        }
    print(json.dumps(figures, indent=2))


if __name__ == "__main__":
    main()
