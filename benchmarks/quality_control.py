"""How much of a marked artefact tissue finding removes, and how much of the tissue it keeps.

    python benchmarks/quality_control.py FOLDER

FOLDER holds pictures NAME.png with masks of their artefacts, NAME_mask.png, as HistoQC's test images do. Those have no
mask of the tissue. In its place stands a rule that shares nothing with ours: Otsu's threshold on saturation, outside
the artefact. Nor do they state a scale, so each is tried at several.
"""

import argparse
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from histograde.slides.images import read_image
from histograde.slides.tissue import find_tissue

MPPS = (4, 8, 16, 32)


def reference_tissue(pixels: np.ndarray, artefact: np.ndarray) -> np.ndarray:
    saturation = cv2.cvtColor(pixels, cv2.COLOR_RGB2HSV)[..., 1]
    threshold, _ = cv2.threshold(saturation[~artefact], 0, 255, cv2.THRESH_OTSU)
    return (saturation > threshold) & ~artefact


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    print(f"{'picture':<20}{'um/px':>6}{'artefact removed':>18}{'tissue kept':>13}")
    for mask in sorted(parser.parse_args().folder.glob("*_mask.png")):
        name = mask.name.removesuffix("_mask.png")
        pixels, artefact = read_image(mask.with_name(f"{name}.png")), np.asarray(Image.open(mask)) > 0
        tissue = reference_tissue(pixels, artefact)
        for mpp in MPPS:
            found = find_tissue(pixels, mpp)
            print(f"{name:<20}{mpp:>6}{1 - found[artefact].mean():>18.1%}{found[tissue].mean():>13.1%}")


if __name__ == "__main__":
    main()
