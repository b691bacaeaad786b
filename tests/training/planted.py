"""Synthetic bags of noise, in which a few tiles carry a signal."""

import numpy as np

from histograde.training.bags.data import BagSet
from histograde.training.folds import Fold

FOLD = Fold(train=np.arange(48), validation=np.arange(48, 60), held_out=np.arange(60, 84))
SLIDES = 84


def planted(lesions):
    """Slide i begins with three tiles for each of `lesions[i]`, in which the feature of that number is raised."""
    rng, bags = np.random.default_rng(0), []
    for own in lesions:
        tiles = rng.normal(size=(rng.integers(13, 17), 6)).astype(np.float32)
        tiles[np.arange(3 * len(own)), np.repeat(own, 3).astype(int)] += 10
        bags.append(tiles)
    return BagSet(len(bags), bags.__getitem__)


def three_grades():
    truth = np.arange(SLIDES) % 3
    return planted([[grade] if grade else [] for grade in truth]), truth
