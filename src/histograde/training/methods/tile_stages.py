"""The tile methods of Dominguez-Morales et al. differ only in which labels each stage of training is given."""

from histograde.training.tiles.loop import LabelledTiles
from histograde.training.tiles.pool import FoldTiles

Stage = tuple[LabelledTiles, LabelledTiles]  # to train on, and to validate on


def supervised(tiles: FoldTiles) -> list[Stage]:
    """Train on the labelled tiles, and on a teacher's pseudo-labels where the method has a teacher."""
    train, validation = tiles.labelled()
    return [(train + tiles.pseudo_labelled, validation)]


def weak(tiles: FoldTiles) -> list[Stage]:
    """Train on tiles that take their slide's label."""
    return [tiles.weak()]


def weak_then_supervised(tiles: FoldTiles) -> list[Stage]:
    """Train on the weak labels, then go on with the true ones."""
    return [tiles.weak(), tiles.labelled()]


def weak_with_supervised(tiles: FoldTiles) -> list[Stage]:
    """Train on the true and the weak labels together."""
    (train, validation), (weak_train, weak_validation) = tiles.labelled(), tiles.extra_weak()
    return [(train + weak_train, validation + weak_validation)]
