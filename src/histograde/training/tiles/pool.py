"""All the tiles that a classifier might train on, and which of them each fold may use."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from histograde.cohort.folds import hold_out_patients
from histograde.evaluation.metrics import Flags
from histograde.execution.digests import digest
from histograde.execution.errors import HistogradeError
from histograde.training.dataset import TileGroup
from histograde.training.folds import VALIDATION_SHARE
from histograde.training.tiles.loop import LabelledTiles
from histograde.training.tiles.vectors import tiles_digest

_NO_PATIENT = ""
_LABELLED, _WEAK, _UNLABELLED = "l", "w", "o"


@dataclass(frozen=True)
class FoldSplit:
    """A FoldSplit names the validation and held-out patients of one fold. All other patients are its training set."""

    validation: Collection[str]
    held_out: Collection[str]
    seed: int

    def __repr__(self) -> str:
        """Return the same text in every process, which a set's own does not. Cache keys are made from it."""
        return repr((sorted(self.validation), sorted(self.held_out), self.seed))


class TilePool:
    """A TilePool numbers tiles as a learner does: the labelled ones, then the weakly labelled, then the unlabelled."""

    def __init__(
        self, labelled: Sequence[TileGroup], weak: Sequence[TileGroup] = (), unlabelled: Sequence[TileGroup] = ()
    ) -> None:
        self.groups = [*labelled, *weak, *unlabelled]
        self.sizes = [len(group) for group in self.groups]
        self.patients = [group.row.patient if group.row else _NO_PATIENT for group in self.groups]
        self.tiles = LabelledTiles(np.arange(sum(self.sizes)), np.concatenate([group.classes for group in self.groups]))
        kinds = np.repeat([_LABELLED, _WEAK, _UNLABELLED], [len(labelled), len(weak), len(unlabelled)])
        self.kinds = np.repeat(kinds, self.sizes)

    @cached_property
    def digest(self) -> str:
        """Return a digest that changes when any tile's pixels, class or patient does."""
        labels = self.tiles.classes.tobytes(), self.kinds.tobytes(), repr(self.patients)
        return digest(*labels, *map(tiles_digest, self.groups))

    def of_patients(self, patients: Collection[str]) -> Flags:
        """Return True for the tiles of these patients."""
        return np.repeat([patient in patients for patient in self.patients], self.sizes)


@dataclass(frozen=True)
class FoldTiles:
    """A FoldTiles gives one fold its training and validation tiles. No tile of a held-out patient is among them."""

    pool: TilePool
    split: FoldSplit
    readable: Flags
    pseudo_labelled: LabelledTiles = field(default_factory=lambda: LabelledTiles(np.arange(0), np.arange(0)))

    def labelled(self) -> tuple[LabelledTiles, LabelledTiles]:
        return self._train_and_validation(_LABELLED, "labelled tiles")

    def weak(self) -> tuple[LabelledTiles, LabelledTiles]:
        return self._train_and_validation(_WEAK, "slides that name a primary pattern")

    def extra_weak(self) -> tuple[LabelledTiles, LabelledTiles]:
        """Return the weakly labelled tiles, which may be few or none, since a tile with a true label takes no other."""
        usable, validation = self._usable(_WEAK), self.pool.of_patients(self.split.validation)
        return self.pool.tiles[usable & ~validation], self.pool.tiles[usable & validation]

    def unlabelled(self) -> LabelledTiles:
        """Return the training patients' tiles that a teacher may label."""
        return self.pool.tiles[self._usable(_UNLABELLED) & ~self.pool.of_patients(self.split.validation)]

    def _usable(self, kind: str) -> Flags:
        return (self.pool.kinds == kind) & self.readable & ~self.pool.of_patients(self.split.held_out)

    def _train_and_validation(self, kind: str, what: str) -> tuple[LabelledTiles, LabelledTiles]:
        usable, tiles = self._usable(kind), self.pool.tiles
        validation = usable & self.pool.of_patients(self.split.validation)
        if not validation.any() or (validation == usable).all():
            validation = self._draw_validation(usable)
        if len(np.unique(tiles.classes[usable & ~validation])) < 2 or not validation.any():
            raise HistogradeError(f"A fold is left with too few {what} to tell two classes. Add other patients'.")
        return tiles[usable & ~validation], tiles[validation]

    def _draw_validation(self, usable: Flags) -> Flags:
        """Draw other validation tiles. Where few slides are annotated, the fold's own may have none of them, or all."""
        pool, seed = self.pool, self.split.seed
        group_of = np.repeat(np.arange(len(pool.groups)), pool.sizes)
        present = [group for group in np.unique(group_of[usable]).tolist() if pool.patients[group] != _NO_PATIENT]
        patients = [pool.patients[group] for group in present]
        if len(set(patients)) < 3:
            return usable & (np.random.default_rng(seed).permutation(len(usable)) % round(1 / VALIDATION_SHARE) == 0)
        worst = [pool.groups[group].classes.max() for group in present]
        drawn = hold_out_patients(patients, worst, VALIDATION_SHARE, seed)
        return usable & pool.of_patients({patient for patient, out in zip(patients, drawn, strict=True) if out})
