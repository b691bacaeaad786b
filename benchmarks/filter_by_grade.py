"""A filter's Dice on the test patients' masks grade by grade, and the tiles that it would drop.

    python benchmarks/filter_by_grade.py DATA FILTER

DATA holds slides/ (folders of tiles), masks/, labels.csv (with a split column) and tile_labels.csv.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image
from safetensors.torch import load_file

from histograde.features.tissue_filter import PATCH_PX, WEIGHTS_FILE, TissueFilter
from histograde.models.unet import UNet
from histograde.optimisation.tile_store import TileStore
from histograde.slides.formats.images import TileFolder, read_image
from histograde.tissue_filter.training import measure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("filter", type=Path)
    options = parser.parse_args()
    data, tissue_filter = options.data, TissueFilter.load(options.filter)
    network = UNet(tissue_filter.settings.widths)
    network.load_state_dict(load_file(options.filter / WEIGHTS_FILE))
    slides = pd.read_csv(data / "labels.csv", dtype=str).query("split == 'test'")[["slide_id"]]
    for grade, tiles in pd.read_csv(data / "tile_labels.csv", dtype=str).merge(slides).groupby("grade"):
        names = [Path(row.slide_id, row.tile) for row in tiles.itertuples()]
        with TileStore(PATCH_PX, channels=4) as store:
            for name in names:
                with Image.open(data / "masks" / name.with_suffix(".png")) as mask:
                    store.add([np.dstack([read_image(data / "slides" / name), mask.convert("L")])])
            overlap = measure(network, store, np.arange(len(store)), tissue_filter.settings.threshold, "cpu")
        with TileFolder([data / "slides" / name for name in names]) as folder:
            dropped = (~tissue_filter.keeps(folder, folder.corners, folder.SIDE, None)).sum()
        print(
            f"{grade}: {overlap.patches} tiles, Dice {overlap.dice:.3f}, "
            f"marking everything {overlap.dice_marking_everything:.3f}, {dropped} dropped"
        )


if __name__ == "__main__":
    main()
