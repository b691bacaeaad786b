"""Split a cohort for cross-validation, so that no slide affects the model that predicts it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from histograde.cohort.folds import hold_out_patients, patient_folds

Indices = NDArray[np.intp]

VALIDATION_SHARE = 0.15


@dataclass(frozen=True)
class Fold:
    """A Fold holds the training, validation and held-out slides of one fold. They share no patient."""

    train: Indices
    validation: Indices  # picks the checkpoint
    held_out: Indices
    validation_is_given: bool = False  # those are the user's `val` rows, which nothing may learn from

    @property
    def train_without_checkpoint(self) -> Indices:
        """Return the training slides of a method that picks no checkpoint, so needs no patients drawn for that."""
        return self.train if self.validation_is_given else np.concatenate([self.train, self.validation])


def make_folds(
    patients: Sequence[str], truth: Indices, is_validation: NDArray[np.bool_], count: int, seed: int
) -> list[Fold]:
    """Return the folds. The user's `val` slides validate every fold; with none, each draws some of its patients."""
    pool, given = np.flatnonzero(~is_validation), np.flatnonzero(is_validation)
    names = np.asarray(patients)
    fold_of = patient_folds(names[pool].tolist(), truth[pool].tolist(), count, seed)
    folds = []
    for number in range(count):
        rest, held_out = pool[fold_of != number], pool[fold_of == number]
        if len(given):
            folds.append(Fold(rest, given, held_out, validation_is_given=True))
        else:
            aside = hold_out_patients(names[rest].tolist(), truth[rest].tolist(), VALIDATION_SHARE, seed + number)
            folds.append(Fold(rest[~aside], rest[aside], held_out))
    return folds
