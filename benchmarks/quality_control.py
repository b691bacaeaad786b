"""How much of a marked artefact tissue finding removes, and how much of the tissue it keeps.

    python benchmarks/quality_control.py FOLDER [--patches PATCHES --mpp N]

FOLDER holds pictures NAME.png with masks of their artefacts, NAME_mask.png, as HistoQC's test images do. Those have no
mask of the tissue. In its place stands a rule that shares nothing with ours: Otsu's threshold on saturation, outside
the artefact. Nor do they state a scale, so each is tried at several.

No picture with a mask has purple or pink pen, or a fold. So synthetic ones are laid over each picture: a stroke as a
filter of light with soft edges, and a fold as the tissue beside it laid twice over the tissue there.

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
PENS = {"purple pen": (110, 35, 150), "pink pen": (245, 70, 160), "pale pink pen": (250, 150, 200)}
DRAWN_MPP = 16
BLURS_UM = (0, 1, 2, 3, 10)


def reference_tissue(pixels: np.ndarray, artefact: np.ndarray) -> np.ndarray:
    saturation = cv2.cvtColor(pixels, cv2.COLOR_RGB2HSV)[..., 1]
    threshold, _ = cv2.threshold(saturation[~artefact], 0, 255, cv2.THRESH_OTSU)
    return (saturation > threshold) & ~artefact


def with_band(pixels: np.ndarray, tissue: np.ndarray, kind: str, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the picture with a synthetic band through a random point of solid tissue, and the band's density."""
    rng, density = np.random.default_rng(seed), np.zeros(tissue.shape, np.float32)
    middle = rng.choice(np.argwhere(cv2.blur(tissue.astype(np.float32), (61, 61)) > 0.9))[::-1]
    width_um, length_um = (
        rng.uniform((100, 1000), (250, 3000)) if kind == "fold" else rng.uniform((300, 2000), (700, 8000))
    )
    angle = rng.uniform(0, np.pi)
    ends = middle + np.outer((-1, 1), (np.cos(angle), np.sin(angle))) * length_um / 2 / DRAWN_MPP
    cv2.line(density, *ends.astype(int).tolist(), 1.0, round(width_um / DRAWN_MPP))
    density = cv2.GaussianBlur(density, (0, 0), 0.7 if kind == "fold" else 1.5)
    light = np.roll(pixels, 5, 0) / 255 * np.roll(pixels, 5, 1) / 255 if kind == "fold" else np.array(PENS[kind]) / 255
    return (pixels * light ** density[..., None]).astype(np.uint8), density


def print_drawn(name: str, pixels: np.ndarray, tissue: np.ndarray, first_seed: int) -> None:
    for kind in *PENS, "fold":
        removed, kept = [], []
        for seed in range(first_seed, first_seed + 6):
            marked, density = with_band(pixels, tissue, kind, seed)
            found = find_tissue(marked, DRAWN_MPP)
            removed.append(1 - found[tissue & (density > 0.5)].mean())
            kept.append(found[tissue & (density < 0.01)].mean())
        print(f"{name}, synthetic {kind}: {np.mean(removed):.0%} removed; at least {min(kept):.1%} of the rest kept")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--patches", type=Path)
    parser.add_argument("--mpp", type=float, default=0.23)
    parser.add_argument("--seed", type=int, default=100)
    arguments = parser.parse_args()
    print(f"{'picture':<20}{'um/px':>6}{'artefact removed':>18}{'tissue kept':>13}")
    for mask in sorted(arguments.folder.glob("*_mask.png")):
        name = mask.name.removesuffix("_mask.png")
        pixels, artefact = read_image(mask.with_name(f"{name}.png")), np.asarray(Image.open(mask)) > 0
        tissue = reference_tissue(pixels, artefact)
        for mpp in MPPS:
            found = find_tissue(pixels, mpp)
            print(f"{name:<20}{mpp:>6}{1 - found[artefact].mean():>18.1%}{found[tissue].mean():>13.1%}")
        print_drawn(name, pixels, tissue, arguments.seed)
    if arguments.patches:
        patches = map(read_image, sorted(arguments.patches.rglob("*.jpg")))
        tiles = [resized(patch, round(len(patch) * arguments.mpp)) for patch in patches]
        for sigma in BLURS_UM:
            blurred = (cv2.GaussianBlur(tile, (0, 0), sigma) if sigma else tile for tile in tiles)
            share = np.mean([sharpness(tile) < MIN_SHARPNESS for tile in blurred])
            print(f"Gaussian blur of {sigma} um: {share:.0%} of {len(tiles)} patches are out of focus")


if __name__ == "__main__":
    main()
