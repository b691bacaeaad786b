"""MIL training on many synthetic bags, in batches against one bag a step, from a store on disk.

python benchmarks/mil_batching.py [--bags 10000] [--width 768] [--device cpu] [--in-memory]
"""

import argparse
import resource
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import torch

from histograde.features.store import FORMAT_VERSION, read_features
from histograde.scales.builtin import DYSPLASIA
from histograde.training.bags.cross_validation import BagTask, cross_validate
from histograde.training.bags.data import BagSet
from histograde.training.folds import Fold
from histograde.training.methods.heads import schedule_of
from histograde.training.settings import TrainingSettings

METHODS = "abmil", "clam", "ordinal"


def write_store(folder: Path, count: int, width: int) -> list[Path]:
    rng = np.random.default_rng(0)
    tiles = rng.standard_normal((5000, width), dtype=np.float32)
    paths = [folder / f"{number}.h5" for number in range(count)]
    for path, size, start in zip(paths, rng.integers(20, 501, count), rng.integers(4500, size=count), strict=True):
        with h5py.File(path, "w") as file:
            file["features"], file["coords"] = tiles[start : start + size], np.zeros((size, 2), np.int64)
            file.attrs["histograde_format"] = FORMAT_VERSION
    return paths


def epoch_seconds(method: str, task: BagTask, batch_size: int | None, bags: int) -> float:
    everything = np.arange(bags)
    settings = TrainingSettings(epochs=1, batch_size=batch_size)
    own = replace(task, folds=[Fold(everything, everything[:8], everything[:8])], settings=settings)
    began = time.perf_counter()
    cross_validate(method, own, lambda _: None)
    return time.perf_counter() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--bags", type=int, default=10_000)
    parser.add_argument("--width", type=int, default=768)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--methods", default=",".join(METHODS))
    parser.add_argument("--in-memory", action="store_true", help="hold every bag, so that no reading is timed")
    arguments = parser.parse_args()
    count = arguments.bags
    with tempfile.TemporaryDirectory() as folder:
        paths = write_store(Path(folder), count, arguments.width)
        bags = BagSet(
            count,
            lambda index: read_features(paths[index]),
            arguments.device,
            sys.maxsize if arguments.in_memory else None,
        )
        task = BagTask(
            bags, np.arange(count) % 4, DYSPLASIA.cost_matrix, [], DYSPLASIA, [None] * count, TrainingSettings()
        )
        print(
            f"{count:,} bags, {bags.sizes.sum():,} tiles, on {arguments.device} with {torch.get_num_threads()} threads"
        )
        print("| Method | Bags a step | One bag a step, s | Batched, s | Ratio |\n|---|---|---|---|---|")
        for method in arguments.methods.split(","):
            for batch_size in (1, None):
                epoch_seconds(method, task, batch_size, 64)  # to warm up
            single, batched = (epoch_seconds(method, task, batch_size, count) for batch_size in (1, None))
            size = schedule_of(method, task.settings, count).batch_bags
            print(f"| `{method}` | {size} | {single:.1f} | {batched:.1f} | {single / batched:.1f} |", flush=True)
        stored = sum(path.stat().st_size for path in paths)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"Store: {stored / 2**30:.1f} GiB. Peak memory: {peak:.1f} GiB.")


if __name__ == "__main__":
    main()
