"""Faults of the scan itself, which send a slide to review whatever its grade."""

from histograde.features.bag import Bag

MIN_TISSUE_SHARE = 0.7
MAX_DAMAGED_SHARE = 0.05
COARSER_THAN_TRAINING = 1.5


def flaws_of(bag: Bag, coarsest_mpp: float) -> list[str]:
    flaws = []
    total = len(bag.features) + bag.damaged_tiles
    if bag.damaged_tiles > MAX_DAMAGED_SHARE * total:
        flaws.append(f"The file is damaged: {bag.damaged_tiles:,} of {total:,} tiles could not be read.")
    elif bag.tissue_share < MIN_TISSUE_SHARE:
        flaws.append(f"Only {bag.tissue_share:.0%} of the tissue was graded; the rest is too thin to fill a tile.")
    if bag.mpp is not None and bag.mpp > COARSER_THAN_TRAINING * coarsest_mpp:
        flaws.append(f"The scan is coarser ({bag.mpp:.2f} um/px) than the grader knows ({coarsest_mpp:.2f}).")
    return flaws
