"""Every tile that a classifier might learn from, and which of them each fold may."""

import hashlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from histograde.cohort.folds import hold_out_patients
from histograde.evaluation.metrics import Flags
from histograde.execution.errors import HistogradeError
from histograde.training.dataset import TileGroup
from histograde.training.folds import VALIDATION_SHARE
from histograde.training.tiles.loop import LabelledTiles
from histograde.training.tiles.vectors import tiles_digest

_NOBODY = ""


@dataclass(frozen=True)
class FoldSplit:
    """One fold, by patient. Whoever is in neither set may be learned from."""

    validation: Collection[str]
    held_out: Collection[str]
    seed: int

    def __repr__(self) -> str:
        """The same in every process, as a set's is not."""
        return repr((sorted(self.validation), sorted(self.held_out), self.seed))


class TilePool:
    """Numbered as a learner numbers `groups`: labelled tiles, then weak ones, then those open to a teacher."""

    def __init__(
        self, labelled: Sequence[TileGroup], weak: Sequence[TileGroup] = (), open: Sequence[TileGroup] = ()
    ) -> None:
        self.groups = [*labelled, *weak, *open]
        self._sizes = [len(group) for group in self.groups]
        self._patients = [group.row.patient if group.row else _NOBODY for group in self.groups]
        self._all = LabelledTiles(np.arange(sum(self._sizes)), np.concatenate([group.classes for group in self.groups]))
        self._kinds = np.repeat(["l"] * len(labelled) + ["w"] * len(weak) + ["o"] * len(open), self._sizes)

    @cached_property
    def digest(self) -> str:
        """It changes when any tile's pixels, class or patient does."""
        digest = hashlib.sha256(self._all.classes.tobytes() + self._kinds.tobytes() + repr(self._patients).encode())
        for group in self.groups:
            digest.update(tiles_digest(group).encode())
        return digest.hexdigest()

    def labelled(self, split: FoldSplit, readable: Flags) -> tuple[LabelledTiles, LabelledTiles]:
        return self._parted((self._kinds == "l") & readable, split, "labelled tiles")

    def weak(self, split: FoldSplit, readable: Flags) -> tuple[LabelledTiles, LabelledTiles]:
        return self._parted((self._kinds == "w") & readable, split, "slides that name a primary pattern")

    def weak_beside_labelled(self, split: FoldSplit, readable: Flags) -> tuple[LabelledTiles, LabelledTiles]:
        """These may be few or none, since a tile with a true label takes no other."""
        wanted, stop = (self._kinds == "w") & readable & ~self._of(split.held_out), self._of(split.validation)
        return self._all[wanted & ~stop], self._all[wanted & stop]

    def open(self, split: FoldSplit, readable: Flags) -> LabelledTiles:
        return self._all[(self._kinds == "o") & readable & ~self._of({*split.validation, *split.held_out})]

    def _of(self, patients: Collection[str]) -> Flags:
        return np.repeat([patient in patients for patient in self._patients], self._sizes)

    def _parted(self, wanted: Flags, split: FoldSplit, what: str) -> tuple[LabelledTiles, LabelledTiles]:
        """The tiles to learn from, and those that pick the checkpoint."""
        wanted = wanted & ~self._of(split.held_out)
        stop = wanted & self._of(split.validation)
        if not stop.any() or (stop == wanted).all():
            stop = self._other_stop(wanted, split.seed)
        if len(np.unique(self._all.classes[wanted & ~stop])) < 2 or not stop.any():
            raise HistogradeError(f"A fold is left with too few {what} to tell two classes. Add other patients'.")
        return self._all[wanted & ~stop], self._all[stop]

    def _other_stop(self, wanted: Flags, seed: int) -> Flags:
        """Where few slides are annotated, a fold's stopping patients may have none of these tiles, or all."""
        group_of = np.repeat(np.arange(len(self.groups)), self._sizes)
        present = [group for group in np.unique(group_of[wanted]).tolist() if self._patients[group] != _NOBODY]
        patients = [self._patients[group] for group in present]
        if len(set(patients)) < 3:
            return wanted & (np.random.default_rng(seed).permutation(len(wanted)) % round(1 / VALIDATION_SHARE) == 0)
        aside = hold_out_patients(
            patients, [self.groups[group].classes.max() for group in present], VALIDATION_SHARE, seed
        )
        return wanted & self._of({patient for patient, is_aside in zip(patients, aside, strict=True) if is_aside})
