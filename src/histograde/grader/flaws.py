"""Find faults of the scan itself, which send a slide to review whatever its grade."""

from histograde.features.bag import Bag

MIN_TISSUE_SHARE = 0.7
MAX_BLURRED_SHARE = 0.1
COARSER_THAN_TRAINING = 1.5


def flaws_of(bag: Bag, coarsest_mpp: float) -> list[str]:
    flaws = scan_flaws(len(bag.features), bag.damaged_tiles, bag.blurred_tiles, bag.tissue_share)
    if bag.mpp is not None and bag.mpp > COARSER_THAN_TRAINING * coarsest_mpp:
        flaws.append(f"The scan is coarser ({bag.mpp:.2f} um/px) than the grader knows ({coarsest_mpp:.2f}).")
    return flaws


def scan_flaws(tiles: int, damaged: int, blurred: int, tissue_share: float) -> list[str]:
    """Return the faults that can be found without a grader: damage, blur and ungraded tissue."""
    total = tiles + damaged + blurred
    if damaged:  # one tile can hold all of a small cancer
        return [f"The file is damaged: {damaged:,} of {total:,} tiles could not be read."]
    if blurred > MAX_BLURRED_SHARE * total:
        return [f"{blurred:,} of {total:,} tiles are out of focus, and are left out."]
    if tissue_share < MIN_TISSUE_SHARE:
        return [f"Only {tissue_share:.0%} of the tissue is graded; the rest is under pen, or too thin for a tile."]
    return []
