"""Faults of the scan itself, which send a slide to review whatever its grade."""

from histograde.features.bag import Bag

MIN_TISSUE_SHARE = 0.7
MAX_DAMAGED_SHARE = 0.05
MAX_BLURRED_SHARE = 0.1
COARSER_THAN_TRAINING = 1.5


def flaws_of(bag: Bag, coarsest_mpp: float) -> list[str]:
    flaws = []
    total = len(bag.features) + bag.damaged_tiles + bag.blurred_tiles
    if bag.damaged_tiles > MAX_DAMAGED_SHARE * total:
        flaws.append(f"The file is damaged: {bag.damaged_tiles:,} of {total:,} tiles could not be read.")
    elif bag.blurred_tiles > MAX_BLURRED_SHARE * total:
        flaws.append(f"{bag.blurred_tiles:,} of {total:,} tiles are out of focus, and were not graded.")
    elif bag.tissue_share < MIN_TISSUE_SHARE:
        flaws.append(
            f"Only {bag.tissue_share:.0%} of the tissue was graded; the rest is under pen, or too thin for a tile."
        )
    if bag.mpp is not None and bag.mpp > COARSER_THAN_TRAINING * coarsest_mpp:
        flaws.append(f"The scan is coarser ({bag.mpp:.2f} um/px) than the grader knows ({coarsest_mpp:.2f}).")
    return flaws
