"""Split whole patients into folds or a held-out set, stratified by each patient's worst grade."""

from collections.abc import Sequence

import numpy as np

from histograde.execution.errors import HistogradeError


def patient_folds(patients: Sequence[str], grades: Sequence[int], count: int, seed: int) -> np.ndarray:
    """Return a fold number for each slide, which does not depend on the order of the rows.

    The patients of a grade are spread evenly, to within one, and no fold is empty. scikit-learn's
    StratifiedGroupKFold promises neither, and it balances slides' grades, not patients'.
    """
    patient_of_slide, worst = _patients(patients, grades)
    if count < 2:
        raise HistogradeError(f"Cross-validation needs 2 folds or more, not {count}.")
    if len(worst) < count:
        raise HistogradeError(
            f"{count} folds need {count} patients or more to train on, and there are {len(worst)}. "
            "Add slides of other patients."
        )
    sizes = np.bincount(patient_of_slide)
    shuffled = np.random.default_rng(seed).permutation(len(worst))
    patients_by_grade = {grade: np.zeros(count, dtype=np.int64) for grade in np.unique(worst)}
    slides = np.zeros(count, dtype=np.int64)
    fold_of_patient = np.empty(len(worst), dtype=np.int64)
    # The largest patients go first, so that the small ones can even the folds out.
    for patient in shuffled[np.argsort(-sizes[shuffled], kind="stable")]:
        peers = patients_by_grade[worst[patient]]
        fold = fold_of_patient[patient] = np.lexsort((slides, peers))[0]
        peers[fold] += 1
        slides[fold] += sizes[patient]
    return fold_of_patient[patient_of_slide]


def hold_out_patients(patients: Sequence[str], grades: Sequence[int], share: float, seed: int) -> np.ndarray:
    """Return True for the slides of about `share` of the patients: at least one, and never all.

    Every grade keeps a patient to train on, unless no grade has two.
    """
    patient_of_slide, worst = _patients(patients, grades)
    if not 0 < share < 1:
        raise HistogradeError(f"The share of patients to hold out must be between 0 and 1, not {share}.")
    if len(worst) < 2:
        raise HistogradeError("Holding patients out needs 2 patients or more. Add slides of other patients.")
    shuffled = np.random.default_rng(seed).permutation(len(worst))
    position = np.empty(len(worst))
    spare = 0
    for grade in np.unique(worst):
        members = shuffled[worst[shuffled] == grade]
        # Each grade's patients are spaced evenly in one ordering, so any prefix of it is stratified.
        position[members] = (np.arange(len(members)) + 0.5) / len(members)
        position[members[-1]] = np.inf
        spare += len(members) - 1
    ordered = shuffled[np.argsort(position[shuffled], kind="stable")]
    taken = max(1, min(round(share * len(worst)), spare))
    return np.isin(patient_of_slide, ordered[:taken])


def _patients(patients: Sequence[str], grades: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
    """Return each slide's patient as an index into the sorted ids, and each patient's worst grade."""
    ids, patient_of_slide = np.unique(np.asarray(patients, dtype=str), return_inverse=True)
    worst = np.zeros(len(ids), dtype=np.int64)
    np.maximum.at(worst, patient_of_slide, np.asarray(grades, dtype=np.int64))
    return patient_of_slide, worst
