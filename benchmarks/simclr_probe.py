"""Does SimCLR learn anything? A linear probe on its encoder, against one on the random weights it started from.

    python benchmarks/simclr_probe.py DATA [--epochs 200] [--input-px 224] [--device cuda]

DATA holds slides/ (folders of tiles), labels.csv (with a split column) and tile_labels.csv, on the dysplasia scale.
Pre-training and both probes see the training patients only. Each probe's penalty is chosen by cross-validation over
those patients.
"""

import argparse
import json
import logging
import tempfile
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

from histograde.encoders.runtime import choose_hardware
from histograde.encoders.spec import Encoder
from histograde.encoders.trainable import load_trainable, random_encoder
from histograde.execution.progress import log
from histograde.scales.builtin import DYSPLASIA
from histograde.training.tile_store import TileStore
from histograde.workflows.pretrain import pretrain


def probe(encoder: Encoder, store: TileStore, tiles: pd.DataFrame, device: str) -> float:
    """Quadratic kappa on the test tiles."""
    network = load_trainable(encoder, store.side_px).eval().to(device)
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
    return search.score(vectors[is_test], truth[is_test])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--encoder", default="resnet18")
    parser.add_argument("--epochs", type=int, default=200)
    parser.add_argument("--input-px", type=int, default=224)
    parser.add_argument("--batch-size", type=int, default=128)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--seed", type=int, default=0)
    options = vars(parser.parse_args())
    data, device = options.pop("data"), choose_hardware(options["device"], "fp32").device
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)

    slides = pd.read_csv(data / "labels.csv", dtype=str).drop(columns="grade")
    tiles = pd.read_csv(data / "tile_labels.csv", dtype=str).merge(slides, on="slide_id")
    with tempfile.TemporaryDirectory() as out, TileStore(options["input_px"]) as store:
        tiles = tiles[store.add_files([data / "slides" / row.slide_id / row.tile for row in tiles.itertuples()])]
        started = time.perf_counter()
        trained = pretrain(data / "slides", out=out, table=data / "labels.csv", init="random", **options)
        figures = {
            "pretraining_seconds": round(time.perf_counter() - started),
            "pretraining_tiles": trained.tiles,
            "loss_first_and_last": [trained.losses[0], trained.losses[-1]],
            "test_tiles": int((tiles["split"] == "test").sum()),
            "kappa_random": probe(random_encoder(options["encoder"], options["seed"]), store, tiles, device),
            "kappa_simclr": probe(trained.encoder, store, tiles, device),
        }
    print(json.dumps(options | {"device": device} | figures, indent=2))


if __name__ == "__main__":
    main()
