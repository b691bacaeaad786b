"""How much of a marked artefact tissue finding removes, and how much of the tissue it keeps.

    python benchmarks/quality_control.py FOLDER [--patches PATCHES --mpp N]

FOLDER holds pictures NAME.png with masks of their artefacts, NAME_mask.png, as HistoQC's test images do. Those have no
mask of the tissue. In its place stands a rule that shares nothing with ours: Otsu's threshold on saturation, outside
the artefact. Nor do they state a scale, so each is tried at several.

PATCHES holds sharp JPEGs of tissue, at any depth. They are blurred by known amounts, to show what is left out.
"""

import argparse
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from histograde.slides.base import resized
from histograde.slides.formats.images import read_image
from histograde.slides.quality.blur import MIN_SHARPNESS, sharpness
from histograde.slides.quality.tissue import find_tissue

MPPS = (4, 8, 16, 32)
BLURS_UM = (0, 1, 2, 3, 10)


def reference_tissue(pixels: np.ndarray, artefact: np.ndarray) -> np.ndarray:
    saturation = cv2.cvtColor(pixels, cv2.COLOR_RGB2HSV)[..., 1]
    threshold, _ = cv2.threshold(saturation[~artefact], 0, 255, cv2.THRESH_OTSU)
    return (saturation > threshold) & ~artefact


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--patches", type=Path)
    parser.add_argument("--mpp", type=float, default=0.23)
    arguments = parser.parse_args()
    print(f"{'picture':<20}{'um/px':>6}{'artefact removed':>18}{'tissue kept':>13}")
    for mask in sorted(arguments.folder.glob("*_mask.png")):
        name = mask.name.removesuffix("_mask.png")
        pixels, artefact = read_image(mask.with_name(f"{name}.png")), np.asarray(Image.open(mask)) > 0
        tissue = reference_tissue(pixels, artefact)
        for mpp in MPPS:
            found = find_tissue(pixels, mpp)
            print(f"{name:<20}{mpp:>6}{1 - found[artefact].mean():>18.1%}{found[tissue].mean():>13.1%}")
    if arguments.patches:
        patches = map(read_image, sorted(arguments.patches.rglob("*.jpg")))
        tiles = [resized(patch, round(len(patch) * arguments.mpp)) for patch in patches]
        for sigma in BLURS_UM:
            blurred = (cv2.GaussianBlur(tile, (0, 0), sigma) if sigma else tile for tile in tiles)
            share = np.mean([sharpness(tile) < MIN_SHARPNESS for tile in blurred])
            print(f"Gaussian blur of {sigma} um: {share:.0%} of {len(tiles)} patches are out of focus")


if __name__ == "__main__":
    main()
